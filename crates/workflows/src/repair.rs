//! Short plans that come before others: what must be put right before those can run, or run safely.

use crate::observe::Observed;
use crate::prelude::*;

pub fn repair_files(state: &ClusterState, observed: &Observed) -> Plan {
    let mut plan = Plan::default();
    for node in state.spec.nodes.iter().filter(|node| observed.damaged.contains(&node.name)) {
        plan.add(node::RepairFiles, Some(node), &[]);
    }
    plan
}

/// For running nodes that are about to restart. With `in_turn`, each control plane is back before the next stops.
pub fn move_etcd_data(state: &ClusterState, observed: &Observed, nodes: &[&Node], in_turn: bool) -> Plan {
    let (mut plan, mut turn) = (Plan::default(), After::new());
    for node in nodes.iter().filter(|node| etcd_must_move(state, observed, node)) {
        let moved = plan.add(etcd::MoveEtcdData, Some(node), &[&turn]);
        if in_turn {
            turn = plan.add(control_plane::AwaitControlPlane, Some(node), &[&moved]);
        }
    }
    plan
}

pub fn etcd_must_move(state: &ClusterState, observed: &Observed, node: &Node) -> bool {
    observed.nodes.contains_key(&node.name) && etcd::at_risk(state, node, observed.facts(node)).is_some()
}
