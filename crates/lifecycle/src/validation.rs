//! What a creation would refuse in a cluster's file itself. No engine, host or server is asked.

use std::net::Ipv4Addr;

use kw_host::Owner;
use kw_packages::Architecture;
use kw_spec::Cluster;

use crate::pki::Secrets;
use crate::record::{Local, Placement, masks};
use crate::{ClusterState, Error, Result, render, resolve};

/// Returns what to tell the user. The file of a cluster that `exists` may leave out the passwords that are kept.
pub fn validate(spec: &Cluster, exists: bool) -> Result<Vec<String>> {
    resolve::check_support(spec)?;
    let record = stand_in(spec);
    if !exists {
        let mut secrets = Secrets::generate(false)?;
        secrets.take_passwords(&mut spec.clone());
        resolve::check_logins(&record, &secrets)?;
        resolve::check_etcd_flags(&record, &[])?;
        masks::unmask(&mut spec.clone(), None, &secrets)?;
    }
    if spec.addons.registry.is_some() && spec.network.dns_address().is_ipv6() {
        return Err(Error::usage("`addons.registry` needs IPv4 as the cluster's first family", "use `ipFamily: dual`"));
    }
    for export in spec.storage.exports.iter().filter(|_| spec.is_local()) {
        record.find_node(export.host.as_str())?;
    }
    render::patches::review(&record)
}

/// With addresses from the range for benchmarks, which has room for any cluster.
fn stand_in(spec: &Cluster) -> ClusterState {
    let subnet: ipnet::Ipv4Net = "198.18.0.0/15".parse().expect("it is a subnet");
    let owner = Owner { cluster: spec.name.to_string(), keeper: String::new() };
    let local = spec.is_local().then(|| Local::new("", owner, subnet));
    let mut record = ClusterState::new(spec.clone(), Architecture::Amd64, local);
    let places = subnet.hosts().zip(spec.pod_capacity().ranges());
    let placed = |(address, range): (Ipv4Addr, _)| Placement::new(address, range);
    record.nodes = spec.nodes.iter().map(|node| node.name.clone()).zip(places.map(placed)).collect();
    record
}
