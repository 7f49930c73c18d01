//! The choices that must never be made twice. Each is made once, from what is free, and recorded.

mod changes;
mod engine;
mod exports;
mod losses;
mod registries;
mod support;
mod trust;
mod upgrades;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kw_host::{Owner, Survey};
use kw_packages::{Architecture, Digest};
use kw_spec::{Cluster, Role};

use crate::record::{Local, Placement, Registries};
use crate::render::machines;
use crate::{ClusterState, Error, Result, Stage};

pub use changes::{
    carry_over, check_change, check_etcd_flags, check_etcd_stays, check_fixed, keep_names, with_left_out,
};
pub use engine::{check_host, host_folders};
pub use exports::{claim_classes, own_name as export_host, place as place_exports};
pub use losses::account_for_losses;
pub use registries::{access, check_logins, place_registry, read_authorities, read_authority};
pub use support::{check_support, choose_runtime, even_count, notices};
pub use trust::{read_proxy, read_trusted};
pub use upgrades::{hops, next_payload, path, waypoints};

/// Where clusters' networks go, in order of preference. The first two are outside the ranges from
/// which Docker makes its own networks, so a cluster's subnet is still free after a prune.
const POOLS: [&str; 4] = ["10.213.0.0/16", "172.16.0.0/16", "192.168.128.0/17", "172.30.0.0/16"];
/// Below the ports that systems give to outgoing connections, one of which could be in the way later.
const API_PORTS: std::ops::Range<u16> = 20_000..30_000;
const FIRST_NODE: usize = 10;
/// A container's ports are fixed when it is made, so these are published ahead of need.
const BALANCER_PORTS: usize = 10;

/// What others have taken: on the engine, on this machine, and in other clusters' records.
pub struct Taken<'a> {
    pub survey: Survey,
    pub subnets: Vec<Ipv4Net>,
    pub ports: BTreeSet<u16>,
    pub port_is_free: &'a dyn Fn(u16) -> bool,
}

fn overlap(one: &Ipv4Net, other: &Ipv4Net) -> bool {
    one.contains(other) || other.contains(one)
}

/// Where an owner's search starts, so that two users of one engine seldom race for one choice.
fn spread(owner: &Owner) -> usize {
    usize::from_str_radix(&Digest::of_value(owner).short()[..6], 16).expect("a digest is hexadecimal")
}

pub fn new_record(spec: Cluster, owner: Owner, endpoint: &str, taken: &Taken) -> Result<ClusterState> {
    let architecture = Architecture::of_machine(&taken.survey.architecture)?;
    let subnet = choose_subnet(&spec, &owner, taken)?;
    let founders = spec.control_planes().map(|node| node.name.clone()).collect();
    let local = Local { is_apart: taken.survey.is_apart, founders, ..Local::new(endpoint, owner, subnet) };
    let mut record = ClusterState::new(spec, architecture, Some(local));
    place_nodes(&mut record, taken)?;
    Ok(record)
}

impl ClusterState {
    pub(crate) fn new(spec: Cluster, architecture: Architecture, local: Option<Local>) -> Self {
        let founder = spec.control_planes().next().expect("a checked cluster has a control plane").name.clone();
        Self {
            founder,
            registries: Registries { site: spec.image_registry.clone(), ..Registries::default() },
            nfs: Default::default(),
            overlay: None,
            ingress: None,
            ingress_filter: None,
            spec,
            sealed_settings: None,
            stage: Stage::Creating,
            unverified: false,
            created: time::OffsetDateTime::now_utc().truncate_to_second(),
            architecture,
            nodes: BTreeMap::new(),
            payload: None,
            target: None,
            audit_policy: None,
            proven: None,
            former_names: BTreeSet::new(),
            revision: Default::default(),
            restored_revision: None,
            undo_is_saved: false,
            local,
            id: crate::pki::random_word(),
            host_keys: BTreeMap::new(),
            leaving: Vec::new(),
            removed: Vec::new(),
            lima: Default::default(),
            kubeconfigs: BTreeSet::new(),
            exported_server: None,
        }
    }
}

fn choose_subnet(spec: &Cluster, owner: &Owner, taken: &Taken) -> Result<Ipv4Net> {
    let own = [spec.network.pod_subnet, spec.network.service_subnet];
    let is_free = |subnet: &Ipv4Net| {
        !taken.survey.subnets.iter().chain(&taken.subnets).chain(&own).any(|other| overlap(subnet, other))
    };
    let candidates = POOLS.iter().flat_map(|pool| {
        let mut subnets: Vec<Ipv4Net> =
            pool.parse::<Ipv4Net>().into_iter().flat_map(|pool| pool.subnets(24)).flatten().collect();
        let start = spread(owner) % subnets.len();
        subnets.rotate_left(start);
        subnets
    });
    candidates.into_iter().find(is_free).ok_or_else(|| {
        Error::failed(
            format!("every subnet in {} overlaps a network of the engine or a route of this machine", POOLS.join(", ")),
            "remove unused networks with `docker network prune`, or disconnect a VPN that claims those ranges",
        )
    })
}

