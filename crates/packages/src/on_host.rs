//! A payload on a host: its programs, and images in either runtime.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use kw_agent::node::FinishInstall;
use kw_host::{Command, File, Host};
use kw_spec::RegistryPath;
use tokio::io::AsyncRead;

use crate::{Cache, CachedImage, Digest, Error, Image, PackageSet, Result};

/// An image as a node is to have it.
#[derive(Debug, Clone)]
pub struct NodeImage {
    pub archive: Digest,
    /// The first is the one in the archive, and the last the one that pods use.
    pub names: Vec<String>,
}

impl Image {
    pub fn on_node(&self, site: Option<&RegistryPath>) -> NodeImage {
        let [origin, in_site] =
            [self.origin.clone(), site.map(|site| self.name_under(Some(site)))].map(|name| Some(name?.to_string()));
        NodeImage {
            archive: self.archive,
            names: origin.into_iter().chain([self.reference()]).chain(in_site).collect(),
        }
    }
}

impl CachedImage {
    pub fn on_node(&self, site: Option<&RegistryPath>) -> NodeImage {
        let names = [self.name.clone()].into_iter().chain(site.map(|site| site.copy_of(&self.name)));
        NodeImage { archive: self.archive, names: names.map(|name| name.to_string()).collect() }
    }
}

impl NodeImage {
    pub fn is_among(&self, installed: &BTreeSet<String>) -> bool {
        self.names.iter().all(|name| installed.contains(name))
    }
}

impl PackageSet {
    /// Gives a host that has no tar the one that our scripts fall back on. Returns false if this payload has none.
    pub async fn lend_tar(&self, store: &Cache, host: &dyn Host) -> Result<bool> {
        let Some(unpacker) = self.unpacker else { return Ok(false) };
        let path = store.checked(unpacker).await?;
        let busybox = std::fs::read(&path).map_err(Error::io("read", &path))?;
        host.write(&[File::executable("/opt/kubewright/tools/tar", busybox)]).await?;
        Ok(true)
    }

    /// Unpacks those of its folders that the host lacks.
    pub async fn install(&self, cache: &Cache, host: Arc<dyn Host>, installed: &BTreeSet<String>) -> Result<()> {
        let crio = self.crio.iter().map(|crio| (crio.folder(), crio.programs, Some(crio.version.to_string())));
        for (directory, archive, crio) in [(self.folder(), self.programs, None)].into_iter().chain(crio) {
            if !installed.contains(&directory) {
                let command = Command::script("install-programs", include_str!("install-programs.sh"));
                host.feed(&command.arg(&directory), &mut cache.open(archive).await?).await?;
                let finish = FinishInstall { directory: directory.into(), crio };
                crate::NodeAgent::new(host.clone(), cache, self).call(&finish).await?;
            }
        }
        Ok(())
    }

    /// `images.sh`, for this payload's runtime.
    pub(crate) fn images_command(&self, name: &'static str) -> Command {
        let crio = self.crio.as_ref().map(|crio| crio.folder());
        Command::script(name, include_str!("images.sh")).args([name, &self.folder(), &crio.unwrap_or_default()])
    }

    /// The kubelet never collects such an image, since it could not be pulled again.
    pub async fn install_image(&self, image: &NodeImage, store: &Cache, host: &dyn Host) -> Result<()> {
        let command = self.images_command("install-image").args(&image.names);
        host.feed(&command, &mut store.open(image.archive).await?).await?;
        Ok(())
    }

    /// The references of the images that [`Self::install_image`] has given to a host.
    pub async fn installed_images(&self, host: &dyn Host) -> Result<BTreeSet<String>> {
        Ok(host.run(&self.images_command("list-images")).await?.lines().map(str::to_owned).collect())
    }

    /// The layers and documents in the runtime's store. CRI-O takes only whole images, so it lists none.
    pub async fn blobs(&self, host: &dyn Host) -> Result<HashSet<Digest>> {
        Ok(host.run(&self.images_command("list-blobs")).await?.lines().filter_map(Digest::from_oci).collect())
    }

    /// Removes those that [`Self::install_image`] has given, but for `kept`.
    pub async fn prune_images(&self, host: &dyn Host, kept: &[NodeImage]) -> Result<()> {
        host.run(&self.images_command("prune-images").args(kept.iter().flat_map(|image| &image.names))).await?;
        Ok(())
    }

    /// Gives the runtime a user's archive, and returns the names of the images that it held.
    pub async fn load_images(
        &self,
        host: &dyn Host,
        archive: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<Vec<String>> {
        Ok(host.feed(&self.images_command("load-images"), archive).await?.lines().map(str::to_owned).collect())
    }

    /// Writes users' images to files on the host, for another runtime. Returns those that could not be.
    pub async fn pack_images(&self, host: &dyn Host) -> Result<String> {
        Ok(host.run(&self.images_command("pack-images")).await?)
    }

    /// Takes up what [`Self::pack_images`] wrote. Returns the images that could not be.
    pub async fn unpack_images(&self, host: &dyn Host) -> Result<String> {
        Ok(host.run(&self.images_command("unpack-images")).await?)
    }
}
