//! Where a local cluster's nodes store the directories that volumes name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use kw_agent::node::{Locate, Location};

use super::managed::ask;
use crate::facts::{Facts, Place};
use crate::k8s::storage;

pub async fn locate(facts: &mut Facts, timeout: Duration) {
    let mut wanted = BTreeMap::<&str, BTreeSet<&str>>::new();
    let used = storage::data_directories(&facts.objects).into_iter().map(|data| (data.node, data.path));
    for (node, path) in used.chain(storage::missing_paths(&facts.objects).map(|(pod, path, _)| (pod.node(), path))) {
        wanted.entry(node).or_default().extend(Some(path).filter(|path| !path.contains(char::is_control)));
    }
    let share = facts.spec().and_then(|spec| spec.storage.share.as_deref());
    let requests = facts.running_nodes().filter_map(|(node, running)| {
        let paths = Vec::from_iter(wanted.get(node.node.name.as_str())?.iter().map(|path| path.to_string()));
        // What is mounted from this machine outlasts the container, even if it is a tmpfs here.
        let mounts = Vec::from_iter(node.node.mounts.iter().map(|mount| &*mount.node_path).chain(share));
        let places = async move {
            let agent = running.agent.prepare().await?;
            let locations = running.agent.call(&Locate { paths: paths.clone() }).await?;
            let place = |location: Location| {
                let is_mounted = mounts.iter().any(|mount| Path::new(&location.real).starts_with(mount));
                let is_durable = is_mounted || !location.is_on_root() && !location.is_in_memory();
                Place { location, is_durable, agent: agent.clone() }
            };
            Ok(paths.into_iter().zip(locations.into_iter().map(place)).collect())
        };
        Some(async move { (node.node.name.to_string(), ask(timeout, places).await) })
    });
    for (node, places) in join_all(Vec::from_iter(requests)).await {
        let places = facts.or_skip(format!("whether the volumes on {node} outlast its container"), places);
        facts.places.extend(places.map(|places| (node, places)));
    }
}
