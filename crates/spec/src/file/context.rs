//! What a file's meaning depends on besides its text.

use std::path::{Component, Path, PathBuf};

use crate::{ClusterName, Naming, Runtime, Version};

#[derive(Debug, Clone)]
pub struct FileContext {
    /// The absolute directory at which relative paths start.
    pub dir: PathBuf,
    /// Where they start in a kind file: the directory that the command is run in.
    pub working_dir: PathBuf,
    /// This is WSL, where `/c/work` too is a path on a Windows drive.
    pub on_windows: bool,
    /// What `~` stands for.
    pub home: Option<PathBuf>,
    /// A name from the command line, which overrides the file's.
    pub name: Option<ClusterName>,
    /// For a file that gives no name, in place of its format's default.
    pub default_name: Option<ClusterName>,
    /// The naming for a `kubewright/v1` file that gives none.
    pub naming: Naming,
    /// Stands in for the version of a file that gives none.
    pub default_version: Version,
    /// The runtime for a `kubewright/v1` file that gives none.
    pub default_runtime: Runtime,
}

impl FileContext {
    /// The cluster's name, given the one that the file has.
    pub(super) fn cluster_name(&self, written: Option<ClusterName>, naming: Naming) -> ClusterName {
        self.name.clone().or(written).or(self.default_name.clone()).unwrap_or_else(|| naming.cluster())
    }

    /// Makes a user's path absolute, without consulting the disk.
    pub fn absolute(&self, path: &Path) -> PathBuf {
        let path = &self.in_wsl(path).unwrap_or_else(|| path.to_owned());
        let joined = match (path.strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.dir.join(path),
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
