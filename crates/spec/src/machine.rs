//! The part of the model that concerns a node's container: its ports and its mounts.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::yaml::values::{flag, is_default, number, optional_number};

/// A port of a local node, published on the container engine's host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Port {
    /// The port on the container engine's host. Default: a free port, chosen again at each start.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "optional_number")]
    pub host_port: Option<NonZeroU16>,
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    #[default]
    #[serde(alias = "TCP", alias = "Tcp")]
    Tcp,
    #[serde(alias = "UDP", alias = "Udp")]
    Udp,
    #[serde(alias = "SCTP", alias = "Sctp")]
    Sctp,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A file or directory of the container engine's host, mounted in a local node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mount {
    /// The path on the host, which must exist.
    pub host_path: PathBuf,
    /// The absolute path in the node.
    pub node_path: PathBuf,
    /// Mount it read-only. Default: `false`.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "flag")]
    pub read_only: bool,
    /// Mount propagation, as in a pod's `volumeMounts`. Default: `None`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub propagation: Propagation,
}

impl Mount {
    /// Whether the path is that of a kernel or an engine, and so is meant on the engine's machine, wherever that is.
    pub fn is_of_the_engine(&self) -> bool {
        const ROOTS: &str = "/boot /dev /lib/modules /proc /run /sys /usr/lib/modules /usr/src /var/run";
        ROOTS.split(' ').any(|root| self.host_path.starts_with(root))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Propagation {
    #[default]
    None,
    HostToContainer,
    Bidirectional,
}
