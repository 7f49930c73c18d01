//! What a cluster should be, with every default filled in.
//!
//! These types are also part of a cluster's record, so a field that is added needs a default.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::yaml::values::{flag, number, optional_number};
use crate::{
    Addons, CertificateName, ClusterName, Endpoint, FlagName, HostName, LabelKey, LabelValue, Login, NodeName, Plugin,
    PodCapacity, Registry, RegistryPath, Secret, Storage, System, Taint, Version,
};

/// The port of each node's own way to the API, on its loopback.
pub const PROXY_PORT: u16 = 7443;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub name: ClusterName,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<LabelKey, LabelValue>,
    pub kubernetes_version: Version,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Source,
    pub nodes: Vec<Node>,
    pub network: Network,
    pub storage: Storage,
    pub registries: Vec<Registry>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub api: Api,
    #[serde(default, skip_serializing_if = "is_default")]
    pub runtime: Runtime,
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_registry: Option<RegistryPath>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub addons: Addons,
    /// For hosts that are added later. Each node that exists has its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssh: Login,
    #[serde(default, skip_serializing_if = "is_default")]
    pub system: System,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool: Tool,
}

impl Cluster {
    /// A cluster of nodes with default names and no other settings.
    pub fn plain(name: ClusterName, version: Version, control_planes: usize, workers: usize) -> Self {
        let group = |role, count| (1..=count).map(move |number| (role, number));
        let nodes = group(Role::ControlPlane, control_planes)
            .chain(group(Role::Worker, workers))
            .map(|(role, number)| Node::plain(NodeName::numbered(&name, role, number), role))
            .collect();
        Self {
            name,
            labels: BTreeMap::new(),
            kubernetes_version: version,
            source: Source::default(),
            nodes,
            network: Network::default(),
            storage: Storage::default(),
            registries: Vec::new(),
            api: Api::default(),
            runtime: Runtime::default(),
            image_registry: None,
            addons: Addons::default(),
            ssh: Login::default(),
            system: System::default(),
            tool: Tool::default(),
        }
    }

    /// Whether its nodes are containers that we make, as opposed to hosts reached over SSH.
    pub fn is_local(&self) -> bool {
        self.nodes.iter().all(|node| node.host.is_none())
    }

    /// The port that every API server listens on.
    pub fn api_server_port(&self) -> u16 {
        self.api.port.map_or(6443, u16::from)
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == *name)
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.role == Role::ControlPlane)
    }

    /// In a local cluster of one or two nodes, or with no worker, a control plane is too much to spare.
    pub fn control_planes_take_workloads(&self) -> bool {
        self.is_local() && (self.nodes.len() <= 2 || self.nodes.iter().all(|node| node.role == Role::ControlPlane))
    }

    /// The cluster's own, and then those that hosts have besides.
    pub fn all_registries(&self) -> impl Iterator<Item = &Registry> {
        let systems = self.nodes.iter().map(|node| &node.system).chain([&self.system]);
        self.registries.iter().chain(systems.flat_map(|system| system.registries.iter().flatten()))
    }

    pub fn pod_capacity(&self) -> PodCapacity {
        PodCapacity::of(&self.network)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub name: NodeName,
    pub role: Role,
    pub labels: BTreeMap<LabelKey, LabelValue>,
    pub taints: Vec<Taint>,
    pub ports: Vec<Port>,
    pub mounts: Vec<Mount>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet_args: BTreeMap<FlagName, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<HostName>,
    /// `name` only stands in for the host's own name, which is not known yet.
    #[serde(skip)]
    pub unnamed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssh: Login,
    #[serde(default, skip_serializing_if = "is_default")]
    pub system: System,
}

impl Node {
    pub fn plain(name: NodeName, role: Role) -> Self {
        Self {
            name,
            role,
            labels: BTreeMap::new(),
            taints: Vec::new(),
            ports: Vec::new(),
            mounts: Vec::new(),
            kubelet_args: BTreeMap::new(),
            host: None,
            unnamed: false,
            address: None,
            ssh: Login::default(),
            system: System::default(),
        }
    }

    pub fn on_host(host: HostName, role: Role, ssh: Login, system: System) -> Self {
        Self {
            host: Some(host.clone()),
            unnamed: true,
            ssh,
            system,
            ..Self::plain(NodeName::standing_for(&host), role)
        }
    }

    /// What the user knows it by: its host, if it has one.
    pub fn title(&self) -> String {
        self.host.as_ref().map_or_else(|| self.name.to_string(), HostName::to_string)
    }

    pub fn is_on(&self, host: &str) -> bool {
        self.host.as_ref().is_some_and(|own| own.as_str().eq_ignore_ascii_case(host))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Worker,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ControlPlane => "control-plane",
            Self::Worker => "worker",
        })
    }
}

