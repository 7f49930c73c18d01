//! What is kept of a cluster between commands: what was asked for, and every choice that was made.
//!
//! A field that is added needs a default, so that older records still open.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use kw_host::Owner;
use kw_packages::{Architecture, Payload};
use kw_spec::{Cluster, Node, NodeName, Role};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub spec: Cluster,
    pub stage: Stage,
    /// A change was begun and not seen to work, so what the API says of readiness may be stale.
    #[serde(default)]
    pub(crate) unverified: bool,
    #[serde(with = "time::serde::rfc3339")]
    pub created: OffsetDateTime,
    pub architecture: Architecture,
    pub(crate) nodes: BTreeMap<NodeName, Placement>,
    /// The control plane that starts etcd. Once the cluster is created it is like any other.
    pub(crate) founder: NodeName,
    /// What the nodes run. It is chosen by the first step, since that may have to download it.
    pub(crate) payload: Option<Payload>,
    pub(crate) local: Local,
    /// The kubeconfig files that the cluster was merged into.
    pub(crate) kubeconfigs: BTreeSet<PathBuf>,
    /// The API's address in those files.
    pub(crate) exported_server: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// It has never yet been usable.
    Creating,
    Created,
    /// Parts of it may be gone, so only `delete` can go on from here.
    Deleting,
}

/// The choices made for one node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Placement {
    pub address: Ipv4Addr,
    pub pod_range: Ipv4Net,
    /// The loopback port at which a local control plane's API is published.
    pub api_port: Option<u16>,
    /// Whether it has been a working member, and so may hold data.
    pub joined: bool,
}

/// Where a cluster of containers is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Local {
    pub endpoint: String,
    pub owner: Owner,
    pub subnet: Ipv4Net,
    pub node_image: Option<String>,
}

impl Record {
    pub(crate) fn placement(&self, node: &Node) -> &Placement {
        &self.nodes[&node.name]
    }

    /// Whether a node is in etcd, or will start it, as opposed to having to join it.
    pub(crate) fn is_etcd_member(&self, node: &Node) -> bool {
        let founds = self.stage == Stage::Creating && node.name == self.founder;
        node.role == Role::ControlPlane && (founds || self.placement(node).joined)
    }

    pub(crate) fn payload(&self) -> Result<&Payload> {
        self.payload.as_ref().ok_or_else(|| self.unfinished())
    }

    pub(crate) fn unfinished(&self) -> Error {
        let name = &self.spec.name;
        match self.stage {
            Stage::Deleting => Error::failed(
                format!("cluster {name} is half deleted"),
                format!("finish with `kubewright delete cluster {name}`"),
            ),
            _ => Error::failed(
                format!("the creation of cluster {name} is unfinished"),
                format!(
                    "finish it with `kubewright start {name}`, or remove it with `kubewright delete cluster {name}`"
                ),
            ),
        }
    }

    /// The node that a user means.
    pub fn find_node(&self, name: &str) -> Result<&Node> {
        let nodes = &self.spec.nodes;
        let short = format!("{}-{name}", self.spec.name.dns_label());
        [name, &short].iter().find_map(|name| nodes.iter().find(|node| node.name.as_str() == *name)).ok_or_else(|| {
            let names: Vec<_> = nodes.iter().map(|node| node.name.as_str()).collect();
            Error::usage(
                format!("cluster {} has no node {name}", self.spec.name),
                format!("its nodes are {}", names.join(", ")),
            )
        })
    }

    /// The API's address, as seen from the machine that we run on.
    pub fn server(&self) -> String {
        let port = self.spec.control_planes().find_map(|node| self.placement(node).api_port);
        format!("https://127.0.0.1:{}", port.expect("a local control plane has a published port"))
    }

    /// The name of the cluster, the user and the context in a kubeconfig.
    pub fn context_name(&self) -> String {
        format!("kubewright-{}", self.spec.name)
    }
}
