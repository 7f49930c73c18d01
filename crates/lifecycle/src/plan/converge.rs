//! The plan that takes a cluster from however it stands to what its record says.
//!
//! Creating, resuming, starting, growing and applying are all this one plan. Nothing is known of a
//! node that is not running, so it gets every step, and each step looks before it acts.

use std::collections::HashSet;

use kw_spec::{Node, Role};

use super::repair::etcd_must_move;
use super::{Action, After, Plan, machines, nfs, restore};
use crate::observe::{ApiView, Facts, Observed, node_settled};
use crate::render::kubeadm::ApiPhase;
use crate::render::node::NodeView;
use crate::render::{Change, Component, firewall, ingress, overlay, registration, registry};
use crate::{ClusterState, Stage};

/// Which nodes a command is about. The others only learn who the cluster's members are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    /// Those that have not joined yet.
    Newcomers,
    ControlPlanes,
    /// None of them.
    Bystanders,
}

impl Scope {
    pub fn passes_by(self, record: &ClusterState, node: &Node) -> bool {
        match self {
            Self::All => false,
            Self::Newcomers => record.placement(node).joined,
            Self::ControlPlanes => node.role != Role::ControlPlane || !record.placement(node).joined,
            Self::Bystanders => true,
        }
    }
}

/// One node's way through the plan.
struct Track<'a> {
    node: &'a Node,
    /// `None` when its machine is yet to be made or started.
    view: Option<NodeView<'a>>,
    bystander: bool,
    /// Its services run and its images are there.
    prepared: After,
    /// Its services run, so kubeadm has its documents.
    configured: After,
    /// The last of its steps so far.
    latest: After,
}

impl<'a> Track<'a> {
    fn lacks(&self, component: fn(&NodeView<'a>) -> Component) -> bool {
        any_changed(self.view, |view| vec![component(view)])
    }

    fn start_kubelet(&mut self, plan: &mut Plan, after: &[&After]) {
        self.latest =
            plan.add_if(!self.bystander && self.lacks(NodeView::kubelet), Action::StartKubelet, Some(self.node), after);
    }
}

pub fn converge(record: &ClusterState, observed: &Observed, scope: Scope) -> Plan {
    let mut plan = Plan::default();
    let restoring = record.stage == Stage::Restoring;
    let api_view = observed.api.as_ref().ok().filter(|_| !restoring);
    let machines = machines::make_room(&mut plan, record, observed, scope);
    let fetched = fetch_extras(&mut plan, record, observed, scope);
    // No host is claimed or changed until the store is known to have all that they are to be given.
    let supplied = if record.local.is_none() { [&machines.packages[..], &fetched].concat() } else { After::new() };
    // It names every node, so to render it for each would take a time that grows with their square.
    let members_change = &firewall::members(record).change_of_any();
    let bring_up = |plan: &mut Plan, members: bool, after: &After| {
        let nodes = record.spec.nodes.iter().filter(|node| record.is_etcd_member(node) == members);
        let track = |node| match scope.passes_by(record, node) || restoring && observed.is_down(node) {
            true => stand_by(plan, record, observed, node, members_change),
            false => {
                let booted = machines.boot(plan, record, observed, node, after);
                Some(prepare(plan, record, observed, node, booted, [&machines.packages, &fetched], members_change))
            }
        };
        nodes.filter_map(track).collect::<Vec<Track>>()
    };

    // The control planes that are etcd's members come up first, and bring the API.
    let mut members = bring_up(&mut plan, true, &After::new());
    if restoring {
        restore_etcd(&mut plan, record, observed, &mut members);
    }
    let mut turn = After::new();
    for track in &mut members {
        let moves =
            !restoring && track.view.is_some() && !track.bystander && etcd_must_move(record, observed, track.node);
        turn = control_plane(&mut plan, track, &turn, api_view.is_some(), moves);
    }
    let started: After = members.iter().flat_map(|track| track.latest.clone()).collect();
    // New containers share the control plane's cores, which are half idle while the API starts.
    let mut others = bring_up(&mut plan, false, &started);
    let api_was_away = api_view.is_none() || members.iter().any(|track| track.view.is_none());
    let mut api = plan.add_if(api_was_away, Action::AwaitApi, None, &[&started]);
    // What the API said before it went away may no longer hold.
    let api_view = api_view.filter(|_| !api_was_away);
    if api_was_away && record.spec.api.proxy_template.is_some() {
        // A user's template may be slow to try a server again that it has seen down.
        let tracks = members.iter().chain(&others);
        api = tracks
            .flat_map(|track| plan.add(Action::ReloadProxy, Some(track.node), &[&api, &track.configured]))
            .collect();
    }

    if restoring {
        api = plan.add(Action::ReconcileNodes, None, &[&api]);
    }
    let mut registered = After::new();
    let has_several = members.len() > 1;
    for track in &mut members {
        // One founder's answer says nothing of the others.
        if has_several && record.founds(track.node) {
            track.latest = plan.add(Action::AwaitControlPlane, Some(track.node), &[&track.latest, &api]);
        }
        let step = register(&mut plan, record, api_view, track, &api);
        track.latest = [&track.latest[..], &step].concat();
        registered.extend(step);
    }
    let mut addons = addons(&mut plan, record, api_view, &api, &registered, &fetched);
    let gaps = api_view.filter(|_| scope == Scope::All).map_or(&[][..], |view| &view.gaps);
    for gap in gaps {
        addons = plan.add(Action::RestoreWorkload(gap.clone()), None, &[&api, &addons]);
    }

    let mut turn = api.clone();
    for track in &mut others {
        let registered = register(&mut plan, record, api_view, track, &api);
        if track.node.role == Role::ControlPlane && !track.bystander {
            turn = join_control_plane(&mut plan, track, &registered, &turn);
        } else {
            // Its taints must be in place before any pod can land on it. A new cluster has no pods yet.
            let tainted =
                if record.stage == Stage::Creating && record.local.is_some() { &After::new() } else { &registered };
            track.start_kubelet(&mut plan, &[&track.prepared.clone(), tainted]);
            track.latest.extend(registered);
        }
    }

    members.extend(others);
    for track in members.iter_mut().filter(|_| restoring) {
        track.latest = plan.add(Action::RenewKubelet, Some(track.node), &[&track.latest]);
    }
    let ready =
        |node: &Node| members.iter().find(|track| track.node == node).map(|track| (!track.bystander, &track.prepared));
    let exported = nfs::exports(&mut plan, record, observed, ready);
    let working = verify(&mut plan, record, api_view, &members, &addons, scope);
    let working = plan.add_if(!gaps.is_empty(), Action::AwaitAddons, None, &[&working]);
    nfs::remove_classes(&mut plan, record, &[&api[..], &exported].concat());
    if scope == Scope::All {
        nfs::prove_classes(&mut plan, record, api_view, &[working, exported].concat());
    }
    plan.hold_until(&supplied);
    plan
}

pub(super) fn view_of<'a>(record: &'a ClusterState, observed: &'a Observed, node: &'a Node) -> Option<NodeView<'a>> {
    observed.facts(node).zip(record.payload_of(node).ok()).map(|(facts, payload)| NodeView {
        record,
        payload,
        node,
        facts,
    })
}

