//! The plan that moves the nodes to another package set, one after another: an upgrade, or a change of runtime.

use std::path::Path;

use kw_cluster::ClusterState;
use kw_cluster::state::Goal;
use kw_engine::{Action, After, Plan};
use kw_features::addons;
use kw_features::backup::TakeBackup;
use kw_features::cni::{AwaitNetwork, FetchCni, InstallCni};
use kw_features::control_plane::{AwaitControlPlane, AwaitOthers, Inheritance, WriteControlPlane};
use kw_features::drain::Drain;
use kw_features::etcd::WriteEtcd;
use kw_features::firewall::SetUpFirewall;
use kw_features::kubeadm::ApiPhase;
use kw_features::kubeconfig::ExportKubeconfig;
use kw_features::kubelet::{AwaitNode, RegisterNode, StartKubelet};
use kw_features::node::Configure;
use kw_features::packages::{FetchVersion, InstallImages};
use kw_features::pki::{RenewAdmin, RenewCertificates};
use kw_features::system::{ApplyAddons, AwaitAddons};
use kw_features::upgrade::{
    AdoptPackages, BeginRollout, EndRollout, RetireRuntime, StagePackages, SwitchPackages, Tidy, Uncordon,
};
use kw_spec::{Node, Role};
use kw_state::backup::Encryption;

/// Each of `hops` is finished before the next begins. Before a change of version, etcd goes to `backup`.
pub fn plan(record: &ClusterState, hops: &[Goal], serial: Option<usize>, backup: &Path) -> Plan {
    let mut plan = Plan::default();
    // All are fetched first, so that a download that fails stops nothing halfway.
    let mut turn = hops.iter().fold(After::new(), |after, goal| plan.add(FetchVersion(*goal), None, &[&after]));
    let mut releases: Vec<_> = hops.iter().map(|goal| record.manifests(goal.version)).collect();
    releases.dedup();
    for manifests in releases.into_iter().filter(|manifests| !manifests.is_empty()) {
        turn = plan.add(FetchCni { manifests, adopt: false }, None, &[&turn]);
    }
    for fetch in addons::enabled(record).filter_map(|addon| addon.steps().fetch) {
        turn = plan.add(fetch, None, &[&turn]);
    }
    for (index, &goal) in hops.iter().enumerate() {
        turn = hop(&mut plan, Hop { record, goal, earlier: hops[..index].last().copied() }, serial, backup, &turn);
    }
    plan
}

#[derive(Clone, Copy)]
struct Hop<'a> {
    record: &'a ClusterState,
    goal: Goal,
    /// Where every node will be by then, in place of what the state says.
    earlier: Option<Goal>,
}

impl Hop<'_> {
    fn has_begun(self, node: &Node) -> bool {
        self.earlier.is_none() && self.record.placement(node).is_moving()
    }
}

fn hop(plan: &mut Plan, hop: Hop, serial: Option<usize>, backup: &Path, after: &After) -> After {
    let Hop { record, goal, earlier } = hop;
    let mut nodes: Vec<&Node> =
        record.spec.nodes.iter().filter(|node| earlier.is_some() || !record.has_arrived(node, goal)).collect();
    // One that was left halfway may be down, and must be back before another goes.
    nodes.sort_by_key(|node| !hop.has_begun(node));

    let chosen = plan.add(BeginRollout(goal), None, &[after]);
    let staged = plan.on_each(StagePackages, nodes.iter().copied(), &chosen);
    let is_fresh_upgrade = earlier.is_some() || goal.version != record.spec.kubernetes_version && !record.is_mixed();
    let saved = plan.add_if(
        is_fresh_upgrade,
        TakeBackup { to: backup.to_owned(), seal: Encryption::OwnKey },
        None,
        &[&chosen, &staged],
    );
    let moved = plan.in_turn(&nodes, serial, saved, |plan, node, turn| plan.chain(node_steps(hop, node), node, turn));

    let adopted = plan.add(AdoptPackages, None, &[&moved]);
    let mut updated = plan.add(ApplyAddons, None, &[&adopted]);
    updated.extend(plan.on_each(RegisterNode, record.spec.control_planes(), &adopted));
    for phase in ApiPhase::all(record) {
        updated.extend(plan.add(phase, None, &[&adopted]));
    }
    updated.extend(addons::enabled(record).flat_map(|addon| plan.add(addon.steps().install, None, &[&adopted])));
    if record.spec.network.plugin.is_third_party() {
        let fetched = plan.add(FetchCni { manifests: record.manifests(goal.version), adopt: true }, None, &[&adopted]);
        let given = plan.on_each(InstallImages, &record.spec.nodes, &fetched);
        updated.extend(plan.add(InstallCni, None, &[&given]));
    }
    let mut working = plan.add(AwaitAddons, None, &[&updated]);
    // Nodes take up the NetworkPolicy plugin once there is an agent to answer it.
    if record.payload.as_ref().is_some_and(|payload| !payload.has_policy_plugin) {
        working = plan.on_each(Configure, &record.spec.nodes, &working);
    }
    let mut last = plan.on_each(Tidy, &record.spec.nodes, &working);
    let renewed = plan.add(RenewAdmin, None, &[&working]);
    last.extend(plan.add(ExportKubeconfig, None, &[&renewed]));
    plan.add(EndRollout, None, &[&last])
}

/// The API server comes before the kubelet, which may never be the newer of the two.
fn node_steps(hop: Hop, node: &Node) -> impl Iterator<Item = Action> {
    let (record, is_control_plane, begun) = (hop.record, node.role == Role::ControlPlane, hop.has_begun(node));
    let runtime =
        hop.earlier.map(|earlier| earlier.runtime).or(record.payload_of(node).ok().map(|payload| payload.runtime()));
    let other_runtime = runtime != Some(hop.goal.runtime);
    [
        (is_control_plane && !begun && record.spec.control_planes().count() > 1, AwaitOthers.into()),
        (!begun && record.spec.nodes.len() > 1, Drain::ForAWhile.into()),
        (other_runtime, RetireRuntime.into()),
        (true, SwitchPackages.into()),
        (node.host.is_some(), SetUpFirewall.into()),
        (true, Configure.into()),
        (true, InstallImages.into()),
        (is_control_plane, RenewCertificates.into()),
        (is_control_plane, WriteEtcd(Inheritance::default()).into()),
        (is_control_plane, WriteControlPlane(Inheritance::default()).into()),
        (true, StartKubelet.into()),
        (is_control_plane, AwaitControlPlane.into()),
        (true, AwaitNode.into()),
        (record.spec.network.is_complete(), AwaitNetwork::default().into()),
        (true, Uncordon.into()),
    ]
    .into_iter()
    .filter_map(|(needed, action)| needed.then_some(action))
}
