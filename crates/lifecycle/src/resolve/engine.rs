//! What a local cluster asks of this machine and of the engine.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::Path;

use kw_spec::{Cluster, Naming, Node, Protocol, ProxyMode};

use super::{Taken, choose_subnet, place_nodes};
use crate::{ClusterState, Error, Result};

/// The user's files and folders that nodes mount.
pub fn host_folders(spec: &Cluster) -> Vec<&Path> {
    let mounts = spec.nodes.iter().flat_map(|node| &node.mounts).filter(|mount| !mount.is_of_the_engine());
    let mut all: Vec<&Path> = mounts.map(|mount| &*mount.host_path).chain(spec.storage.share.as_deref()).collect();
    all.sort();
    all.dedup();
    all
}

/// Refuses what the engine or its kernel would, before a working container is removed for its sake. Only an
/// engine on a local socket has this machine's paths and ports.
pub fn check_host(record: Option<&ClusterState>, wanted: &Cluster, endpoint: &str, is_apart: bool) -> Result<()> {
    if !is_apart {
        check_kernel(wanted)?;
    }
    if !endpoint.starts_with("unix://") {
        return Ok(());
    }
    let current = || record.into_iter().flat_map(|record| &record.spec.nodes);
    for mount in wanted.nodes.iter().flat_map(|node| &node.mounts) {
        // As with kind, a folder that is missing is made.
        let is_excused = if mount.is_of_the_engine() { is_apart } else { wanted.naming == Naming::Kind };
        if !is_excused
            && current().all(|node| !node.mounts.contains(mount))
            && mount.host_path.try_exists().is_ok_and(|exists| !exists)
        {
            let message = format!("{} does not exist, so it cannot be mounted", mount.host_path.display());
            return Err(Error::failed(message, "create it, or correct `hostPath`"));
        }
    }
    let api_ports = record.into_iter().flat_map(|record| record.nodes.values().filter_map(|placed| placed.api_port));
    let ours: Vec<u16> = current()
        .flat_map(|node| &node.ports)
        .filter_map(|port| Some(port.host_port?.get()))
        .chain(api_ports)
        .collect();
    let ports = wanted.nodes.iter().flat_map(|node| &node.ports);
    let published = ports.filter_map(|port| Some((port.address, port.host_port?, port.protocol)));
    let api = wanted.network.api_port.map(|port| (wanted.network.api_address(), port, Protocol::Tcp));
    for (address, port, protocol) in published.chain(api).filter(|(_, port, _)| !ours.contains(&port.get())) {
        let address = SocketAddr::new(address, port.get());
        let bound = match protocol {
            Protocol::Tcp => TcpListener::bind(address).map(drop),
            Protocol::Udp => UdpSocket::bind(address).map(drop),
            Protocol::Sctp => Ok(()),
        };
        if bound.is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse) {
            return Err(Error::failed(
                format!("something already listens on {address}"),
                "stop it, or choose another port",
            ));
        }
    }
    Ok(())
}

/// A node loads no module, since the kernel is not its own. Where it is not ours either, the node checks as it boots.
fn check_kernel(wanted: &Cluster) -> Result<()> {
    let lacks = |name: &str| !Path::new("/proc/net").join(name).exists();
    if wanted.network.kube_proxy_mode == ProxyMode::Ipvs && lacks("ip_vs") {
        let hint = "load it with `sudo modprobe ip_vs`, or give kube-proxy the mode iptables or nftables";
        return Err(Error::refused("kube-proxy is to use IPVS, and this kernel has no IPVS (ip_vs) loaded", hint));
    }
    if wanted.network.ip_family.has_ipv6() && lacks("if_inet6") {
        return Err(Error::refused("this kernel has no IPv6", "turn it on, or use `ipFamily: ipv4`"));
    }
    Ok(())
}

impl ClusterState {
    /// Gives up a subnet that another cluster took after it was chosen. Each node keeps its number.
    pub(crate) fn move_subnet(&mut self, mut taken: Taken) -> Result<()> {
        let former = self.local().subnet;
        taken.subnets.push(former);
        let subnet = choose_subnet(&self.spec, &self.local().owner, &taken)?;
        for placed in self.nodes.values_mut() {
            placed.address =
                Ipv4Addr::from_bits(subnet.network().to_bits() | (placed.address & former.hostmask()).to_bits());
        }
        self.local.iter_mut().for_each(|local| local.subnet = subnet);
        Ok(())
    }

    /// The ports of a node's container that we chose, and that no client can have come to rely on yet.
    pub(crate) fn movable_ports(&self, node: &Node) -> Vec<u16> {
        let placed = self.placement(node);
        let api = placed.api_port.filter(|port| Some(*port) != self.spec.network.api_port.map(u16::from));
        let balancers = self.local().balancer_ports.iter().copied().filter(|_| self.registry_node() == node);
        if placed.joined { Vec::new() } else { api.into_iter().chain(balancers).collect() }
    }

    /// Gives up one of [`Self::movable_ports`] that something else took after it was chosen.
    pub(crate) fn move_port(&mut self, node: &Node, port: u16, mut taken: Taken) -> Result<()> {
        taken.ports.insert(port);
        if self.placement(node).api_port != Some(port) {
            self.local.iter_mut().for_each(|local| local.balancer_ports.clear());
            return place_nodes(self, &taken);
        }
        let mut afresh = self.clone();
        afresh.nodes.remove(&node.name);
        place_nodes(&mut afresh, &taken)?;
        self.nodes.entry(node.name.clone()).and_modify(|placed| placed.api_port = afresh.placement(node).api_port);
        Ok(())
    }
}
