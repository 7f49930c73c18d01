//! Third-party CNI plugins: their own manifests, pinned by digest, and the images that those run.

use futures::future::try_join_all;
use kw_spec::{ImageName, Plugin, Version};
use serde::{Deserialize, Serialize};

use super::Upstream;
use crate::download::Download;
use crate::{Architecture, Cache, CachedImage, Digest, Error, Fetcher, Result, http};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Project {
    Calico,
    Multus,
    Weave,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub project: Project,
    pub version: Version,
    /// The registry that has this release's images.
    registry: kw_spec::RegistryName,
    pub sha256: Digest,
}

/// The manifests and images of a CNI plugin. It is part of a cluster's state.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overlay {
    pub manifests: Vec<Manifest>,
    pub images: Vec<CachedImage>,
}

impl Project {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Manifest {
    pub(crate) fn url(&self) -> Result<String> {
        let (repository, path) = match self.project {
            Project::Calico => ("projectcalico/calico", "manifests/calico.yaml"),
            Project::Multus => ("k8snetworkplumbingwg/multus-cni", "deployments/multus-daemonset.yml"),
            Project::Weave => ("weaveworks/weave", "prog/weave-kube/weave-daemonset-k8s-1.11.yaml"),
        };
        http::address(&format!("raw.githubusercontent.com/{repository}/v{}/{path}", self.version))
    }

    /// With the release's tag, where the manifest itself may say `latest` or `snapshot`.
    pub fn images(&self) -> Vec<ImageName> {
        let (repositories, v): (&[&str], _) = match self.project {
            Project::Calico => (&["calico/cni", "calico/kube-controllers", "calico/node"], "v"),
            Project::Multus => (&["k8snetworkplumbingwg/multus-cni"], "v"),
            Project::Weave => (&["weaveworks/weave-kube", "weaveworks/weave-npc"], ""),
        };
        let name = |repository: &&str| ImageName {
            registry: self.registry.clone(),
            repository: (*repository).to_owned(),
            tag: Some(format!("{v}{}", self.version)),
            digest: None,
        };
        repositories.iter().map(name).collect()
    }

    pub async fn read(&self, cache: &Cache) -> Result<Vec<u8>> {
        let path = cache.checked(self.sha256).await?;
        std::fs::read(&path).map_err(Error::io("read", &path))
    }
}

impl Upstream {
    /// The releases of a CNI plugin that suit this Kubernetes. The built-in plugin has none.
    pub fn manifests(&self, plugin: Plugin, kubernetes: Version) -> Vec<Manifest> {
        let calico = self.line(kubernetes).ok().map(|line| line.calico);
        let is_part = |manifest: &&Manifest| match manifest.project {
            Project::Calico => matches!(plugin, Plugin::Calico | Plugin::Multus) && Some(manifest.version) == calico,
            Project::Multus => matches!(plugin, Plugin::Multus | Plugin::BuiltinMultus),
            Project::Weave => plugin == Plugin::Weave,
        };
        self.manifests.iter().filter(is_part).cloned().collect()
    }

    pub fn all_manifests(&self) -> &[Manifest] {
        &self.manifests
    }
}

impl Overlay {
    pub(crate) fn digests(&self) -> impl Iterator<Item = Digest> {
        self.manifests.iter().map(|manifest| manifest.sha256).chain(self.images.iter().map(|image| image.archive))
    }
}

impl Fetcher {
    pub async fn cni(&self, manifests: Vec<Manifest>, architecture: Architecture) -> Result<Overlay> {
        for manifest in &manifests {
            Download { url: manifest.url()?, size: None, sha256: manifest.sha256 }
                .fetch(&self.cache, &self.meter)
                .await?;
        }
        let names: Vec<ImageName> = manifests.iter().flat_map(Manifest::images).collect();
        let images = try_join_all(names.iter().map(|name| self.image(name, architecture))).await?;
        Ok(Overlay { manifests, images })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_minor_has_every_network() {
        let upstream = Upstream::table();
        for version in upstream.kubernetes_versions() {
            assert_eq!(
                Plugin::OFFERED.map(|plugin| upstream.manifests(plugin, version).len()),
                [0, 1, 1, 2, 1],
                "{version}"
            );
        }
    }
}