/// Rendering is most of the planner's work, and a node that we have never written to needs none.
fn any_changed<'a>(view: Option<NodeView<'a>>, components: impl Fn(&NodeView<'a>) -> Vec<Component>) -> bool {
    let marked = view.filter(|view| !view.facts.marks.is_empty());
    marked.is_none_or(|view| components(&view).iter().any(|component| component.change(view.facts) != Change::None))
}

/// Another project's pod network, and the ingress add-on. A member that is stopped is taken to have its images still.
fn fetch_extras(plan: &mut Plan, record: &ClusterState, observed: &Observed, scope: Scope) -> After {
    if scope == Scope::Bystanders {
        return After::new();
    }
    let lacks =
        |node| view_of(record, observed, node).map_or(!record.placement(node).joined, |view| view.lacks_extras());
    let is_installed = observed.api.as_ref().map_or(true, |view| view.has(overlay::mark(record)));
    let is_lacked = record.spec.nodes.iter().filter(|node| !scope.passes_by(record, node)).any(lacks);
    let needed =
        record.spec.network.plugin.is_third_party() && (record.overlay.is_none() || !is_installed || is_lacked);
    let manifests = record
        .overlay
        .as_ref()
        .map_or_else(|| record.manifests(record.spec.kubernetes_version), |own| own.manifests.clone());
    let overlay = plan.add_if(needed, Action::FetchOverlay { manifests, adopt: true }, None, &[]);
    let needed = record.spec.addons.ingress.is_some() && (record.ingress.is_none() || is_lacked);
    // It may need a workbench on the engine, as the packages may.
    let packages = plan.all_of(&Action::FetchPackages);
    if needed { plan.add(Action::FetchIngress, None, &[&overlay, &packages]) } else { overlay }
}

