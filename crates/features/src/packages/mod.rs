//! Which programs and images a node needs, and installing them from the cache.

mod fetch;
mod load;

use kw_cluster::render::NodeView;
use kw_cluster::{ClusterState, Result};
use kw_engine::{Info, NodeSession, Step, Task};
use kw_packages::{ImageRole, NodeImage, PackageSet};
use kw_spec::{Role, Source};

use crate::{addons, hosts};

pub use self::fetch::{FetchPackages, FetchVersion};
pub use self::load::{LoadImages, SaveImages};

/// A node image has our own images only, in containerd, and under our own names.
pub fn needs_more_than_its_node_image(record: &ClusterState, payload: &PackageSet) -> bool {
    payload.crio.is_some() || payload.source == Source::Upstream || record.registries.site.is_some()
}

/// Those of another project's CNI plugin, and of the add-ons. Every node has them.
pub fn extra_images(record: &ClusterState) -> impl Iterator<Item = NodeImage> {
    let of_cni = record.overlay.iter().flat_map(|overlay| &overlay.images);
    let of_addons = addons::enabled(record).filter_map(|addon| addon.node_images(record)).flatten();
    of_cni.map(|image| image.on_node(record.registries.site.as_ref())).chain(of_addons)
}

pub fn lacks_extras(view: &NodeView) -> bool {
    let record = view.record;
    record.spec.network.plugin.is_third_party() && record.overlay.is_none()
        || addons::enabled(record).any(|addon| addon.node_images(record).is_none())
        || extra_images(record).next().is_some() && view.lacks_any(extra_images(record))
}

/// Users' images that are on their way from another runtime.
pub fn has_packed_images(view: &NodeView) -> bool {
    view.facts.files.iter().any(|path| path.starts_with("/var/lib/kubewright/packed-images/"))
}

pub fn lacks_images(view: &NodeView) -> bool {
    view.lacks_any(payload_images(view))
}

fn payload_images(view: &NodeView) -> impl Iterator<Item = NodeImage> {
    let is_control_plane = view.node.role == Role::ControlPlane;
    let is_needed = move |role: ImageRole| match role {
        ImageRole::Registry => is_control_plane && view.record.registries.own.is_some(),
        other => is_control_plane || !other.is_control_plane(),
    };
    let needed = view.payload.images.iter().filter(move |image| is_needed(image.role));
    needed.map(|image| image.on_node(view.record.registries.site.as_ref()))
}

/// The images that this node needs.
pub fn images(view: &NodeView) -> impl Iterator<Item = NodeImage> {
    payload_images(view).chain(extra_images(view.record))
}

/// Unpacks those of a package set's directories that the host lacks.
pub async fn unpack(site: &NodeSession<'_>, payload: &PackageSet) -> Result<()> {
    let store = &site.context.env.store;
    if !site.facts.has_tar && !payload.lend_tar(store, &*site.host).await? {
        hosts::install_package(&site.agent, "tar").await?;
    }
    payload.install(store, site.host.clone(), &site.facts.installed).await?;
    // Some facts are found with the package set's own programs.
    site.context.forget_facts(&site.node);
    Ok(())
}

pub struct InstallPrograms;

impl Step for InstallPrograms {
    fn info(&self) -> Info {
        Info::changes("install-programs", "install programs on {node}").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let site = &task.session().await?;
        let view = site.view()?;
        if view.has_programs() { Ok(()) } else { unpack(site, view.payload).await }
    }
}

pub struct InstallImages;

impl Step for InstallImages {
    fn info(&self) -> Info {
        Info::changes("install-images", "install images on {node}").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let site = &task.session().await?;
        let view = site.view()?;
        site.install_images(view.payload, images(&view).collect(), site.facts.images.clone()).await?;
        if has_packed_images(&view) {
            for image in view.payload.unpack_images(&site.agent).await? {
                task.warn(format!("{} on {} would not take the image {image}", view.payload.runtime(), site.node.name));
            }
        }
        Ok(())
    }
}
