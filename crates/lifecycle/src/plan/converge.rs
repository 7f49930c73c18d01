//! The plan that takes a cluster from however it stands to what its record says.
//!
//! Creating, resuming, starting and applying are all this one plan. Nothing is known of a node that
//! is not running, so it gets every step, and each step looks before it acts.

use kw_spec::{Node, Role};

use super::{Action, After, Plan, machines};
use crate::observe::{ApiView, Observed, node_readiness};
use crate::render::kubeadm::ApiPhase;
use crate::render::node::NodeView;
use crate::render::{Change, Component, registration};
use crate::{Record, Stage};

/// One node's way through the plan.
struct Track<'a> {
    node: &'a Node,
    /// `None` when its machine is yet to be made or started.
    view: Option<NodeView<'a>>,
    /// Its services run and its images are there.
    prepared: After,
    /// Its services run, so kubeadm has its documents.
    configured: After,
    /// The last of its steps so far.
    latest: After,
}

impl<'a> Track<'a> {
    fn lacks(&self, component: fn(&NodeView<'a>) -> Component) -> bool {
        self.view.is_none_or(|view| component(&view).change(view.facts) != Change::None)
    }
}

pub fn converge(record: &Record, observed: &Observed) -> Plan {
    let mut plan = Plan::default();
    let api_view = observed.api.as_ref().ok();
    let machines = machines::make_room(&mut plan, record, observed);
    let bring_up = |plan: &mut Plan, members: bool, after: &After| -> Vec<Track> {
        let nodes = record.spec.nodes.iter().filter(|node| record.is_etcd_member(node) == members);
        nodes
            .map(|node| {
                let booted = machines.boot(plan, observed, node, after);
                prepare(plan, record, observed, node, booted)
            })
            .collect()
    };

    // The control planes that are etcd's members come up first, and bring the API.
    let mut members = bring_up(&mut plan, true, &After::new());
    let mut turn = After::new();
    for track in &mut members {
        turn = control_plane(&mut plan, track, &turn, api_view.is_some());
    }
    let started: After = members.iter().flat_map(|track| track.latest.clone()).collect();
    // New containers share the control plane's cores, which are half idle while the API starts.
    let mut others = bring_up(&mut plan, false, &started);
    let api_was_away = api_view.is_none() || members.iter().any(|track| track.view.is_none());
    let api = plan.add_if(api_was_away, Action::AwaitApi, None, &[&started]);
    // A node that is registered anew, and whatever follows, may find the API's earlier answers void.
    let api_view = api_view.filter(|_| !api_was_away);

    let mut registered = After::new();
    for track in &mut members {
        let step = register(&mut plan, record, api_view, track.node, &api);
        track.latest = [&track.latest[..], &step].concat();
        registered.extend(step);
    }
    let addons = addons(&mut plan, record, api_view, &api, &registered);

    let mut turn = api.clone();
    for track in &mut others {
        let registered = register(&mut plan, record, api_view, track.node, &api);
        let (node, joins_etcd) = (Some(track.node), track.node.role == Role::ControlPlane);
        let certified = plan.add_if(
            joins_etcd && track.lacks(NodeView::certificates),
            Action::IssueCertificates,
            node,
            &[&track.configured],
        );
        // A control plane's kubelet backs off until its own API server is there, so it starts no sooner than it must.
        let own_turn = if joins_etcd { turn.clone() } else { After::new() };
        track.latest = plan.add_if(
            track.lacks(NodeView::kubelet),
            Action::StartKubelet,
            node,
            &[&track.prepared, &certified, &registered, &own_turn],
        );
        if joins_etcd {
            turn = join_control_plane(&mut plan, track, &turn);
        }
    }

    members.extend(others);
    verify(&mut plan, record, api_view, &members, &addons);
    plan
}

/// What every node needs before its kubelet.
fn prepare<'a>(
    plan: &mut Plan,
    record: &'a Record,
    observed: &'a Observed,
    node: &'a Node,
    booted: After,
) -> Track<'a> {
    let known = observed.facts(node).zip(record.payload.as_ref()).filter(|_| booted.is_empty());
    let view = known.map(|(facts, payload)| NodeView { record, payload, node, facts });
    let unconfigured =
        |view: NodeView| view.foundations().iter().any(|component| component.change(view.facts) != Change::None);
    let lacks_images = |view: NodeView| {
        view.facts.images.as_ref().is_none_or(|images| view.images().any(|image| !images.contains(&image.reference())))
    };
    let installed =
        plan.add_if(view.is_none_or(|view| !view.facts.has_payload), Action::InstallPrograms, Some(node), &[&booted]);
    let configured = plan.add_if(view.is_none_or(unconfigured), Action::Configure, Some(node), &[&installed]);
    let prepared = plan.add_if(view.is_none_or(lacks_images), Action::InstallImages, Some(node), &[&configured]);
    Track { node, view, latest: prepared.clone(), prepared, configured }
}

