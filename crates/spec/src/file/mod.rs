//! Cluster files: which format a file is in, and the way from there to the model.

pub mod lima;
mod v1;

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::yaml::Source;
use crate::{Cluster, ClusterName, FileError, Runtime, Version};

pub use v1::{sample, schema, write};

/// What a file's meaning depends on besides its text.
#[derive(Debug, Clone)]
pub struct Surroundings {
    /// The absolute folder at which relative paths start.
    pub folder: PathBuf,
    /// What `~` stands for.
    pub home: Option<PathBuf>,
    /// A name from the command line, which overrides the file's.
    pub name: Option<ClusterName>,
    /// The name for a file that gives none.
    pub default_name: ClusterName,
    /// The version for a file that gives none.
    pub default_version: Version,
    /// The runtime for a file of our own format that gives none.
    pub default_runtime: Runtime,
}

impl Surroundings {
    /// Makes a user's path absolute, without consulting the disk.
    pub fn absolute(&self, path: &Path) -> PathBuf {
        let joined = match (path.strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.folder.join(path),
        };
        let mut clean = PathBuf::new();
        for part in joined.components() {
            match part {
                Component::ParentDir => drop(clean.pop()),
                part => clean.push(part),
            }
        }
        clean
    }
}

#[derive(Debug, Clone)]
pub enum Content {
    Cluster(Box<Cluster>),
    Nodes(lima::NodeList),
}

/// Reads and checks a file that must describe a whole cluster. `name` is what errors call it.
pub fn read(name: &str, bytes: &[u8], surroundings: &Surroundings) -> Result<Cluster, FileError> {
    match read_any(name, bytes, surroundings)? {
        Content::Cluster(cluster) => Ok(*cluster),
        Content::Nodes(_) => {
            let hint = format!("add them with `kubewright create nodes -f {name}`");
            Err(Source::new(name, bytes)?.error_at(
                "apiVersion",
                "this file lists nodes, and is not a whole cluster",
                hint,
            ))
        }
    }
}

pub fn read_any(name: &str, bytes: &[u8], surroundings: &Surroundings) -> Result<Content, FileError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Header {
        api_version: Option<String>,
    }

    let source = Source::new(name, bytes)?;
    if source.is_blank() {
        return Err(source.error_at("", "the file is empty", "`kubewright init` writes a file to start from"));
    }
    source.check_passwords()?;
    match source.parse::<Header>()?.api_version.as_deref() {
        // A file that does not say is ours, and its error names the missing or misspelt field.
        Some(v1::API_VERSION) | None => v1::read(&source, surroundings).map(Box::new).map(Content::Cluster),
        Some(version) if lima::CLUSTER_VERSIONS.contains(&version) => {
            lima::read_cluster(&source, surroundings).map(Box::new).map(Content::Cluster)
        }
        Some(lima::NODES_VERSION) => lima::read_nodes(&source).map(Content::Nodes),
        Some(other) => Err(source.error_at(
            "apiVersion",
            format!("unknown apiVersion `{other}`"),
            format!(
                "a cluster file starts with `apiVersion: {}`, or LIMA's `{}`",
                v1::API_VERSION,
                lima::CLUSTER_VERSIONS[0]
            ),
        )),
    }
}
