//! The image of a local cluster's nodes: a bare Debian host, with a payload installed on it just as
//! on a server, and its images already unpacked.

use kw_host::docker::{Privileges, ScratchContainer};
use kw_host::{Command, File, Provider};

use crate::{Digest, PackageSet, Progress, Result, Supply, debian};

const ENTRYPOINT: &str = "/usr/local/sbin/kubewright-boot";
const BOOT: &str = include_str!("boot.sh");
const TAME: &str = include_str!("tame.sh");
const PREPARE: &str = include_str!("prepare.sh");
const SEAL: &str = include_str!("seal.sh");

impl PackageSet {
    /// The name of the node image that this program makes from this payload.
    pub fn node_image(&self) -> String {
        let recipe = Digest::of_value(&(&self.id, debian::BASE, BOOT, TAME, PREPARE, SEAL));
        format!("kubewright/node:v{}-{}", self.kubernetes, recipe.short())
    }
}

impl Supply {
    /// Sees that the engine has a node image for `payload`, or for its like if the store has lost
    /// it, and returns the payload that the image holds.
    pub async fn node_image(&self, builder: &crate::Builder, payload: PackageSet) -> Result<PackageSet> {
        let engine = &builder.engine;
        if engine.has_image(&payload.node_image()).await? {
            return Ok(payload);
        }
        let payload = self.whole(payload).await?;
        let image = payload.node_image();
        let _turn = self.store.workspace(Digest::of(&image)).await?;
        if engine.has_image(&image).await? {
            return Ok(payload);
        }

        let root = self.debian(debian::BASE, payload.architecture).await?;
        let base = format!("kubewright/base:{}", root.short());
        self.report(Progress::Working("building the node image".to_owned()));
        if !engine.has_image(&base).await? {
            engine.import_root(&self.store.blob(root), &base).await?;
        }
        let container =
            builder.scratch_container("node", &base, Privileges::Node { scratch: "/var/lib/containerd" }).await?;
        let built = self.build(&container, &payload, &image).await;
        container.finish(built).await.map(|()| payload)
    }

    async fn build(&self, container: &ScratchContainer, payload: &PackageSet, image: &str) -> Result<()> {
        let host = container.host();
        // Whatever a cluster's runtime is, the image is containerd's.
        let payload = &PackageSet { crio: None, ..payload.clone() };
        payload.install(&self.store, host.clone(), &Default::default()).await?;
        host.write(&[File::executable(ENTRYPOINT, BOOT)]).await?;
        host.run(&Command::script("tame-systemd", TAME)).await?;
        host.run(&Command::script("prepare-node-image", PREPARE).arg(payload.folder())).await?;
        // Official images have many layers, some of which delete files, and a node image cannot hold those unpacked.
        let ours = payload.images.iter().filter(|image| image.origin.is_none());
        let imports = ours.map(async |image| payload.install_image(&image.on_node(None), &self.store, &*host).await);
        futures::future::try_join_all(imports).await?;
        host.run(&Command::script("seal-node-image", SEAL).arg(payload.folder())).await?;
        // Another store's command may have built it meanwhile, and its image would be left without a name.
        if container.engine().has_image(image).await? {
            return Ok(());
        }
        let environment = ["container=docker", "KUBECONFIG=/etc/kubernetes/admin.conf"].map(str::to_owned);
        Ok(container.commit(image, ENTRYPOINT, environment.into()).await?)
    }
}
