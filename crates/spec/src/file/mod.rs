//! Cluster files: which format a file is in, and the way from there to the model.

pub mod kind;
pub mod lima;
mod v1;

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::yaml::Source;
use crate::{Cluster, ClusterName, FileError, Naming, Runtime, Version};

pub use v1::{sample, schema, write};

/// What a file's meaning depends on besides its text.
#[derive(Debug, Clone)]
pub struct Surroundings {
    /// The absolute folder at which relative paths start.
    pub folder: PathBuf,
    /// Where they start in a kind file: the folder that the command is run in.
    pub working_folder: PathBuf,
    /// This is WSL, where `/c/work` too is a path on a Windows drive.
    pub on_windows: bool,
    /// What `~` stands for.
    pub home: Option<PathBuf>,
    /// A name from the command line, which overrides the file's.
    pub name: Option<ClusterName>,
    /// For a file that gives no name, in place of its format's default.
    pub default_name: Option<ClusterName>,
    /// For a file of our own format that does not say.
    pub naming: Naming,
    /// The version for a file that gives none.
    pub default_version: Version,
    /// The runtime for a file of our own format that gives none.
    pub default_runtime: Runtime,
}

impl Surroundings {
    /// Makes a user's path absolute, without consulting the disk.
    pub fn absolute(&self, path: &Path) -> PathBuf {
        let path = &self.in_wsl(path).unwrap_or_else(|| path.to_owned());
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

    /// `C:\work` is `/mnt/c/work`.
    fn in_wsl(&self, path: &Path) -> Option<PathBuf> {
        let text = path.to_str()?.replace('\\', "/") + "/";
        let (drive, rest) = match text.as_bytes() {
            [drive, b':', b'/', ..] => (drive, &text[3..]),
            [b'/', drive, b'/', ..] if self.on_windows => (drive, &text[3..]),
            _ => return None,
        };
        drive.is_ascii_alphabetic().then(|| format!("/mnt/{}/{rest}", drive.to_ascii_lowercase() as char).into())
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
        // The format's own reader then names the misspelling.
        #[serde(alias = "apiversion", alias = "ApiVersion", alias = "APIVersion")]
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
        Some(kind::API_VERSION) => kind::read(&source, surroundings).map(Box::new).map(Content::Cluster),
        Some(lima::NODES_VERSION) => lima::read_nodes(&source).map(Content::Nodes),
        Some(_) => Err(source.error_at(
            "apiVersion",
            "this apiVersion is not that of a cluster file",
            format!(
                "a cluster file starts with `apiVersion: {}`, kind's `{}`, or LIMA's `{}`",
                v1::API_VERSION,
                kind::API_VERSION,
                lima::CLUSTER_VERSIONS[0]
            ),
        )),
    }
}
