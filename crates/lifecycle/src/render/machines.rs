//! A local cluster's containers, network and volumes.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use kw_host::{Inventory, MachineSpec, MountSource, MountSpec, NetworkSpec, PortSpec};
use kw_spec::{Cluster, ClusterName, Node, NodeName, Protocol};

use crate::Record;

/// Where nodes have the engine volume that stands in for a shared folder.
const SHARED_VOLUME_PATH: &str = "/var/lib/kubewright/shared";

/// The node's name, prefixed with the cluster's unless it already is.
pub fn container_name(cluster: &ClusterName, node: &NodeName) -> String {
    let prefix = format!("{}-", cluster.dns_label());
    if node.as_str().starts_with(&prefix) { node.to_string() } else { format!("{cluster}_{node}") }
}

pub fn is_running(inventory: &Inventory, record: &Record, node: &Node) -> bool {
    inventory.machines.get(&container_name(&record.spec.name, &node.name)).is_some_and(|machine| machine.running)
}

pub fn network_name(cluster: &ClusterName) -> String {
    format!("kubewright-{cluster}")
}

/// Holds the node's `/var`, and with it all that must outlast the container.
pub fn volume_name(cluster: &ClusterName, node: &NodeName) -> String {
    format!("kubewright-{}", container_name(cluster, node))
}

/// The volume behind the `shared` class, for a cluster that shares no folder.
pub fn shared_volume_name(spec: &Cluster) -> Option<String> {
    spec.storage.share.is_none().then(|| format!("kubewright-{}.shared", spec.name))
}

/// The folder behind the `shared` class, as nodes see it.
pub fn shared_path(spec: &Cluster) -> std::path::PathBuf {
    spec.storage.share.clone().unwrap_or_else(|| SHARED_VOLUME_PATH.into())
}

pub fn network(record: &Record) -> NetworkSpec {
    NetworkSpec { name: network_name(&record.spec.name), subnet: record.local().subnet }
}

pub fn machine(record: &Record, node: &Node, image: &str) -> MachineSpec {
    let cluster = &record.spec.name;
    let placement = record.placement(node);
    let shared = shared_path(&record.spec);
    let shared_source =
        shared_volume_name(&record.spec).map_or_else(|| MountSource::HostPath(shared.clone()), MountSource::Volume);
    let mut mounts = vec![
        MountSpec {
            source: MountSource::Volume(volume_name(cluster, &node.name)),
            target: "/var".into(),
            read_only: false,
        },
        MountSpec { source: shared_source, target: shared, read_only: false },
    ];
    mounts.extend(node.mounts.iter().map(|mount| MountSpec {
        source: MountSource::HostPath(mount.host_path.clone()),
        target: mount.node_path.clone(),
        read_only: mount.read_only,
    }));
    let api = placement.api_port.map(|port| PortSpec {
        listen: (Ipv4Addr::LOCALHOST, port).into(),
        target: record.spec.api_server_port(),
        udp: false,
    });
    let ports = node.ports.iter().map(|port| PortSpec {
        listen: SocketAddr::new(port.address, port.host_port.get()),
        target: port.node_port.get(),
        udp: port.protocol == Protocol::Udp,
    });
    let registry = record.registries.own.as_ref().filter(|_| record.registry_node() == node);
    let registry =
        registry.map(|own| PortSpec { listen: (Ipv4Addr::LOCALHOST, own.port).into(), target: own.port, udp: false });
    MachineSpec {
        name: container_name(cluster, &node.name),
        hostname: node.name.to_string(),
        image: image.to_owned(),
        network: network_name(cluster),
        address: placement.address,
        mounts,
        ports: api.into_iter().chain(registry).chain(ports).collect(),
        environment: BTreeMap::new(),
    }
}
