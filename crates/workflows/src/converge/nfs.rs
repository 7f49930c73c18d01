//! The steps for NFS exports and their StorageClasses.

use kw_features::storage::Serving;

use super::{Planner, Track};
use crate::prelude::*;
use crate::scope::Scope;

pub fn set_exports(&mut Planner { ref mut plan, state, observed, .. }: &mut Planner, tracks: &[Track]) -> After {
    let mut steps = After::new();
    for (host, server) in &state.nfs.servers {
        let is_stale = server.applied != storage::exports_digest(state, host);
        let (needed, after) = match state.node_named(host) {
            None => (is_stale, &After::new()),
            Some(node) => {
                let Some(Track { bystander, prepared: after, .. }) = tracks.iter().find(|track| track.node == node)
                else {
                    continue;
                };
                (is_stale || !bystander && observed.view(state, node).is_none_or(|view| !view.facts.serves_nfs), after)
            }
        };
        if needed {
            steps.extend(plan.add(storage::SetExports(host.clone(), Serving::Follow), None, &[after]));
        }
    }
    steps
}

/// Those that have lost their export.
pub fn remove_classes(&mut Planner { ref mut plan, state, .. }: &mut Planner, after: &After) {
    let wanted = storage::nfs_classes(state);
    for name in state.nfs.classes.iter().filter(|name| wanted.iter().all(|class| class.name != **name)) {
        plan.add(storage::RemoveClass(name.clone()), None, &[after]);
    }
}

/// A StorageClass that is new, or has changed, is tried.
pub fn prove_classes(&mut Planner { ref mut plan, state, scope, api: view, .. }: &mut Planner, after: &After) {
    let objects = system::objects(state);
    for class in
        storage::nfs_classes(state).into_iter().filter(|_| scope == Scope::All && state.spec.network.is_complete())
    {
        let title = format!("StorageClass {}", class.name);
        let wanted = objects.iter().find(|object| object.title() == title).map(|object| object.digest());
        let is_new = view.map_or(state.stage == Stage::Creating, |view| view.addons.get(&title) != wanted);
        plan.add_if(is_new, storage::ProveClass { class: class.name, is_required: false }, None, &[after]);
    }
}
