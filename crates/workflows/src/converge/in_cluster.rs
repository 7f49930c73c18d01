//! What is installed through the API, and seeing that it all works.

use std::collections::HashSet;

use kw_cluster::Stage;
use kw_engine::After;
use kw_features::addons::{AddonSteps, Coverage};
use kw_features::cni::{AwaitNetwork, InstallCni};
use kw_features::kubeadm::ApiPhase;
use kw_features::kubeconfig::ExportKubeconfig;
use kw_features::kubelet::{AwaitKubelets, AwaitNode, StartKubelet, node_settled};
use kw_features::packages::InstallImages;
use kw_features::storage::AwaitStorage;
use kw_features::system::{ApplyAddons, AwaitAccount, AwaitAddons, RestoreWorkload};
use kw_features::{addons, cni};

use super::{Planner, Track};
use crate::scope::Scope;

/// Returns the steps themselves, which is none when all is in place.
pub fn install(
    &mut Planner { ref mut plan, record, scope, api: view, .. }: &mut Planner,
    api: &After,
    registered: &After,
    fetched: &After,
) -> After {
    let lacks = |mark| !view.is_some_and(|view| view.has(mark));
    let mut steps = After::new();
    if view.is_none_or(|view| view.lacks_addons(record)) {
        steps.extend(plan.add(ApplyAddons, None, &[api]));
    }
    for phase in
        ApiPhase::all(record).filter(|phase| lacks(record.payload.as_ref().map(|payload| phase.mark(record, payload))))
    {
        steps.extend(plan.add(phase, None, &[api, registered]));
    }
    // Their pods would otherwise try to pull what is still on its way to their nodes.
    let images = [&fetched[..], &plan.numbers_of::<InstallImages>()].concat();
    if record.spec.network.plugin.is_third_party() && lacks(cni::manifests_mark(record)) {
        steps.extend(plan.add(InstallCni, None, &[api, &images]));
    }
    for addon in addons::enabled(record).filter(|addon| lacks(Some(addon.mark(record)))) {
        let AddonSteps { fetch, install, .. } = addon.steps();
        steps.extend(plan.add(install, None, &[api, if fetch.is_some() { &images } else { api }]));
    }
    let gaps = view.iter().filter(|_| scope == Scope::All).flat_map(|view| &view.gaps);
    gaps.fold(steps, |steps, gap| plan.add(RestoreWorkload(gap.clone()), None, &[api, &steps]))
}

/// The command returns only when what it touched is seen to work. Returns the steps that see to that.
pub fn verify(
    &mut Planner { ref mut plan, record, scope, restoring, api: view, .. }: &mut Planner,
    tracks: &[Track],
    addons: &After,
) -> After {
    let (creating, has_network) = (record.stage == Stage::Creating, record.spec.network.is_complete());
    let view = view.filter(|_| !record.unverified);
    let touched: HashSet<_> = plan.steps.iter().filter_map(|step| step.node.clone()).collect();
    // A node gets its routes as the others start, which `--serial` or a slow link may put off past its deadline.
    let kubelets = plan.numbers_of::<StartKubelet>();
    let kubelets = plan.add_if(has_network && kubelets.len() > 1, AwaitKubelets, None, &[&kubelets]);
    let mut working = addons.clone();
    for Track { node, latest, bystander, .. } in tracks {
        let settled = view.is_some_and(|view| node_settled(record, view.nodes.get(node.name.as_str())).is_ok());
        if !bystander && (!settled || !record.placement(node).has_joined() || touched.contains(&node.name)) {
            let ready = plan.add(AwaitNode, Some(node), &[latest]);
            working.extend(plan.add_if(
                has_network,
                AwaitNetwork { only_to_reached_nodes: restoring.is_some() },
                Some(node),
                &[&ready, addons, &kubelets],
            ));
        }
    }
    // A control plane that is down would never be seen ready.
    let has_all = record.spec.control_planes().all(|node| tracks.iter().any(|track| track.node == node));
    let coverage = Coverage { control_planes: has_all && scope != Scope::Bystanders, all_nodes: scope == Scope::All };
    for addon in addons::enabled(record).filter(|addon| addon.can_be_awaited(record, coverage)) {
        let is_new = !view.is_some_and(|view| view.has(Some(addon.mark(record))));
        working = plan.add_if(is_new, addon.steps().await_ready, None, &[&working]);
    }
    if scope == Scope::All
        && has_network
        && (creating || plan.has::<InstallCni>() || view.is_none_or(|view| view.lacks_addons(record)))
    {
        working.extend(plan.add(AwaitAccount, None, &[addons]));
        working.extend(plan.add(AwaitStorage, None, &[addons]));
    }
    plan.add_if(creating || record.exported_server != Some(record.server()), ExportKubeconfig, None, &[&working]);
    plan.add_if(plan.has::<RestoreWorkload>(), AwaitAddons, None, &[&working])
}
