//! What every node needs before its kubelet.

use kw_cluster::Facts;
use kw_cluster::render::Change;
use kw_engine::After;
use kw_features::cni::FetchCni;
use kw_features::firewall::SetUpFirewall;
use kw_features::hosts::ClaimHost;
use kw_features::kubelet::RenewKubelet;
use kw_features::node::{Configure, RepairFiles, UpdateMembers};
use kw_features::packages::{FetchPackages, InstallImages, InstallPrograms};
use kw_features::{addons, cni, firewall, node, packages};
use kw_spec::Node;

use super::containers::Machines;
use super::{Planner, Track, any_changed, containers};
use crate::scope::Scope;

/// What the nodes wait for.
pub struct Supplies {
    pub machines: Machines,
    /// Another project's CNI plugin and the add-ons' images are in the cache.
    pub extras: After,
}

pub fn fetch_and_make_room(planner: &mut Planner) -> Supplies {
    let machines = containers::make_room(&mut planner.plan, planner.record, planner.observed, planner.scope);
    Supplies { machines, extras: if planner.scope == Scope::Bystanders { After::new() } else { fetch_extras(planner) } }
}

/// A member that is stopped is taken to have its images still.
fn fetch_extras(&mut Planner { ref mut plan, record, observed, scope, .. }: &mut Planner) -> After {
    let lacks = |node| {
        observed.view(record, node).map_or(!record.placement(node).has_joined(), |view| packages::lacks_extras(&view))
    };
    let is_installed = observed.api.as_ref().map_or(true, |view| view.has(cni::manifests_mark(record)));
    let is_lacked = record.spec.nodes.iter().filter(|node| !scope.passes_by(record, node)).any(lacks);
    let needed =
        record.spec.network.plugin.is_third_party() && (record.overlay.is_none() || !is_installed || is_lacked);
    let manifests = record
        .overlay
        .as_ref()
        .map_or_else(|| record.manifests(record.spec.kubernetes_version), |own| own.manifests.clone());
    let mut fetched = plan.add_if(needed, FetchCni { manifests, adopt: true }, None, &[]);

    // An add-on's image may be built in a container on the engine, as the packages may.
    let packages = plan.numbers_of::<FetchPackages>();
    let lacking = addons::enabled(record).filter(|addon| is_lacked || addon.fetched_image(record).is_none());
    for fetch in lacking.filter_map(|addon| addon.steps().fetch) {
        fetched = plan.add(fetch, None, &[&fetched, &packages]);
    }
    fetched
}

/// A container boots no sooner than `after`.
pub fn prepare<'a>(
    planner: &mut Planner<'a>,
    supplies: &Supplies,
    chosen: impl Fn(&Node) -> bool,
    after: &After,
) -> Vec<Track<'a>> {
    let &mut Planner { record, observed, scope, restoring, .. } = planner;
    // It names every node, so to render it for each would take a time that grows with their square.
    let members_change = &firewall::members(record).change_of_any();
    let track = |node| match scope.passes_by(record, node) || restoring.is_some() && observed.is_down(node) {
        true => stand_by(planner, node, members_change),
        false => {
            let booted = supplies.machines.boot(&mut planner.plan, record, observed, node, after);
            Some(prepare_node(planner, node, booted, supplies, members_change))
        }
    };
    record.spec.nodes.iter().filter(|node| chosen(node)).filter_map(track).collect()
}

fn prepare_node<'a>(
    &mut Planner { ref mut plan, record, observed, .. }: &mut Planner<'a>,
    node: &'a Node,
    booted: After,
    supplies: &Supplies,
    members_change: impl Fn(&Facts) -> Change,
) -> Track<'a> {
    let view = observed.view(record, node).filter(|_| booted.is_empty());
    let (on, is_host) = (Some(node), node.host.is_some());
    let unclaimed = is_host && view.is_none_or(|view| view.facts.member_of != Some(record.membership()));
    let claimed = plan.add_if(unclaimed, ClaimHost, on, &[&booted]);
    let installed = plan.add_if(
        view.is_none_or(|view| !view.has_programs()),
        InstallPrograms,
        on,
        &[&claimed, &supplies.machines.packages],
    );
    let unguarded = is_host
        && (view.is_none_or(|view| members_change(view.facts) != Change::None)
            || any_changed(view, |view| vec![firewall::rules(view)]));
    let guarded = plan.add_if(unguarded, SetUpFirewall, on, &[&installed]);
    let configured = plan.add_if(any_changed(view, node::foundations), Configure, on, &[&guarded]);
    let configured = plan.add_if(observed.damaged.contains(&node.name), RepairFiles, on, &[&configured]);
    let prepared = plan.add_if(
        view.is_none_or(|view| {
            packages::lacks_images(&view) || packages::lacks_extras(&view) || packages::has_packed_images(&view)
        }),
        InstallImages,
        on,
        &[&configured, &supplies.extras],
    );
    Track { node, view, bystander: false, latest: prepared.clone(), prepared, configured }
}

/// A node that the command is not about. One that is down is left out altogether.
fn stand_by<'a>(
    &mut Planner { ref mut plan, record, observed, .. }: &mut Planner<'a>,
    node: &'a Node,
    members_change: impl Fn(&Facts) -> Change,
) -> Option<Track<'a>> {
    let view = observed.view(record, node).filter(|_| record.placement(node).has_joined())?;
    let outdated = firewall::is_set_up(&view) && members_change(view.facts) == Change::Write
        || node::ways_to_control_planes(&view).iter().any(|component| component.change(view.facts) == Change::Write);
    let told = plan.add_if(outdated, UpdateMembers, Some(node), &[]);
    Some(Track {
        node,
        view: Some(view),
        bystander: true,
        prepared: told.clone(),
        configured: told.clone(),
        latest: told,
    })
}

/// A cluster that is restored may have been down for longer than its kubelets' certificates last.
pub fn renew_restored_kubelets(planner: &mut Planner, tracks: &mut [Track]) {
    for track in tracks.iter_mut().filter(|_| planner.restoring.is_some()) {
        track.latest = planner.plan.add(RenewKubelet { even_if_not_due: false }, Some(track.node), &[&track.latest]);
    }
}