/// A port of a node's container, published on the engine's host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Port {
    /// The port on the engine's host.
    #[serde(deserialize_with = "number")]
    pub host_port: NonZeroU16,
    /// The port on the node: a pod's `hostPort`, or a Service's `nodePort`.
    #[serde(deserialize_with = "number")]
    pub node_port: NonZeroU16,
    /// The host address to listen on.
    #[serde(default = "loopback")]
    pub address: IpAddr,
    #[serde(default)]
    pub protocol: Protocol,
}

fn loopback() -> IpAddr {
    Ipv4Addr::LOCALHOST.into()
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    #[serde(alias = "TCP")]
    Tcp,
    #[serde(alias = "UDP")]
    Udp,
}

/// A file or folder of the host, mounted in a node's container.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mount {
    /// The path on the host. A relative one starts at the cluster file's folder.
    pub host_path: PathBuf,
    /// The absolute path in the node.
    pub node_path: PathBuf,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "flag")]
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Network {
    /// The addresses of pods. Fixed at creation.
    #[serde(with = "subnet")]
    #[schemars(with = "String")]
    pub pod_subnet: Ipv4Net,
    /// The addresses of Services. Fixed at creation.
    #[serde(with = "subnet")]
    #[schemars(with = "String")]
    pub service_subnet: Ipv4Net,
    /// How many nodes the pod subnet must have room for. Fixed at creation.
    #[serde(deserialize_with = "number")]
    pub max_nodes: NonZeroU16,
    /// The loopback port on which the API is published. A free one is chosen by default.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "optional_number", default)]
    pub api_port: Option<NonZeroU16>,
    /// Let nothing out of the nodes.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "flag")]
    pub offline: bool,
    /// The pod network.
    #[serde(skip_serializing_if = "is_default")]
    pub plugin: Plugin,
    /// Weave Net's password.
    #[serde(skip_serializing)]
    #[schemars(with = "Option<String>")]
    pub plugin_password: Option<Secret>,
    /// The MTU of pods. By default, the nodes' own less what the pod network adds to a packet.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "optional_number")]
    pub mtu: Option<NonZeroU16>,
}

/// Where Kubernetes' programs and images come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The catalog's builds, and upstream's for a version or an architecture that it lacks.
    #[default]
    Catalog,
    /// The official releases and images.
    Upstream,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Catalog { "catalog" } else { "upstream" })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    #[default]
    Containerd,
    Crio,
    /// CRI-O where that can be had, and otherwise containerd.
    Auto,
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Crio { "CRI-O" } else { "containerd" })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Api {
    /// For hosts: where clients reach the API. A control plane, or a balancer of your own.
    #[serde(skip_serializing_if = "is_default")]
    pub endpoint: Option<Endpoint>,
    /// The port that API servers listen on. 6443 by default, and fixed at creation.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "optional_number")]
    pub port: Option<NonZeroU16>,
    /// More names for the API's certificate.
    #[serde(skip_serializing_if = "is_default")]
    pub extra_names: Vec<CertificateName>,
    /// More flags for the API server.
    #[serde(skip_serializing_if = "is_default")]
    pub args: BTreeMap<FlagName, String>,
    /// A Jinja2 template for each node's HAProxy, given `masterIPs` and `apiEndpointPort`.
    #[serde(skip_serializing_if = "is_default")]
    pub proxy_template: Option<String>,
    /// Keep an audit log on each control plane.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "flag")]
    pub audit_log: bool,
}

/// Defaults for kubewright's own flags, in commands about this cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Tool {
    #[serde(skip_serializing_if = "is_default")]
    pub verbosity: u8,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "optional_number")]
    pub serial: Option<NonZeroU16>,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            pod_subnet: Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16),
            service_subnet: Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16),
            max_nodes: const { NonZeroU16::new(64).unwrap() },
            api_port: None,
            offline: false,
            plugin: Plugin::Builtin,
            plugin_password: None,
            mtu: None,
        }
    }
}

impl Network {
    /// The cluster's DNS Service has the tenth address, as under kubeadm.
    pub fn dns_address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.service_subnet.network().to_bits() + 10)
    }
}

/// A subnet in a file, with an error that shows the right form.
pub(crate) mod subnet {
    use std::str::FromStr;

    use ipnet::Ipv4Net;
    use serde::{Deserializer, Serializer};

    struct Written(Ipv4Net);

    impl FromStr for Written {
        type Err = crate::Invalid;

        fn from_str(text: &str) -> Result<Self, Self::Err> {
            text.parse().map(Self).map_err(|_| crate::Invalid {
                what: "subnet",
                value: text.to_owned(),
                rule: "write an IPv4 address and a prefix length, such as 10.244.0.0/16",
            })
        }
    }

    pub fn serialize<S: Serializer>(subnet: &Ipv4Net, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(subnet)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Ipv4Net, D::Error> {
        crate::yaml::values::parsed(input).map(|Written(subnet)| subnet)
    }
}
