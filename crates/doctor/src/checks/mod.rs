//! Every check. A finding can be the symptom only of one that was made before it, so causes come first.

mod api;
mod certificates;
mod claims;
mod clock;
mod conditions;
mod crashes;
pub mod dns;
mod drift;
pub mod durability;
mod engine;
mod etcd;
mod exports;
mod fs_group;
pub mod images;
pub mod ingress;
mod manifests;
mod mounts;
mod nfs;
mod nodes;
mod nomad;
pub mod paths;
mod pod_network;
mod pods;
mod ports;
mod provisioning;
mod removed_apis;
mod room;
mod scheduling;
mod services;
mod static_pods;
#[cfg(test)]
mod tests;

use crate::{Case, Report};

pub struct Check {
    /// Of the findings that it makes. They are a public interface, and `docs/doctor.md` lists them.
    pub ids: &'static [&'static str],
    pub run: fn(&Case, &mut Report),
}

pub const ALL: &[Check] = &[
    engine::CHECK,
    room::CHECK,
    clock::CHECK,
    certificates::CHECK,
    nodes::CHECK,
    static_pods::CHECK,
    ports::CHECK,
    etcd::CHECK,
    api::CHECK,
    conditions::CHECK,
    drift::CHECK,
    pod_network::CHECK,
    claims::CHECK,
    provisioning::CHECK,
    scheduling::CHECK,
    paths::CHECK,
    mounts::CHECK,
    images::CHECK,
    fs_group::CHECK,
    crashes::CHECK,
    pods::CHECK,
    dns::CHECK,
    services::CHECK,
    ingress::CHECK,
    durability::CHECK,
    removed_apis::CHECK,
    manifests::CHECK,
    exports::CHECK,
    nfs::CHECK,
    nomad::CHECK,
];

fn mentions(text: &str, any_of: &[&str]) -> bool {
    let text = text.to_lowercase();
    any_of.iter().any(|words| text.contains(words))
}
