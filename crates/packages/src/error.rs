use std::io;
use std::path::{Path, PathBuf};

use kw_spec::Version;

use crate::{Architecture, Digest};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("the catalog has no Kubernetes {version}")]
    #[diagnostic(code(usage), help("it has {known}"))]
    UnknownVersion { version: Version, known: String },

    #[error("the catalog has no build of {package} for {platform}")]
    #[diagnostic(help("{hint}"))]
    NoBuild { package: String, platform: String, hint: &'static str },

    #[error("the store has no CRI-O {line} for {architecture}")]
    #[diagnostic(
        code(usage),
        help("get CRI-O's bundle, and run `kubewright import cri-o.{architecture}.v{line}.PATCH.tar.gz`")
    )]
    NoCrio { line: String, architecture: Architecture },

    #[error("{} is not a CRI-O bundle: {reason}", path.display())]
    #[diagnostic(
        code(usage),
        help("a bundle is a file such as cri-o.amd64.v1.34.3.tar.gz, under the name that it came with")
    )]
    NotCrio { path: PathBuf, reason: String },

    #[error("could not download {url}: {reason}")]
    #[diagnostic(help(
        "check the network and the proxy settings, or set KUBEWRIGHT_CONDA_MIRROR; the same command resumes the download"
    ))]
    Download { url: String, reason: String },

    #[error("the download of {url} is corrupt: its SHA-256 is {found}, and the catalog says {expected}")]
    #[diagnostic(help(
        "nothing of it was kept. Run the same command again; if this repeats, a proxy or mirror is altering the file"
    ))]
    CorruptDownload { url: String, expected: Digest, found: Digest },

    #[error("{} is missing from the store, or damaged", path.display())]
    #[diagnostic(help("run the same command again, which makes it anew"))]
    Lost { path: PathBuf },

    #[error("could not make a Debian root file system: {reason}")]
    #[diagnostic(help(
        "this needs Debian's packages, through `mmdebstrap` or through an engine that can pull Debian's image"
    ))]
    Debian { reason: String },

    #[error("could not use {what}: {reason}")]
    Unusable { what: String, reason: String },

    #[error("{} is not a kubewright-agent for Linux on {architecture}: {reason}", path.display())]
    #[diagnostic(help("keep kubewright-agent beside kubewright, or point KUBEWRIGHT_AGENT at a Linux build of it"))]
    Agent { path: PathBuf, architecture: Architecture, reason: String },

    #[error("there is no home folder in which to keep packages")]
    #[diagnostic(help("set HOME or KUBEWRIGHT_CACHE"))]
    NoHome,

    #[error(transparent)]
    #[diagnostic(transparent)]
    Disk(#[from] kw_state::Error),

    #[error(transparent)]
    #[diagnostic(transparent)]
    Host(#[from] kw_host::Error),
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self + use<> {
        let explain = kw_state::Error::io(action, path);
        |error| explain(error).into()
    }

    pub(crate) fn unusable(what: impl ToString, reason: impl ToString) -> Self {
        Self::Unusable { what: what.to_string(), reason: reason.to_string() }
    }
}
