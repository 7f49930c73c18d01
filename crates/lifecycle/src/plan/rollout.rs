//! The plan that moves the nodes to another payload, one after another: an upgrade, or a change of runtime.

use std::path::Path;

use kw_spec::{Node, Role};

use super::{Action, After, Drain, Plan};
use crate::ClusterState;
use crate::record::Goal;
use crate::render::kubeadm::ApiPhase;

/// Each of `hops` is finished before the next begins. Before a change of version, etcd goes to `backup`.
pub fn roll_out(record: &ClusterState, hops: &[Goal], serial: Option<usize>, backup: &Path) -> Plan {
    let mut plan = Plan::default();
    // All are fetched first, so that a download that fails stops nothing halfway.
    let mut turn = hops.iter().fold(After::new(), |after, goal| plan.add(Action::FetchVersion(*goal), None, &[&after]));
    let mut releases: Vec<_> = hops.iter().map(|goal| record.manifests(goal.version)).collect();
    releases.dedup();
    for manifests in releases.into_iter().filter(|manifests| !manifests.is_empty()) {
        turn = plan.add(Action::FetchOverlay { manifests, adopt: false }, None, &[&turn]);
    }
    turn = plan.add_if(record.ingress.is_some(), Action::FetchIngress, None, &[&turn]);
    for (index, &goal) in hops.iter().enumerate() {
        turn = hop(&mut plan, Hop { record, goal, earlier: hops[..index].last().copied() }, serial, backup, &turn);
    }
    plan
}

/// Between growing a cluster and moving it, so that a move that fails does not leave new nodes unrecorded.
pub fn record_members() -> Plan {
    let mut plan = Plan::default();
    plan.add(Action::RecordMembers, None, &[]);
    plan
}

#[derive(Clone, Copy)]
struct Hop<'a> {
    record: &'a ClusterState,
    goal: Goal,
    /// Where every node will be by then, in place of what the record says.
    earlier: Option<Goal>,
}

impl Hop<'_> {
    fn has_begun(self, node: &Node) -> bool {
        self.earlier.is_none() && self.record.placement(node).moving
    }
}

fn hop(plan: &mut Plan, hop: Hop, serial: Option<usize>, backup: &Path, after: &After) -> After {
    let Hop { record, goal, earlier } = hop;
    let mut nodes: Vec<&Node> =
        record.spec.nodes.iter().filter(|node| earlier.is_some() || !record.has_arrived(node, goal)).collect();
    // One that was left halfway may be down, and must be back before another goes.
    nodes.sort_by_key(|node| !hop.has_begun(node));

    let chosen = plan.add(Action::ChoosePayload(goal), None, &[after]);
    let staged: After = nodes.iter().flat_map(|node| plan.add(Action::StagePayload, Some(node), &[&chosen])).collect();
    let is_fresh_upgrade = earlier.is_some() || goal.version != record.spec.kubernetes_version && !record.is_mixed();
    let saved = plan.add_if(is_fresh_upgrade, Action::Backup(backup.to_owned()), None, &[&chosen, &staged]);
    let moved = plan.in_turn(&nodes, serial, saved, |plan, node, turn| plan.chain(node_steps(hop, node), node, turn));

    let adopted = plan.add(Action::AdoptPayload, None, &[&moved]);
    let mut updated = plan.add(Action::ApplyAddons, None, &[&adopted]);
    for node in record.spec.control_planes() {
        updated.extend(plan.add(Action::RegisterNode, Some(node), &[&adopted]));
    }
    for phase in ApiPhase::all(record) {
        updated.extend(plan.add(Action::Kubeadm(phase), None, &[&adopted]));
    }
    updated.extend(plan.add_if(record.registries.own.is_some(), Action::InstallRegistry, None, &[&adopted]));
    updated.extend(plan.add_if(record.ingress.is_some(), Action::InstallIngress, None, &[&adopted]));
    if record.spec.network.plugin.is_third_party() {
        let fetched = plan.add(
            Action::FetchOverlay { manifests: record.manifests(goal.version), adopt: true },
            None,
            &[&adopted],
        );
        let given: After = record
            .spec
            .nodes
            .iter()
            .flat_map(|node| plan.add(Action::InstallImages, Some(node), &[&fetched]))
            .collect();
        updated.extend(plan.add(Action::InstallOverlay, None, &[&given]));
    }
    let mut working = plan.add(Action::AwaitAddons, None, &[&updated]);
    // Nodes take up the NetworkPolicy plugin once there is an agent to answer it.
    if record.payload.as_ref().is_some_and(|payload| !payload.has_policy_plugin) {
        working =
            record.spec.nodes.iter().flat_map(|node| plan.add(Action::Configure, Some(node), &[&working])).collect();
    }
    let mut last: After =
        record.spec.nodes.iter().flat_map(|node| plan.add(Action::Tidy, Some(node), &[&working])).collect();
    let renewed = plan.add(Action::RenewAdmin, None, &[&working]);
    last.extend(plan.add(Action::ExportKubeconfig, None, &[&renewed]));
    plan.add(Action::Conclude, None, &[&last])
}

/// The API server comes before the kubelet, which may never be the newer of the two.
fn node_steps(hop: Hop, node: &Node) -> impl Iterator<Item = Action> {
    let (record, is_control_plane, begun) = (hop.record, node.role == Role::ControlPlane, hop.has_begun(node));
    let runtime =
        hop.earlier.map(|earlier| earlier.runtime).or(record.payload_of(node).ok().map(|payload| payload.runtime()));
    let other_runtime = runtime != Some(hop.goal.runtime);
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
        (record.spec.network.is_complete(), Action::AwaitNetwork),
        (true, Action::Uncordon),
    ]
    .into_iter()
    .filter_map(|(needed, action)| needed.then_some(action))
}