/// What every node needs before its kubelet.
fn prepare<'a>(
    plan: &mut Plan,
    record: &'a ClusterState,
    observed: &'a Observed,
    node: &'a Node,
    booted: After,
    [packages, overlay]: [&After; 2],
    members_change: impl Fn(&Facts) -> Change,
) -> Track<'a> {
    let view = view_of(record, observed, node).filter(|_| booted.is_empty());
    let (on, is_host) = (Some(node), node.host.is_some());
    let unclaimed = is_host && view.is_none_or(|view| view.facts.member_of != Some(record.membership()));
    let claimed = plan.add_if(unclaimed, Action::ClaimHost, on, &[&booted]);
    let installed =
        plan.add_if(view.is_none_or(|view| !view.has_programs()), Action::InstallPrograms, on, &[&claimed, packages]);
    let unguarded = is_host
        && (view.is_none_or(|view| members_change(view.facts) != Change::None)
            || any_changed(view, |view| vec![view.firewall_rules()]));
    let guarded = plan.add_if(unguarded, Action::Firewall, on, &[&installed]);
    let configured = plan.add_if(any_changed(view, NodeView::foundations), Action::Configure, on, &[&guarded]);
    let configured = plan.add_if(observed.damaged.contains(&node.name), Action::RepairFiles, on, &[&configured]);
    let prepared = plan.add_if(
        view.is_none_or(|view| view.lacks_images() || view.lacks_extras() || view.has_packed_images()),
        Action::InstallImages,
        on,
        &[&configured, overlay],
    );
    Track { node, view, bystander: false, latest: prepared.clone(), prepared, configured }
}

/// A node that the command is not about. One that is down is left out altogether.
fn stand_by<'a>(
    plan: &mut Plan,
    record: &'a ClusterState,
    observed: &'a Observed,
    node: &'a Node,
    members_change: impl Fn(&Facts) -> Change,
) -> Option<Track<'a>> {
    let view = view_of(record, observed, node).filter(|_| record.placement(node).joined)?;
    let outdated = view.has_firewall() && members_change(view.facts) == Change::Write
        || view.ways_to_control_planes().iter().any(|component| component.change(view.facts) == Change::Write);
    let told = plan.add_if(outdated, Action::UpdateMembers, Some(node), &[]);
    Some(Track {
        node,
        view: Some(view),
        bystander: true,
        prepared: told.clone(),
        configured: told.clone(),
        latest: told,
    })
}

fn restore_etcd(plan: &mut Plan, record: &ClusterState, observed: &Observed, members: &mut [Track]) {
    let mut prepared = Vec::new();
    for Track { node, prepared: own, .. } in &*members {
        // What is to be saved must first be where the restore looks for it.
        let moves = etcd_must_move(record, observed, node);
        prepared.push((*node, plan.add_if(moves, Action::MoveEtcdData, Some(node), &[own])));
    }
    for (track, restored) in members.iter_mut().zip(restore::replace_etcd(plan, &prepared)) {
        (track.configured, track.view) = (restored, None);
    }
}

/// A member's steps. While the API is up, one control plane is changed at a time: this returns what
/// the next must wait for.
fn control_plane(plan: &mut Plan, track: &mut Track, turn: &After, api_is_up: bool, moves_etcd: bool) -> After {
    let node = Some(track.node);
    let in_turn = api_is_up && track.view.is_some();
    let start = [&track.configured[..], if in_turn { turn } else { &[] }].concat();
    let start = plan.add_if(moves_etcd, Action::MoveEtcdData, node, &[&start]);
    let [reissued, new_etcd, rewritten] =
        [NodeView::certificates, NodeView::etcd, NodeView::control_plane].map(|component| track.lacks(component));
    let new_etcd = new_etcd && !track.bystander;
    let certificates = plan.add_if(reissued, Action::IssueCertificates, node, &[&start]);
    // A running kubelet acts on the manifests at once, so there each must wait for what it needs.
    let etcd =
        plan.add_if(new_etcd, Action::WriteEtcd, node, &[if track.view.is_some() { &certificates } else { &start }]);
    let manifests =
        plan.add_if(rewritten, Action::WriteControlPlane, node, &[if track.view.is_some() { &etcd } else { &start }]);
    track.start_kubelet(plan, &[&track.prepared.clone(), &certificates, &etcd, &manifests]);
    if in_turn && (rewritten || new_etcd || moves_etcd || reissued && !track.bystander) {
        track.latest = plan.add(Action::AwaitControlPlane, node, &[&track.latest]);
        return track.latest.clone();
    }
    turn.clone()
}

/// etcd takes one learner at a time, and an API server cannot use its etcd until that has a vote.
fn join_control_plane(plan: &mut Plan, track: &mut Track, registered: &After, turn: &After) -> After {
    let node = Some(track.node);
    let certified =
        plan.add_if(track.lacks(NodeView::certificates), Action::IssueCertificates, node, &[&track.configured]);
    // Its kubelet backs off until its own API server is there, so it starts no sooner than it must.
    track.start_kubelet(plan, &[&track.prepared.clone(), &certified, registered, turn]);
    let joined = plan.add(Action::JoinEtcd, node, &[&track.latest]);
    let manifests = plan.add_if(track.lacks(NodeView::control_plane), Action::WriteControlPlane, node, &[&joined]);
    track.latest = plan.add(Action::AwaitControlPlane, node, &[&manifests]);
    joined
}

