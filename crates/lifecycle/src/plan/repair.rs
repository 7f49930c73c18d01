//! Short plans that come before others: what must be put right before those can run, or run safely.

use kw_spec::Node;

use super::{Action, After, Plan};
use crate::ClusterState;
use crate::observe::Observed;
use crate::render::etcd;

pub fn repair_files(record: &ClusterState, observed: &Observed) -> Plan {
    let mut plan = Plan::default();
    for node in record.spec.nodes.iter().filter(|node| observed.damaged.contains(&node.name)) {
        plan.add(Action::RepairFiles, Some(node), &[]);
    }
    plan
}

pub fn restore_admin_access() -> Plan {
    let mut plan = Plan::default();
    plan.add(Action::RestoreAdminAccess, None, &[]);
    plan
}

/// For running nodes that are about to restart. With `in_turn`, each control plane is back before the next stops.
pub fn move_etcd_data(record: &ClusterState, observed: &Observed, nodes: &[&Node], in_turn: bool) -> Plan {
    let (mut plan, mut turn) = (Plan::default(), After::new());
    for node in nodes.iter().filter(|node| etcd_must_move(record, observed, node)) {
        let moved = plan.add(Action::MoveEtcdData, Some(node), &[&turn]);
        if in_turn {
            turn = plan.add(Action::AwaitControlPlane, Some(node), &[&moved]);
        }
    }
    plan
}

pub(super) fn etcd_must_move(record: &ClusterState, observed: &Observed, node: &Node) -> bool {
    observed.nodes.contains_key(&node.name) && etcd::at_risk(record, node, observed.facts(node)).is_some()
}
