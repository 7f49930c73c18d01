//! The part of the record that concerns NFS: the hosts that export, and the CSI driver.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use kw_packages::Digest;
use kw_spec::{ClassName, Clients, Export, HostName, Login, Node, Role};
use serde::{Deserialize, Serialize};

use super::ClusterState;
use crate::exports::{Listed, Wanted};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Nfs {
    /// By `Export::host`, which for a node is its name. One stays until its last export has ended.
    pub servers: BTreeMap<HostName, NfsHost>,
    /// It stays when its last class has gone, since volumes may outlast that.
    pub has_driver: bool,
    /// Those that we may have made, and have not removed.
    pub classes: BTreeSet<ClassName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NfsHost {
    pub address: Ipv4Addr,
    /// For a host that is no node.
    pub ssh: Option<Login>,
    /// What it was last seen to serve, and a digest of that with the nodes' addresses.
    pub served: Vec<Export>,
    pub applied: Option<String>,
}

impl ClusterState {
    pub(crate) fn node_named(&self, host: &HostName) -> Option<&Node> {
        self.spec.nodes.iter().chain(&self.leaving).find(|node| node.name.as_str() == host.as_str())
    }

    /// A host that is no node is reached as if it were one.
    pub(crate) fn nfs_node(&self, host: &HostName) -> Option<Node> {
        let outside = || {
            Some(Node::on_host(
                host.clone(),
                Role::Worker,
                self.nfs.servers.get(host)?.ssh.clone()?,
                Default::default(),
            ))
        };
        self.node_named(host).cloned().or_else(outside)
    }

    pub(crate) fn exports_on(&self, host: &str) -> impl Iterator<Item = &Export> {
        self.spec.storage.exports.iter().filter(move |export| export.host.as_str() == host)
    }

    pub(crate) fn wanted_on(&self, host: &HostName) -> Vec<Wanted> {
        let nodes: BTreeSet<Clients> =
            self.spec.nodes.iter().map(|node| Clients(self.placement(node).address.into())).collect();
        self.exports_on(host.as_str())
            .map(|export| (export.path.clone(), nodes.iter().chain(&export.clients).copied().collect()))
            .collect()
    }

    pub(crate) fn exports_digest(&self, host: &HostName) -> Option<String> {
        Some(Digest::of_value(&self.wanted_on(host)).short())
    }

    /// After a change that a host refused, which would otherwise stop every later command.
    pub(crate) fn go_back_to_served(&mut self, host: &HostName) {
        let served = self.nfs.servers.get(host).map(|server| server.served.clone()).unwrap_or_default();
        let exports = &mut self.spec.storage.exports;
        let first = exports.iter().position(|export| export.host == *host).unwrap_or(exports.len());
        exports.retain(|export| export.host != *host);
        if served.is_empty() {
            self.nfs.servers.remove(host);
        }
        exports.splice(first..first, served);
    }

    pub fn listed_exports(&self) -> Vec<Listed> {
        let listed = |Export { host, path, clients, .. }: Export| {
            Some(Listed {
                cluster: Some(self.spec.name.clone()),
                server: self.nfs.servers.get(&host)?.address,
                host,
                path,
                clients,
            })
        };
        self.spec.storage.exports.iter().cloned().filter_map(listed).collect()
    }
}