/// A member's steps. While the API is up, one control plane is changed at a time: this returns what
/// the next must wait for.
fn control_plane(plan: &mut Plan, track: &mut Track, turn: &After, api_is_up: bool) -> After {
    let node = Some(track.node);
    let in_turn = api_is_up && track.view.is_some();
    let start = [&track.configured[..], if in_turn { turn } else { &[] }].concat();
    let certificates = plan.add_if(track.lacks(NodeView::certificates), Action::IssueCertificates, node, &[&start]);
    let etcd = plan.add_if(track.lacks(NodeView::etcd), Action::WriteEtcd, node, &[&start]);
    // A running kubelet acts on the manifests at once, so there the certificates must come first.
    let before_manifests = if track.view.is_some() { &certificates } else { &start };
    let rewritten = track.lacks(NodeView::control_plane);
    let manifests = plan.add_if(rewritten, Action::WriteControlPlane, node, &[before_manifests]);
    let all = [&track.prepared, &certificates, &etcd, &manifests];
    track.latest = plan.add_if(track.lacks(NodeView::kubelet), Action::StartKubelet, node, &all);
    if in_turn && rewritten {
        track.latest = plan.add(Action::AwaitControlPlane, node, &[&track.latest]);
        return track.latest.clone();
    }
    turn.clone()
}

/// etcd takes one learner at a time, and an API server cannot use its etcd until that has a vote.
fn join_control_plane(plan: &mut Plan, track: &mut Track, turn: &After) -> After {
    let node = Some(track.node);
    let joined = plan.add(Action::JoinEtcd, node, &[&track.latest, turn]);
    let manifests = plan.add_if(track.lacks(NodeView::control_plane), Action::WriteControlPlane, node, &[&joined]);
    track.latest = plan.add(Action::AwaitControlPlane, node, &[&manifests]);
    joined
}

fn register(plan: &mut Plan, record: &Record, view: Option<&ApiView>, node: &Node, api: &After) -> After {
    let needed =
        view.is_none_or(|view| registration::updated(record, node, view.nodes.get(node.name.as_str())).is_some());
    plan.add_if(needed, Action::RegisterNode, Some(node), &[api])
}

/// Returns the add-on steps themselves, which is none when all are in place.
fn addons(plan: &mut Plan, record: &Record, view: Option<&ApiView>, api: &After, registered: &After) -> After {
    let mut steps = After::new();
    if view.is_none_or(|view| !view.stale_addons.is_empty()) {
        steps.extend(plan.add(Action::ApplyAddons, None, &[api]));
    }
    for phase in ApiPhase::ALL {
        let done = view.zip(record.payload.as_ref()).is_some_and(|(view, payload)| {
            let (key, digest) = phase.mark(record, payload);
            view.phases.get(&key) == Some(&digest)
        });
        if !done {
            steps.extend(plan.add(Action::Kubeadm(phase), None, &[api, registered]));
        }
    }
    steps
}

/// The command returns only when what it touched is seen to work.
fn verify(plan: &mut Plan, record: &Record, view: Option<&ApiView>, tracks: &[Track], addons: &After) {
    let creating = record.stage == Stage::Creating;
    let view = view.filter(|_| !record.unverified);
    let touched: std::collections::HashSet<_> = plan.steps.iter().filter_map(|step| step.node.clone()).collect();
    let mut working = addons.clone();
    for Track { node, latest, .. } in tracks {
        let ready = view.is_some_and(|view| node_readiness(view.nodes.get(node.name.as_str())).is_ok());
        if !ready || !record.placement(node).joined || touched.contains(&node.name) {
            let ready = plan.add(Action::AwaitNode, Some(node), &[latest]);
            working.extend(plan.add(Action::AwaitNetwork, Some(node), &[&ready, addons]));
        }
    }
    if creating || view.is_none_or(|view| !view.stale_addons.is_empty()) {
        working.extend(plan.add(Action::AwaitAccount, None, &[addons]));
        working.extend(plan.add(Action::AwaitStorage, None, &[addons]));
    }
    plan.add_if(
        creating || record.exported_server != Some(record.server()),
        Action::ExportKubeconfig,
        None,
        &[&working],
    );
}
