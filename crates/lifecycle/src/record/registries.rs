//! The part of the record that concerns image registries: others', and the cluster's own.

use std::collections::{BTreeMap, BTreeSet};

use kw_packages::{Image, NodeImage, PackageSet};
use kw_spec::{Node, RegistryName, RegistryPath, Source};
use serde::{Deserialize, Serialize};

use super::ClusterState;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Registries {
    /// What the cluster's own images are named after: its `imageRegistry` when it was created.
    pub site: Option<RegistryPath>,
    /// What each `caFile` held when the cluster's file was last applied.
    pub authorities: BTreeMap<RegistryName, String>,
    /// Changes with the passwords, and says nothing of them.
    pub logins_revision: String,
    /// In PEM: the authorities that are trusted for every registry, such as a company's.
    pub trusted: String,
    /// Changes with the proxy's settings, which may hold a password. `None` where there is no proxy.
    pub proxy_revision: Option<String>,
    pub own: Option<OwnRegistry>,
}

/// The registry add-on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OwnRegistry {
    pub port: u16,
    /// In PEM. A local cluster's has no TLS.
    pub authority: Option<String>,
    /// What pods may call it. A control plane that has left keeps its place here, so that its name goes on working.
    pub names: BTreeSet<RegistryName>,
    /// The registries for whose images nodes ask here first.
    pub mirrors: BTreeSet<RegistryName>,
}

impl ClusterState {
    /// One of the payload's images, as pods name it.
    pub(crate) fn image_name(&self, image: &Image) -> String {
        image.name_under(self.registries.site.as_ref()).to_string()
    }

    /// A node image has our own images only, in containerd, and under our own names.
    pub(crate) fn needs_more_than_its_node_image(&self, payload: &PackageSet) -> bool {
        payload.crio.is_some() || payload.source == Source::Upstream || self.registries.site.is_some()
    }

    /// The pod network's and the ingress add-on's. Every node has them.
    pub(crate) fn extra_images(&self) -> impl Iterator<Item = NodeImage> {
        let all = self.overlay.iter().flat_map(|overlay| &overlay.images).chain(&self.ingress);
        let (site, filter) = (self.registries.site.as_ref(), crate::render::ingress::extra_filter_image(self));
        all.map(move |image| image.on_node(site)).chain(filter.map(|image| image.on_node(site)))
    }

    /// The control plane that clients are told of. Locally it is the one whose container publishes the port.
    pub(crate) fn registry_node(&self) -> &Node {
        self.spec.control_planes().next().expect("a cluster has a control plane")
    }

    /// Where this machine pushes to.
    pub fn registry_address(&self) -> Option<String> {
        let host = self.registry_node().host.as_ref().map(|_| self.placement(self.registry_node()).address.to_string());
        Some(format!("{}:{}", host.as_deref().unwrap_or("localhost"), self.registries.own.as_ref()?.port))
    }
}
