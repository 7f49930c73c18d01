//! A payload on a host: its programs, and images in either runtime.

use std::collections::BTreeSet;

use kw_host::{Command, Host};
use tokio::io::AsyncRead;

use crate::{Image, Payload, Result, Store};

impl Payload {
    /// Unpacks those of its folders that the host lacks.
    pub async fn install(&self, store: &Store, host: &dyn Host, installed: &BTreeSet<String>) -> Result<()> {
        let crio = self.crio.iter().map(|crio| (crio.folder(), crio.programs, crio.version.to_string()));
        for (folder, archive, version) in [(self.folder(), self.programs, String::new())].into_iter().chain(crio) {
            if !installed.contains(&folder) {
                let command = Command::script("install-programs", include_str!("install-programs.sh"));
                host.feed(&command.args([folder, version]), &mut store.open(archive).await?).await?;
            }
        }
        Ok(())
    }

    /// `images.sh`, for this payload's runtime.
    fn images_command(&self, name: &'static str) -> Command {
        let crio = self.crio.as_ref().map(|crio| crio.folder());
        Command::script(name, include_str!("images.sh")).args([name, &self.folder(), &crio.unwrap_or_default()])
    }

    /// The kubelet never collects such an image, since it could not be pulled again.
    pub async fn install_image(&self, image: &Image, store: &Store, host: &dyn Host) -> Result<()> {
        let command = self.images_command("install-image").arg(image.reference());
        host.feed(&command, &mut store.open(image.archive).await?).await?;
        Ok(())
    }

    /// The references of the images that [`Self::install_image`] has given to a host.
    pub async fn installed_images(&self, host: &dyn Host) -> Result<BTreeSet<String>> {
        Ok(host.run(&self.images_command("list-images")).await?.lines().map(str::to_owned).collect())
    }

    /// Removes the images of earlier payloads.
    pub async fn prune_images(&self, host: &dyn Host) -> Result<()> {
        host.run(&self.images_command("prune-images").args(self.images.iter().map(Image::reference))).await?;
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
