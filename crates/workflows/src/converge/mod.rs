//! The plan that takes a cluster from however it stands to what its state says.
//!
//! Creating, resuming, starting, growing and applying are all this one plan. Nothing is known of a
//! node that is not running, so it gets every step, and each step looks before it acts.

mod containers;
mod control_planes;
mod in_cluster;
mod nfs;
mod nodes;
#[cfg(test)]
mod tests;

use kw_cluster::render::{Change, Component, NodeView};
use kw_features::backup::Restoring;

use crate::observe::{ApiView, Observed};
use crate::prelude::*;
use crate::scope::Scope;

pub fn plan<'a>(
    state: &'a ClusterState,
    observed: &'a Observed,
    scope: Scope,
    restoring: Option<&'a Arc<Restoring>>,
) -> Plan {
    let mut planner = Planner::new(state, observed, scope, restoring);
    let supplies = nodes::fetch_and_make_room(&mut planner);

    // The control planes that are etcd's members bring the API.
    let mut members = nodes::install(&mut planner, &supplies, |node| state.is_etcd_member(node));
    let mut others = nodes::install(&mut planner, &supplies, |node| !state.is_etcd_member(node));
    let probed = nodes::probe_ports(&mut planner, members.iter().chain(&others));
    nodes::configure(&mut planner.plan, observed, &supplies, &mut members, &probed);
    control_planes::restore_etcd(&mut planner, &mut members);
    let started = control_planes::start(&mut planner, &mut members);
    nodes::configure(&mut planner.plan, observed, &supplies, &mut others, &probed);
    let api = control_planes::await_api(&mut planner, &members, &others, &started);
    let registered = control_planes::register(&mut planner, &mut members, &api);
    let installed = in_cluster::install(&mut planner, &api, &registered, &supplies.extras);
    control_planes::join_others(&mut planner, &mut others, &api);

    members.append(&mut others);
    nodes::renew_restored_kubelets(&mut planner, &mut members);
    let exported = nfs::set_exports(&mut planner, &members);
    let working = in_cluster::verify(&mut planner, &members, &installed);
    nfs::remove_classes(&mut planner, &[&api[..], &exported].concat());
    nfs::prove_classes(&mut planner, &[working, exported].concat());

    // No host is claimed or changed until the cache is known to have all that the hosts are to be given.
    if !state.is_local() {
        planner.plan.hold_until(&[supplies.machines.packages, supplies.extras].concat());
    }
    planner.plan
}

struct Planner<'a> {
    plan: Plan,
    state: &'a ClusterState,
    observed: &'a Observed,
    scope: Scope,
    restoring: Option<&'a Arc<Restoring>>,
    /// What the API says, for as long as that can be relied on.
    api: Option<&'a ApiView>,
}

impl<'a> Planner<'a> {
    fn new(
        state: &'a ClusterState,
        observed: &'a Observed,
        scope: Scope,
        restoring: Option<&'a Arc<Restoring>>,
    ) -> Self {
        let api = observed.api.as_ref().ok().filter(|_| restoring.is_none());
        Self { plan: Plan::default(), state, observed, scope, restoring, api }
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
    fn lacks(&self, component: fn(&NodeView) -> Component) -> bool {
        any_changed(self.view, |view| vec![component(view)])
    }

    fn start_kubelet(&mut self, plan: &mut Plan, after: &[&After]) {
        self.latest = plan.add_if(
            !self.bystander && self.lacks(kubelet::component),
            kubelet::StartKubelet,
            Some(self.node),
            after,
        );
    }
}

/// Rendering is most of the planner's work, and a node that we have never written to needs none.
fn any_changed<'a>(view: Option<NodeView<'a>>, components: impl Fn(&NodeView<'a>) -> Vec<Component>) -> bool {
    let written = view.filter(|view| !view.facts.checksums.is_empty());
    written.is_none_or(|view| components(&view).iter().any(|component| component.change(view.facts) != Change::None))
}