fn register(
    plan: &mut Plan,
    record: &ClusterState,
    view: Option<&ApiView>,
    Track { node, .. }: &Track,
    api: &After,
) -> After {
    let needed =
        view.is_none_or(|view| registration::updated(record, node, view.nodes.get(node.name.as_str())).is_some());
    plan.add_if(needed, Action::RegisterNode, Some(node), &[api])
}

/// Returns the add-on steps themselves, which is none when all are in place.
fn addons(
    plan: &mut Plan,
    record: &ClusterState,
    view: Option<&ApiView>,
    api: &After,
    registered: &After,
    fetched: &After,
) -> After {
    let mut steps = After::new();
    if view.is_none_or(|view| view.lacks_addons(record)) {
        steps.extend(plan.add(Action::ApplyAddons, None, &[api]));
    }
    let seen = view.zip(record.payload.as_ref());
    for phase in ApiPhase::all(record) {
        if !seen.is_some_and(|(view, payload)| view.has(Some(phase.mark(record, payload)))) {
            steps.extend(plan.add(Action::Kubeadm(phase), None, &[api, registered]));
        }
    }
    if record.registries.own.is_some() && !seen.is_some_and(|(view, payload)| view.has(registry::mark(record, payload)))
    {
        steps.extend(plan.add(Action::InstallRegistry, None, &[api]));
    }
    // Their pods would otherwise try to pull what is still on its way to their nodes.
    let images = plan.all_of(&Action::InstallImages);
    if record.spec.network.plugin.is_third_party() && !view.is_some_and(|view| view.has(overlay::mark(record))) {
        steps.extend(plan.add(Action::InstallOverlay, None, &[api, fetched, &images]));
    }
    if record.spec.addons.ingress.is_some() && !view.is_some_and(|view| view.has(ingress::mark(record))) {
        steps.extend(plan.add(Action::InstallIngress, None, &[api, fetched, &images]));
    }
    steps
}

/// The command returns only when what it touched is seen to work. Returns the steps that see to that.
fn verify(
    plan: &mut Plan,
    record: &ClusterState,
    view: Option<&ApiView>,
    tracks: &[Track],
    addons: &After,
    scope: Scope,
) -> After {
    let (creating, has_network) = (record.stage == Stage::Creating, record.spec.network.is_complete());
    let view = view.filter(|_| !record.unverified);
    let touched: HashSet<_> = plan.steps.iter().filter_map(|step| step.node.clone()).collect();
    // A node gets its routes as the others start, which `--serial` or a slow link may put off past its deadline.
    let kubelets = plan.all_of(&Action::StartKubelet);
    let kubelets = plan.add_if(has_network && kubelets.len() > 1, Action::AwaitKubelets, None, &[&kubelets]);
    let mut working = addons.clone();
    for Track { node, latest, bystander, .. } in tracks {
        let settled = view.is_some_and(|view| node_settled(record, view.nodes.get(node.name.as_str())).is_ok());
        if !bystander && (!settled || !record.placement(node).joined || touched.contains(&node.name)) {
            let ready = plan.add(Action::AwaitNode, Some(node), &[latest]);
            working.extend(plan.add_if(has_network, Action::AwaitNetwork, Some(node), &[&ready, addons, &kubelets]));
        }
    }
    // A control plane that is down would never be seen ready.
    let has_all = record.spec.control_planes().all(|node| tracks.iter().any(|track| track.node == node));
    if record.registries.own.is_some()
        && has_all
        && (view.is_none() || plan.has(&Action::InstallRegistry))
        && scope != Scope::Bystanders
    {
        working = plan.add(Action::AwaitRegistry, None, &[&working]);
    }
    if record.spec.addons.ingress.is_some()
        && has_network
        && (view.is_none() || plan.has(&Action::InstallIngress))
        && scope == Scope::All
    {
        working = plan.add(Action::AwaitIngress, None, &[&working]);
    }
    if scope == Scope::All
        && has_network
        && (creating || plan.has(&Action::InstallOverlay) || view.is_none_or(|view| view.lacks_addons(record)))
    {
        working.extend(plan.add(Action::AwaitAccount, None, &[addons]));
        working.extend(plan.add(Action::AwaitStorage, None, &[addons]));
    }
    plan.add_if(
        creating || record.exported_server != Some(record.server()),
        Action::ExportKubeconfig,
        None,
        &[&working],
    );
    working
}
