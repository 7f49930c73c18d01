//! The plan that moves the nodes to another payload, one after another: an upgrade, or a change of runtime.

use std::path::Path;

use kw_spec::{Node, Plugin, Role};

use super::{Action, After, Drain, Plan};
use crate::record::Goal;
use crate::render::kubeadm::ApiPhase;
use crate::{Record, Result};

/// Each of `hops` is finished before the next begins. Before a change of version, etcd goes to `backup`.
pub fn roll_out(record: &Record, hops: &[Goal], serial: Option<usize>, backup: &Path) -> Result<Plan> {
    let mut plan = Plan::default();
    // All are fetched first, so that a download that fails stops nothing halfway.
    let mut turn =
        hops.iter().fold(After::new(), |after, goal| plan.add(Action::FetchVersion(goal.version), None, &[&after]));
    let mut record = record.clone();
    for &goal in hops {
        turn = hop(&mut plan, &record, goal, serial, backup, &turn);
        let payload = kw_packages::Payload { kubernetes: goal.version, ..record.payload()?.clone() };
        record.target = Some(crate::record::Target { goal, payload });
        record.adopt_target();
        record.target = None;
    }
    Ok(plan)
}

fn hop(plan: &mut Plan, record: &Record, goal: Goal, serial: Option<usize>, backup: &Path, after: &After) -> After {
    let mut nodes: Vec<&Node> = record.spec.nodes.iter().filter(|node| !record.has_arrived(node, goal)).collect();
    // One that was left halfway may be down, and must be back before another goes.
    nodes.sort_by_key(|node| !record.placement(node).moving);

    let chosen = plan.add(Action::ChoosePayload(goal), None, &[after]);
    let staged: After = nodes.iter().flat_map(|node| plan.add(Action::StagePayload, Some(node), &[&chosen])).collect();
    let is_fresh_upgrade = goal.version != record.spec.kubernetes_version && !record.is_mixed();
    let saved = plan.add_if(is_fresh_upgrade, Action::Backup(backup.to_owned()), None, &[&chosen, &staged]);
    let moved =
        plan.in_turn(&nodes, serial, saved, |plan, node, turn| plan.chain(node_steps(record, node, goal), node, turn));

    let adopted = plan.add(Action::AdoptPayload, None, &[&moved]);
    let mut updated = plan.add(Action::ApplyAddons, None, &[&adopted]);
    for node in record.spec.control_planes() {
        updated.extend(plan.add(Action::RegisterNode, Some(node), &[&adopted]));
    }
    for phase in ApiPhase::ALL {
        updated.extend(plan.add(Action::Kubeadm(phase), None, &[&adopted]));
    }
    let working = plan.add(Action::AwaitAddons, None, &[&updated]);
    let mut last: After =
        record.spec.nodes.iter().flat_map(|node| plan.add(Action::Tidy, Some(node), &[&working])).collect();
    let renewed = plan.add(Action::RenewAdmin, None, &[&working]);
    last.extend(plan.add(Action::ExportKubeconfig, None, &[&renewed]));
    plan.add(Action::Conclude, None, &[&last])
}

/// The API server comes before the kubelet, which may never be the newer of the two.
fn node_steps(record: &Record, node: &Node, goal: Goal) -> impl Iterator<Item = Action> {
    let (is_control_plane, begun) = (node.role == Role::ControlPlane, record.placement(node).moving);
    let other_runtime = record.payload_of(node).is_ok_and(|payload| payload.runtime() != goal.runtime);
    [
        (is_control_plane && !begun && record.spec.control_planes().count() > 1, Action::AwaitOthers),
        (!begun && record.spec.nodes.len() > 1, Action::Drain(Drain::ForAWhile)),
        (other_runtime, Action::RetireRuntime),
        (true, Action::SwitchPayload),
        (node.host.is_some(), Action::Firewall),
        (true, Action::Configure),
        (true, Action::InstallImages),
        (is_control_plane, Action::RenewCertificates),
        (is_control_plane, Action::WriteEtcd),
        (is_control_plane, Action::WriteControlPlane),
        (true, Action::StartKubelet),
        (is_control_plane, Action::AwaitControlPlane),
        (true, Action::AwaitNode),
        (record.spec.network.plugin == Plugin::Builtin, Action::AwaitNetwork),
        (true, Action::Uncordon),
    ]
    .into_iter()
    .filter_map(|(needed, action)| needed.then_some(action))
}
