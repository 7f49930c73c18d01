use std::io;
use std::path::{Path, PathBuf};

use kw_spec::ClusterName;

const IMPORT: &str = "rebuild the state from a control plane with `kubewright import cluster HOST`, or for a local \
    cluster `kubewright import cluster --container NAME`";

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("could not {action} {}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
        #[help]
        hint: Option<String>,
    },

    #[error("there is no home directory in which to keep clusters' state")]
    #[diagnostic(help("set HOME, or both KUBEWRIGHT_HOME and KUBEWRIGHT_KEY_FILE"))]
    NoHome,

    #[error("another command is changing cluster {cluster}: {holder}")]
    #[diagnostic(help("wait for it to end, or stop it, and run this command again"))]
    Busy { cluster: ClusterName, holder: String },

    #[error("{} is damaged: {reason}", path.display())]
    #[diagnostic(help("restore the file from a copy"))]
    Damaged { path: PathBuf, reason: String },

    /// One of a cluster's own files, which its control planes can replace.
    #[error("the state of cluster {cluster} is damaged: {}: {reason}", path.display())]
    #[diagnostic(help("{IMPORT}"))]
    DamagedState { cluster: ClusterName, path: PathBuf, reason: String },

    #[error("etcd's snapshot arrived damaged, so {} was not written", path.display())]
    #[diagnostic(help("run the same command again; if that fails too, check the control plane's disk"))]
    BadSnapshot { path: PathBuf },

    #[error("{} has format version {found}, and this kubewright reads up to {}", path.display(), crate::FORMAT_VERSION)]
    #[diagnostic(help("use the newer kubewright that wrote it"))]
    TooNew { path: PathBuf, found: u32 },

    #[error("{} cannot be opened: {reason}", path.display())]
    #[diagnostic(help("give its passphrase in KUBEWRIGHT_PASSPHRASE, or the file of its age key with --identity"))]
    Sealed { path: PathBuf, reason: &'static str },

    #[error("the secrets of cluster {cluster} cannot be opened with the key {}: {reason}", key.display())]
    #[diagnostic(help(
        "point KUBEWRIGHT_KEY_FILE at the key that the cluster was created with. If that key is lost, {IMPORT}"
    ))]
    WrongKey { cluster: ClusterName, key: PathBuf, reason: String },
}

impl Error {
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self + use<> {
        let path = path.to_owned();
        move |source| Self::Io { action, hint: io_hint(&source, &path), path, source }
    }
}

/// The fix for a failure to use `path`, where one is known.
pub fn io_hint(error: &io::Error, path: &Path) -> Option<String> {
    let path = path.display();
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            Some(format!("free some space on the disk that holds {path}, and run the same command again"))
        }
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            Some(format!("check the owner and mode of {path} and of the directories above it"))
        }
        _ => None,
    }
}
