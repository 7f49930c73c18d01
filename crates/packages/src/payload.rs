//! Everything that a node runs, for one Kubernetes version and architecture.

use kw_spec::{ImageName, RegistryPath, Runtime, Source, Version};
use serde::{Deserialize, Serialize};

use crate::{Architecture, Catalog, Crio, Digest, Error, Result, Upstream};

/// `.internal` is reserved, so no one on the internet can ever serve these names.
pub const IMAGE_REPOSITORY: &str = "kubewright.internal";

/// Which payload is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Order {
    pub version: Version,
    pub architecture: Architecture,
    pub source: Source,
}

impl Order {
    /// From upstream if that is `preferred`, or if the catalog lacks it.
    pub fn new(version: Version, architecture: Architecture, preferred: Source) -> Result<Self> {
        Upstream::builtin().check(version)?;
        let is_listed = Catalog::builtin().payload_packages(version, architecture).is_some();
        Ok(Self { version, architecture, source: if is_listed { preferred } else { Source::Upstream } })
    }

    /// Where the store notes the payload that a bundle brought.
    pub(crate) fn imported_key(self) -> Digest {
        Digest::of_value(&("imported", self))
    }

    /// Adds to a failed download what could be used in its place.
    pub(crate) fn explain(self, error: Error) -> Error {
        if self.source == Source::Catalog || !matches!(error, Error::Download { .. } | Error::Unreachable { .. }) {
            return error;
        }
        let nearest: Vec<_> = Catalog::builtin().nearest(self.version).iter().map(Version::to_string).collect();
        let own = miette::Diagnostic::help(&error).map(|hint| format!("; or {hint}")).unwrap_or_default();
        Error::NoUpstream {
            what: format!("Kubernetes {} for {}", self.version, self.architecture),
            hint: format!("the nearest in the catalog, for amd64: {}{own}", nearest.join(" and ")),
            source: error.into(),
        }
    }
}

/// A list of contents. It is part of a cluster's record, and means the same without the store.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackageSet {
    pub id: String,
    pub kubernetes: Version,
    pub architecture: Architecture,
    #[serde(default)]
    pub source: Source,
    pub containerd: String,
    /// A tar archive of `bin`, `lib` and `cni`.
    pub programs: Digest,
    pub images: Vec<Image>,
    /// A static busybox, for a host that has no tar.
    #[serde(default)]
    pub unpacker: Option<Digest>,
    /// The agent is a CNI plugin that holds a pod back until its NetworkPolicy rules are loaded. False in format 1.
    #[serde(default)]
    pub has_policy_plugin: bool,
    /// The agent can filter the objects that Traefik is shown. False in format 1.
    #[serde(default)]
    pub has_ingress_filter: bool,
    /// The release of kubewright whose agent it has. The first release's packages do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_release: Option<String>,
    /// Where there is one, it is the runtime in place of containerd. It has a folder of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crio: Option<Crio>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub role: ImageRole,
    pub tag: String,
    pub archive: Digest,
    /// The name of an official image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<ImageName>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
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
    /// Distribution, for the registry add-on.
    Registry,
}

impl ImageRole {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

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
            Self::Registry => "registry",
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

    /// In a site's registry, or else in ours.
    pub fn name_under(&self, site: Option<&RegistryPath>) -> ImageName {
        let own = self.reference().parse().expect("a payload's tags are plain words");
        site.map_or(ImageName::clone(&own), |site| site.holding(self.role.name(), &own))
    }
}

impl PackageSet {
    /// One that holds nothing, for rendering settings before the real one has been fetched.
    pub fn stand_in(kubernetes: Version, architecture: Architecture) -> Self {
        let image = |role| Image { role, tag: "1".to_owned(), archive: Digest::of(""), origin: None };
        Self {
            id: "none".to_owned(),
            kubernetes,
            architecture,
            source: Source::default(),
            containerd: String::new(),
            programs: Digest::of(""),
            images: ImageRole::ALL.iter().copied().map(image).collect(),
            unpacker: None,
            has_policy_plugin: true,
            has_ingress_filter: true,
            agent_release: Some(env!("CARGO_PKG_VERSION").to_owned()),
            crio: None,
        }
    }

    pub(crate) fn is_of_this_release(&self) -> bool {
        self.agent_release.as_deref() == Some(env!("CARGO_PKG_VERSION"))
    }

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

    /// The earliest payloads have none.
    pub fn registry_image(&self) -> Option<&Image> {
        self.images.iter().find(|image| image.role == ImageRole::Registry)
    }

    pub(crate) fn has_every_image(&self) -> bool {
        let has = |role| role == ImageRole::Registry || self.images.iter().any(|image| image.role == role);
        ImageRole::ALL.iter().copied().all(has)
    }

    pub fn order(&self) -> Order {
        Order { version: self.kubernetes, architecture: self.architecture, source: self.source }
    }

    pub(crate) fn digests(&self) -> impl Iterator<Item = Digest> {
        self.images.iter().map(|image| image.archive).chain([self.programs]).chain(self.unpacker)
    }
}
