//! The image of a local cluster's nodes: a bare Debian host, with a package set installed on it just as
//! on a server, and its images already unpacked.

use kw_host::docker::{Privileges, ScratchContainer};
use kw_host::{Command, File, Provider};

use crate::{Digest, Fetcher, NodeAgent, PackageSet, Progress, Result, debian};

const ENTRYPOINT: &str = "/usr/local/sbin/kubewright-boot";
const BOOT: &str = include_str!("boot.sh");
const TAME: &str = include_str!("tame.sh");
const PREPARE: &str = include_str!("prepare.sh");
const SEAL: &str = include_str!("seal.sh");

impl PackageSet {
    /// The name of the node image that this program makes from this package set.
    pub fn node_image(&self) -> String {
        let recipe = Digest::of_value(&(&self.id, debian::BASE, BOOT, TAME, PREPARE, SEAL));
        format!("kubewright/node:v{}-{}", self.kubernetes, recipe.short())
    }
}

impl Fetcher {
    /// Builds the node image for `set` unless the engine has it, and returns the package set that the image holds.
    /// That is another of the same version if the cache has lost `set`.
    pub async fn node_image(&self, builder: &crate::Builder, set: PackageSet) -> Result<PackageSet> {
        let engine = &builder.engine;
        if engine.has_image(&set.node_image()).await? {
            return Ok(set);
        }
        let set = self.whole(set).await?;
        let image = set.node_image();
        let _turn = self.cache.workspace(Digest::of(&image)).await?;
        if engine.has_image(&image).await? {
            return Ok(set);
        }

        let root = self.debian(debian::BASE, set.architecture).await?;
        let base = format!("kubewright/base:{}", root.short());
        self.report(Progress::Working("building the node image".to_owned()));
        if !engine.has_image(&base).await? {
            engine.import_root(&self.cache.blob(root), &base).await?;
        }
        let container =
            builder.scratch_container("node", &base, Privileges::Node { scratch: "/var/lib/containerd" }).await?;
        let built = self.build(&container, &set, &image).await;
        container.finish(built).await.map(|()| set)
    }

    async fn build(&self, container: &ScratchContainer, set: &PackageSet, image: &str) -> Result<()> {
        let host = container.host();
        // Whatever a cluster's runtime is, the image is containerd's.
        let set = &PackageSet { crio: None, ..set.clone() };
        set.install(&self.cache, host.clone(), &Default::default()).await?;
        host.write(&[File::executable(ENTRYPOINT, BOOT)]).await?;
        host.run(&Command::script("tame-systemd", TAME)).await?;
        host.run(&Command::script("prepare-node-image", PREPARE).arg(set.dir())).await?;
        let agent = NodeAgent::new(host.clone(), &self.cache, set);
        futures::future::try_join_all(
            set.images.iter().map(async |image| set.install_image(&image.on_node(None), &agent).await),
        )
        .await?;
        // An agent was sent if the package set has another build.
        host.run(&Command::new("rm").args(["-rf", "--one-file-system", kw_agent::node::SENT_AGENTS])).await?;
        host.run(&Command::script("seal-node-image", SEAL).arg(set.dir())).await?;
        // A command with another cache may have built it meanwhile, and that image would lose its name.
        if container.engine().has_image(image).await? {
            return Ok(());
        }
        let environment = ["container=docker", "KUBECONFIG=/etc/kubernetes/admin.conf"].map(str::to_owned);
        Ok(container.commit(image, ENTRYPOINT, environment.into()).await?)
    }
}
