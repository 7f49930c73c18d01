//! What the projects themselves publish. Which of their releases go together is in `upstream.json`.

mod cni;
pub mod files;
mod kubernetes;

use std::sync::LazyLock;

use kw_spec::Version;
use serde::{Deserialize, Serialize};

use crate::{Catalog, Digest, Error, Result};

pub use cni::{Manifest, Overlay, Project};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upstream {
    pub(crate) containerd: Version,
    pub(crate) cni_plugins: Version,
    /// An image's tag. Every minor gets etcd 3.5, which Debian's etcd tools can back up and restore.
    pub(crate) etcd: String,
    lines: Vec<Minor>,
    manifests: Vec<Manifest>,
}

/// One minor of Kubernetes.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Minor {
    /// The newest known patch. Users can name any other.
    pub kubernetes: Version,
    pub coredns: Version,
    pub pause: String,
    pub calico: Version,
    /// None before 1.23, whose CRI-O bundles have no published checksum.
    pub crio: Option<Version>,
}

impl Upstream {
    pub fn builtin() -> &'static Self {
        static TABLE: LazyLock<Upstream> = LazyLock::new(|| {
            serde_json::from_str(include_str!("../../upstream.json")).expect("a test parses the table")
        });
        &TABLE
    }

    /// The newest known patch of each minor, oldest first.
    pub fn kubernetes_versions(&self) -> impl Iterator<Item = Version> {
        self.lines.iter().map(|line| line.kubernetes)
    }

    pub(crate) fn line(&self, version: Version) -> Result<&Minor> {
        self.lines.iter().find(|line| line.kubernetes.minors_past(version) == 0).ok_or_else(|| {
            let [oldest, newest] = [0, self.lines.len() - 1].map(|index| self.lines[index].kubernetes.line());
            let known = Vec::from_iter(Catalog::builtin().kubernetes_versions().iter().map(Version::to_string));
            Error::UnknownVersion { version, lines: format!("{oldest} to {newest}"), known: known.join(", ") }
        })
    }

    /// Refuses a minor that this program does not know how to set up.
    pub fn check(&self, version: Version) -> Result<()> {
        self.line(version).map(drop)
    }

    /// The CRI-O that can be fetched for this Kubernetes.
    pub fn crio_for(&self, kubernetes: Version) -> Option<Version> {
        self.line(kubernetes).ok()?.crio
    }

    /// A digest of the component versions that go into a package set of this minor.
    pub(crate) fn choices(&self, version: Version) -> Result<Digest> {
        let Minor { coredns, pause, .. } = self.line(version)?;
        Ok(Digest::of_value(&(self.containerd, self.cni_plugins, &self.etcd, coredns, pause)))
    }
}
