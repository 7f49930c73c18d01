//! Which edits of a cluster's file `apply` can carry out.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use kw_spec::{Api, Cluster, Plugin, Protocol, Runtime};

use crate::{Error, Record, Result};

type Reading<'a> = &'a dyn Fn(&Cluster) -> String;

/// Fills in what a file leaves to the cluster: hosts' names, its labels, its runtime, and a pod network, an
/// add-on, an export or a class that was installed later.
pub fn carry_over(record: &Record, wanted: &mut Cluster) {
    for node in wanted.nodes.iter_mut().filter(|node| node.unnamed) {
        if let Some(member) = record.spec.nodes.iter().find(|member| member.is_on(&node.title())) {
            (node.name, node.unnamed) = (member.name.clone(), false);
        }
    }
    if wanted.labels.is_empty() {
        wanted.labels = record.spec.labels.clone();
    }
    if wanted.runtime == Runtime::Auto {
        wanted.runtime = record.goal().runtime;
    }
    if wanted.network.plugin == Plugin::None {
        (wanted.network.plugin, wanted.network.mtu) = (record.spec.network.plugin, record.spec.network.mtu);
    }
    wanted.addons.registry = wanted.addons.registry.take().or(record.spec.addons.registry.clone());
    super::exports::carry_over(record, wanted);
}

/// Clients may still use the names that the file no longer gives the API.
pub fn keep_names(record: &mut Record, former: &Api) {
    let names = |api: &Api| {
        let endpoint = api.endpoint.iter().map(|endpoint| endpoint.host.to_string());
        endpoint.chain(api.extra_names.iter().map(ToString::to_string)).collect::<Vec<_>>()
    };
    let current = names(&record.spec.api);
    record.former_names.extend(names(former).into_iter().filter(|name| !current.contains(name)));
}

pub fn check_fixed(current: &Cluster, wanted: &Cluster) -> Result<()> {
    let name = &current.name;
    let share =
        |spec: &Cluster| spec.storage.share.as_ref().map_or("none".to_owned(), |share| share.display().to_string());
    let fixed: [(&str, Reading, &str); 8] = [
        (
            "the kind of node",
            &|spec| if spec.is_local() { "containers" } else { "hosts" }.to_owned(),
            "it would be another cluster",
        ),
        ("api.port", &|spec| spec.api_server_port().to_string(), "every control plane's kubeconfigs name it"),
        ("kubernetesVersion", &|spec| spec.kubernetes_version.to_string(), "the cluster must be up first"),
        ("runtime", &|spec| spec.runtime.to_string(), "the cluster must be up first"),
        (
            "network.podSubnet",
            &|spec| spec.network.pod_subnet.to_string(),
            "nodes and pods have their addresses from it",
        ),
        (
            "network.serviceSubnet",
            &|spec| spec.network.service_subnet.to_string(),
            "Services have their addresses from it",
        ),
        ("network.maxNodes", &|spec| spec.network.max_nodes.to_string(), "the nodes' pod ranges were cut to fit it"),
        ("storage.share", &share, "existing volumes point into it"),
    ];
    for (field, value, reason) in fixed {
        let (was, is) = (value(current), value(wanted));
        if was != is {
            return Err(Error::refused(
                format!("{field} of cluster {name} cannot change from {was} to {is}: {reason}"),
                format!("`kubewright get cluster {name} -o yaml` prints its current file"),
            ));
        }
    }
    Ok(())
}

pub fn check_change(record: &Record, wanted: &Cluster) -> Result<()> {
    let (current, name) = (&record.spec, &record.spec.name);
    check_fixed(current, wanted)?;
    // One that could never be fetched has left nothing behind.
    let (first, second) = (current.network.plugin, wanted.network.plugin);
    if first != second && (first == Plugin::Builtin || record.overlay.is_some()) {
        return Err(Error::refused(
            format!("cluster {name} has {first}, and {second} cannot be installed over it"),
            format!("a cluster keeps its pod network; in its file, that is `network.plugin: {}`", first.name()),
        ));
    }
    for node in &current.nodes {
        match wanted.node(&node.name) {
            Some(same) if same.address.is_some_and(|address| address != record.placement(node).address) => {
                let message = format!(
                    "{} joined with the address {}, which cannot change",
                    node.name,
                    record.placement(node).address
                );
                return Err(Error::refused(message, "delete the node, and add it again"));
            }
            Some(same) if same.role == node.role => {}
            Some(_) => {
                return Err(Error::refused(
                    format!("{} is a {}, and a node's role cannot change", node.name, node.role),
                    "add a node of the other role instead",
                ));
            }
            None => {
                return Err(Error::refused(
                    format!("the file leaves out {}, and `apply` does not remove nodes", node.name),
                    format!("remove it with `kubewright delete -n {} {name}`, or list it again", node.name),
                ));
            }
        }
    }
    Ok(())
}

/// Refuses new mounts and ports that the engine would refuse, before a working container is removed
/// for their sake. Only an engine on a local socket has this machine's paths and ports.
pub fn check_host(record: Option<&Record>, wanted: &Cluster, endpoint: &str) -> Result<()> {
    if !endpoint.starts_with("unix://") {
        return Ok(());
    }
    let current = || record.into_iter().flat_map(|record| &record.spec.nodes);
    for mount in wanted.nodes.iter().flat_map(|node| &node.mounts) {
        if current().all(|node| !node.mounts.contains(mount))
            && mount.host_path.try_exists().is_ok_and(|exists| !exists)
        {
            let message = format!("{} does not exist, so it cannot be mounted", mount.host_path.display());
            return Err(Error::failed(message, "create it, or correct `hostPath`"));
        }
    }
    let api_ports = record.into_iter().flat_map(|record| record.nodes.values().filter_map(|placed| placed.api_port));
    let ours: Vec<u16> =
        current().flat_map(|node| &node.ports).map(|port| port.host_port.get()).chain(api_ports).collect();
    let published =
        wanted.nodes.iter().flat_map(|node| &node.ports).map(|port| (port.address, port.host_port, port.protocol));
    let api = wanted.network.api_port.map(|port| (Ipv4Addr::LOCALHOST.into(), port, Protocol::Tcp));
    for (address, port, protocol) in published.chain(api).filter(|(_, port, _)| !ours.contains(&port.get())) {
        let address = SocketAddr::new(address, port.get());
        let bound = match protocol {
            Protocol::Tcp => TcpListener::bind(address).map(drop),
            Protocol::Udp => UdpSocket::bind(address).map(drop),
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
