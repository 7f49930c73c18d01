//! Short plans that come before others: what must be put right before those can run, or run safely.

use kw_cluster::ClusterState;
use kw_engine::{After, Plan};
use kw_features::control_plane::AwaitControlPlane;
use kw_features::etcd;
use kw_features::etcd::MoveEtcdData;
use kw_features::node::RepairFiles;
use kw_spec::Node;

use crate::observe::Observed;

pub fn repair_files(record: &ClusterState, observed: &Observed) -> Plan {
    let mut plan = Plan::default();
    for node in record.spec.nodes.iter().filter(|node| observed.damaged.contains(&node.name)) {
        plan.add(RepairFiles, Some(node), &[]);
    }
    plan
}

/// For running nodes that are about to restart. With `in_turn`, each control plane is back before the next stops.
pub fn move_etcd_data(record: &ClusterState, observed: &Observed, nodes: &[&Node], in_turn: bool) -> Plan {
    let (mut plan, mut turn) = (Plan::default(), After::new());
    for node in nodes.iter().filter(|node| etcd_must_move(record, observed, node)) {
        let moved = plan.add(MoveEtcdData, Some(node), &[&turn]);
        if in_turn {
            turn = plan.add(AwaitControlPlane, Some(node), &[&moved]);
        }
    }
    plan
}

pub fn etcd_must_move(record: &ClusterState, observed: &Observed, node: &Node) -> bool {
    observed.nodes.contains_key(&node.name) && etcd::at_risk(record, node, observed.facts(node)).is_some()
}
