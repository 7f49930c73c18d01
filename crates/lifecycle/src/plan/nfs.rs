//! The steps for exports and NFS classes, within other plans.

use kw_spec::{ClassName, HostName, Node};

use super::converge::view_of;
use super::{Action, After, Plan, Serving};
use crate::ClusterState;
use crate::observe::{ApiView, Observed};
use crate::render::{addons, nfs};

/// `ready` has each node that is up, with whether the command is about it, and the steps that prepare it.
pub(super) fn exports<'a>(
    plan: &mut Plan,
    record: &ClusterState,
    observed: &Observed,
    ready: impl Fn(&Node) -> Option<(bool, &'a After)>,
) -> After {
    let mut steps = After::new();
    for (host, server) in &record.nfs.servers {
        let is_stale = server.applied != record.exports_digest(host);
        let (needed, after) = match record.node_named(host) {
            None => (is_stale, &After::new()),
            Some(node) => {
                let Some((is_concerned, after)) = ready(node) else { continue };
                (
                    is_stale
                        || is_concerned && view_of(record, observed, node).is_none_or(|view| !view.facts.serves_nfs),
                    after,
                )
            }
        };
        if needed {
            steps.extend(plan.add(Action::Export(host.clone(), Serving::Follow), None, &[after]));
        }
    }
    steps
}

/// Those that have lost their export.
pub(super) fn remove_classes(plan: &mut Plan, record: &ClusterState, after: &After) {
    let wanted = nfs::classes(record);
    for name in record.nfs.classes.iter().filter(|name| wanted.iter().all(|class| class.name != **name)) {
        plan.add(Action::RemoveClass(name.clone()), None, &[after]);
    }
}

/// A class that is new, or has changed, is tried.
pub(super) fn prove_classes(plan: &mut Plan, record: &ClusterState, view: Option<&ApiView>, after: &After) {
    let objects: Vec<_> = record.payload.iter().flat_map(|payload| addons::objects(record, payload)).collect();
    for class in nfs::classes(record).into_iter().filter(|_| record.spec.network.is_complete()) {
        let title = format!("StorageClass {}", class.name);
        let wanted = objects.iter().find(|object| object.title() == title).map(|object| object.digest());
        let is_new = view.map_or(record.stage == crate::Stage::Creating, |view| view.addons.get(&title) != wanted);
        plan.add_if(is_new, Action::ProveClass { class: class.name, required: false }, None, &[after]);
    }
}

pub fn insist_on_class(plan: &mut Plan, class: ClassName) {
    let (tried, required) =
        (Action::ProveClass { class: class.clone(), required: false }, Action::ProveClass { class, required: true });
    match plan.steps.iter_mut().find(|step| step.action == tried) {
        Some(step) => step.action = required,
        None => {
            let all = (1..=plan.steps.len()).collect();
            plan.add(required, None, &[&all]);
        }
    }
}

pub fn insist_on_exports(plan: &mut Plan, host: &HostName) {
    for step in plan.steps.iter_mut().filter(|step| step.action == Action::Export(host.clone(), Serving::Follow)) {
        step.action = Action::Export(host.clone(), Serving::Insist);
    }
}
