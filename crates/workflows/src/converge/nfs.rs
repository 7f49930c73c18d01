//! The steps for NFS exports and their StorageClasses.

use kw_cluster::Stage;
use kw_engine::After;
use kw_features::storage::{ProveClass, RemoveClass, Serving, SetExports};
use kw_features::{storage, system};

use super::{Planner, Track};
use crate::scope::Scope;

pub fn set_exports(&mut Planner { ref mut plan, record, observed, .. }: &mut Planner, tracks: &[Track]) -> After {
    let mut steps = After::new();
    for (host, server) in &record.nfs.servers {
        let is_stale = server.applied != storage::exports_digest(record, host);
        let (needed, after) = match record.node_named(host) {
            None => (is_stale, &After::new()),
            Some(node) => {
                let Some(Track { bystander, prepared: after, .. }) = tracks.iter().find(|track| track.node == node)
                else {
                    continue;
                };
                (is_stale || !bystander && observed.view(record, node).is_none_or(|view| !view.facts.serves_nfs), after)
            }
        };
        if needed {
            steps.extend(plan.add(SetExports(host.clone(), Serving::Follow), None, &[after]));
        }
    }
    steps
}

/// Those that have lost their export.
pub fn remove_classes(&mut Planner { ref mut plan, record, .. }: &mut Planner, after: &After) {
    let wanted = storage::nfs_classes(record);
    for name in record.nfs.classes.iter().filter(|name| wanted.iter().all(|class| class.name != **name)) {
        plan.add(RemoveClass(name.clone()), None, &[after]);
    }
}

/// A StorageClass that is new, or has changed, is tried.
pub fn prove_classes(&mut Planner { ref mut plan, record, scope, api: view, .. }: &mut Planner, after: &After) {
    let objects = system::objects(record);
    for class in
        storage::nfs_classes(record).into_iter().filter(|_| scope == Scope::All && record.spec.network.is_complete())
    {
        let title = format!("StorageClass {}", class.name);
        let wanted = objects.iter().find(|object| object.title() == title).map(|object| object.digest());
        let is_new = view.map_or(record.stage == Stage::Creating, |view| view.addons.get(&title) != wanted);
        plan.add_if(is_new, ProveClass { class: class.name, is_required: false }, None, &[after]);
    }
}