/// Gives each node that has none an address, a pod range and, for a control plane, a port.
pub fn place_nodes(record: &mut ClusterState, taken: &Taken) -> Result<()> {
    check_names(record, &taken.survey)?;
    let local = record.local().clone();
    let ClusterState { spec, nodes, .. } = record;
    let used_addresses: HashSet<Ipv4Addr> = nodes.values().map(|placed| placed.address).collect();
    let used_ranges: HashSet<Ipv4Net> = nodes.values().map(|placed| placed.pod_range).collect();
    let mut addresses = local.subnet.hosts().skip(FIRST_NODE - 1).filter(|address| !used_addresses.contains(address));
    let mut ranges = spec.pod_capacity().ranges().filter(|range| !used_ranges.contains(range));

    let asked =
        spec.nodes.iter().flat_map(|node| &node.ports).filter_map(|port| port.host_port).chain(spec.network.api_port);
    let own_ports: HashSet<u16> = nodes
        .values()
        .filter_map(|placed| placed.api_port)
        .chain(asked.map(u16::from))
        .chain(local.balancer_ports.clone())
        .collect();
    let search = API_PORTS.cycle().skip(spread(&local.owner) % API_PORTS.len()).take(API_PORTS.len());
    let mut ports =
        search.filter(|port| !own_ports.contains(port) && !taken.ports.contains(port) && (taken.port_is_free)(*port));

    for node in &spec.nodes {
        if !nodes.contains_key(&node.name) {
            let (address, pod_range) = addresses.next().zip(ranges.next()).expect("a checked cluster fits its subnets");
            let no_port = || Error::failed("no loopback port is free for the API", "set `network.apiPort`");
            let api_port = (node.role == Role::ControlPlane).then(|| ports.next().ok_or_else(no_port)).transpose()?;
            nodes.insert(node.name.clone(), Placement { api_port, ..Placement::new(address, pod_range) });
        }
    }
    if let Some((port, first)) = spec.network.api_port.zip(spec.control_planes().next())
        && nodes.values().all(|placed| placed.api_port != Some(port.get()))
    {
        nodes.get_mut(&first.name).expect("every node was just placed").api_port = Some(port.get());
    }
    if local.is_apart && spec.network.load_balancers && local.balancer_ports.is_empty() {
        record.local = Some(Local { balancer_ports: ports.take(BALANCER_PORTS).collect(), ..local });
    }
    Ok(())
}

fn check_names(record: &ClusterState, survey: &Survey) -> Result<()> {
    let (spec, cluster) = (&record.spec, &record.spec.name);
    let of_nodes = spec.nodes.iter().flat_map(|node| {
        [
            ("container", machines::container_name(cluster, &node.name)),
            ("volume", machines::volume_name(cluster, &node.name)),
        ]
    });
    let shared = machines::shared_volume_name(spec).map(|name| ("volume", name));
    match of_nodes
        .chain([("network", machines::network_name(cluster))])
        .chain(shared)
        .find(|name| survey.names.contains(name))
    {
        Some((kind, name)) => Err(kw_host::Error::NameTaken { kind, name }.into()),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn a_new_subnet_overlaps_nothing(others in prop::collection::vec((prop::sample::select(&POOLS[..3]), any::<u8>(), 8..26u8), 0..12)) {
            let subnet = |(pool, third, prefix): &(&str, u8, u8)| {
                let [first, second, ..] = pool.parse::<Ipv4Net>().unwrap().addr().octets();
                Ipv4Net::new(Ipv4Addr::new(first, second, *third, 0), *prefix).unwrap().trunc()
            };
            let taken = Taken { subnets: others.iter().map(subnet).collect(), ..testing::nothing_taken() };
            let record = testing::record(1, 0);
            match choose_subnet(&record.spec, &record.local().owner, &taken) {
                Ok(chosen) => prop_assert!(taken.subnets.iter().all(|other| !overlap(other, &chosen))),
                Err(_) => prop_assert!(taken.subnets.iter().any(|other| other.prefix_len() <= 12)),
            }
        }

        #[test]
        fn growth_moves_no_node_and_shares_nothing(control_planes in 1..4usize, before in 0..10usize, added in 1..80usize) {
            let mut record = testing::record(control_planes, before);
            let placed = record.nodes.clone();
            record.spec = testing::spec(control_planes + 1, before + added);
            place_nodes(&mut record, &Taken { port_is_free: &|port| port % 2 == 0, ..testing::nothing_taken() }).unwrap();

            prop_assert!(placed.iter().all(|(name, placement)| record.nodes[name] == *placement));
            let distinct = |key: fn(&Placement) -> String| record.nodes.values().map(key).collect::<HashSet<_>>().len();
            prop_assert_eq!(distinct(|placed| placed.address.to_string()), record.spec.nodes.len());
            prop_assert_eq!(distinct(|placed| placed.pod_range.to_string()), record.spec.nodes.len());
            prop_assert_eq!(distinct(|placed| format!("{:?}", placed.api_port)), control_planes + 2);
            prop_assert!(record.nodes.values().all(|placed| placed.address.octets()[3] < 128));
        }
    }
}
