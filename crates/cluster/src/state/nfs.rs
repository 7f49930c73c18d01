//! The part of the state that concerns NFS: the hosts that export, and the CSI driver.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use kw_spec::{ClassName, Export, HostName, Login, Node};
use serde::{Deserialize, Serialize};

use super::ClusterState;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Nfs {
    /// By `Export::host`, which for a node is its name. One stays until its last export has ended.
    pub servers: BTreeMap<HostName, NfsHost>,
    /// It stays when its last StorageClass has gone, since volumes may outlast that.
    pub has_driver: bool,
    /// Those that we may have made, and have not removed.
    pub classes: BTreeSet<ClassName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NfsHost {
    pub address: Ipv4Addr,
    /// For a host that is no node.
    pub ssh: Option<Login>,
    /// What it was last seen to serve, and a digest of that with the nodes' addresses.
    pub served: Vec<Export>,
    pub applied: Option<String>,
}

impl ClusterState {
    pub fn node_named(&self, host: &HostName) -> Option<&Node> {
        self.spec.nodes.iter().chain(&self.leaving).find(|node| node.name.as_str() == host.as_str())
    }

    pub fn exports_on(&self, host: &str) -> impl Iterator<Item = &Export> {
        self.spec.storage.exports.iter().filter(move |export| export.host.as_str() == host)
    }
}
