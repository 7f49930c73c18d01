//! Everything that a node runs, for one Kubernetes version and architecture.

use kw_spec::{Runtime, Version};
use serde::{Deserialize, Serialize};

use crate::{Architecture, Crio, Digest};

/// `.internal` is reserved, so no one on the internet can ever serve these names.
pub const IMAGE_REPOSITORY: &str = "kubewright.internal";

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
    /// Where there is one, it is the runtime in place of containerd. It has a folder of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crio: Option<Crio>,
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

    pub fn folders(&self) -> Vec<String> {
        [self.folder()].into_iter().chain(self.crio.as_ref().map(Crio::folder)).collect()
    }

    pub fn runtime(&self) -> Runtime {
        if self.crio.is_some() { Runtime::Crio } else { Runtime::Containerd }
    }

    pub fn runtime_unit(&self) -> &'static str {
        if self.crio.is_some() { "crio" } else { "containerd" }
    }

    pub fn runtime_socket(&self) -> String {
        format!("/run/{0}/{0}.sock", self.runtime_unit())
    }

    pub fn image(&self, role: ImageRole) -> &Image {
        self.images.iter().find(|image| image.role == role).expect("a payload has an image for every role")
    }

    pub(crate) fn digests(&self) -> impl Iterator<Item = Digest> {
        self.images.iter().map(|image| image.archive).chain([self.programs])
    }
}
