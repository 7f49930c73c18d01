//! Everything that a node runs, for one Kubernetes version and architecture, and putting it on a host.

use std::collections::BTreeSet;

use kw_host::{Command, Host};
use kw_spec::Version;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncRead;

use crate::{Architecture, Digest, Result, Store};

/// `.internal` is reserved, so no one on the internet can ever serve these names.
pub const IMAGE_REPOSITORY: &str = "kubewright.internal";

const PINNED: &str = "io.cri-containerd.pinned";

/// A list of contents. It is part of a cluster's record, and means the same without the store.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    pub id: String,
    pub kubernetes: Version,
    pub architecture: Architecture,
    pub containerd: String,
    /// A tar archive of `bin`, `lib` and `cni`.
    pub programs: Digest,
    pub images: Vec<Image>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub role: ImageRole,
    pub tag: String,
    pub archive: Digest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImageRole {
    ApiServer,
    ControllerManager,
    Scheduler,
    Etcd,
    Proxy,
    CoreDns,
    Pause,
    Agent,
    /// For examples and probes.
    Busybox,
}

impl ImageRole {
    pub const ALL: [Self; 9] = [
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Etcd,
        Self::Proxy,
        Self::CoreDns,
        Self::Pause,
        Self::Agent,
        Self::Busybox,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Etcd => "etcd",
            Self::Proxy => "kube-proxy",
            Self::CoreDns => "coredns",
            Self::Pause => "pause",
            Self::Agent => "kubewright-agent",
            Self::Busybox => "busybox",
        }
    }

    pub fn is_control_plane(self) -> bool {
        matches!(self, Self::ApiServer | Self::ControllerManager | Self::Scheduler | Self::Etcd)
    }
}

impl Image {
    pub fn reference(&self) -> String {
        format!("{IMAGE_REPOSITORY}/{}:{}", self.role.name(), self.tag)
    }
}

impl Payload {
    pub(crate) fn folder_of(id: &str) -> String {
        format!("/opt/kubewright/{id}")
    }

    /// Where it is on a host. Its programs find their libraries by this path, so it cannot move.
    pub fn folder(&self) -> String {
        Self::folder_of(&self.id)
    }

    pub fn program(&self, name: &str) -> String {
        format!("{}/bin/{name}", self.folder())
    }

    /// The file whose presence shows that [`Self::install`] finished.
    pub fn receipt(&self) -> String {
        format!("{}/installed", self.folder())
    }

    pub fn image(&self, role: ImageRole) -> &Image {
        self.images.iter().find(|image| image.role == role).expect("a payload has an image for every role")
    }

    pub(crate) fn digests(&self) -> impl Iterator<Item = Digest> {
        self.images.iter().map(|image| image.archive).chain([self.programs])
    }

    /// Unpacks the programs on a host.
    pub async fn install(&self, store: &Store, host: &dyn Host) -> Result<()> {
        let command = Command::script("install-programs", include_str!("install-programs.sh")).arg(self.folder());
        host.feed(&command, &mut store.open(self.programs).await?).await?;
        Ok(())
    }

    /// Gives an image to the host's containerd, marked so that the kubelet never collects it: it
    /// could not be pulled again.
    pub async fn install_image(&self, image: &Image, store: &Store, host: &dyn Host) -> Result<()> {
        const IMPORT: &str = r#""$1" -n k8s.io images import - && "$1" -n k8s.io images label "$2" "$3=pinned""#;
        let command = Command::script("install-image", IMPORT).args([&self.program("ctr"), &image.reference(), PINNED]);
        host.feed(&command, &mut store.open(image.archive).await?).await?;
        Ok(())
    }

    /// The references of the images that [`Self::install_image`] has given to a host.
    pub async fn installed_images(&self, host: &dyn Host) -> Result<BTreeSet<String>> {
        let command = self.ctr().args(["images", "list", "--quiet"]).arg(format!("labels.\"{PINNED}\"==pinned"));
        Ok(host.run(&command).await?.lines().map(str::to_owned).collect())
    }

    /// containerd's client, in the kubelet's namespace.
    pub fn ctr(&self) -> Command {
        Command::new(self.program("ctr")).args(["--namespace", "k8s.io"])
    }
}

/// Gives a user's archive of images to a host's containerd, and returns the names that it held.
pub async fn import_images(
    payload: &Payload,
    host: &dyn Host,
    archive: &mut (dyn AsyncRead + Send + Unpin),
) -> Result<Vec<String>> {
    let said = host.feed(&payload.ctr().args(["images", "import", "-"]), archive).await?;
    Ok(said.lines().filter_map(|line| Some(line.strip_prefix("unpacking ")?.split(' ').next()?.to_owned())).collect())
}
