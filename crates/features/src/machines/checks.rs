//! What a local cluster asks of this machine and of the engine.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::Path;

use kw_host::Inventory;
use kw_spec::{Naming, Protocol, ProxyMode};

use crate::prelude::*;

/// Refuses what the engine or its kernel would, before a working container is removed for its sake. Only an
/// engine on a local socket has this machine's paths and ports.
pub fn check_host(state: Option<&ClusterState>, wanted: &Cluster, endpoint: &str, is_apart: bool) -> Result<()> {
    if !is_apart {
        check_kernel(wanted)?;
    }
    if !endpoint.starts_with("unix://") {
        return Ok(());
    }
    let current = || state.into_iter().flat_map(|state| &state.spec.nodes);
    for mount in wanted.nodes.iter().flat_map(|node| &node.mounts) {
        // As with kind, a directory that is missing is made.
        let is_excused = if mount.is_of_the_engine() { is_apart } else { wanted.naming == Naming::Kind };
        if !is_excused
            && current().all(|node| !node.mounts.contains(mount))
            && mount.host_path.try_exists().is_ok_and(|exists| !exists)
        {
            let message = format!("{} does not exist, so it cannot be mounted", mount.host_path.display());
            return Err(Error::failed(message, "create it, or correct `hostPath`"));
        }
    }
    let api_ports = state.into_iter().flat_map(|state| state.nodes.values().filter_map(|placed| placed.api_port));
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

/// A node loads no module, since the kernel is not its own. Where it is not this machine's either, the node checks as it boots.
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

pub fn check_for_lost_state(spec: &Cluster, found: &Inventory) -> Result<()> {
    if found.is_empty() {
        return Ok(());
    }
    let name = &spec.name;
    let first = [spec.naming, kw_spec::Naming::Kind, kw_spec::Naming::Kubewright]
        .map(|naming| naming.node(name, Role::ControlPlane, 1));
    let usual = spec.control_planes().map(|node| &node.name).chain(&first).map(|node| container_name(name, node));
    let hint = match usual
        .filter(|container| found.machines.contains_key(container))
        .chain(found.machines.keys().cloned())
        .next()
    {
        Some(container) => {
            format!("take it over with `kubewright import cluster --container {container}`, or choose another name")
        }
        // With no container, there is no way to the state on its volumes.
        None => format!(
            "`kubewright restore --from FILE` brings it back from a backup, with its volumes. Otherwise choose another \
             name, or erase those volumes with `kubewright delete cluster {name}`"
        ),
    };
    Err(Error::failed(format!("the engine has containers or volumes of a cluster {name} whose state is gone"), hint))
}
