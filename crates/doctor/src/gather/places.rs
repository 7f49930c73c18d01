//! What holds the directories that volumes name in a local cluster's nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use kw_cluster::with_causes;
use kw_host::Command;
use kw_workflows::reports::{NodeDiagnostics, Running};

use crate::facts::{Facts, Medium, Place};
use crate::k8s::storage;

pub async fn look(facts: &mut Facts, timeout: Duration) {
    let mut wanted = BTreeMap::<&str, BTreeSet<&str>>::new();
    let stored = storage::data_directories(&facts.objects).into_iter().map(|data| (data.node, data.path));
    for (node, path) in stored.chain(storage::missing_paths(&facts.objects).map(|(pod, path, _)| (pod.node(), path))) {
        wanted.entry(node).or_default().extend(Some(path).filter(|path| !path.contains(char::is_control)));
    }
    let share = facts.spec().and_then(|spec| spec.storage.share.as_deref());
    let of_node = async |(node, running): (&NodeDiagnostics, &Running)| {
        let paths = Vec::from_iter(wanted.get(node.node.name.as_str())?.iter().copied());
        let command = Command::script("examine-paths", include_str!("places.sh")).args(&paths);
        let printed = match tokio::time::timeout(timeout, running.host.run(&command)).await {
            Ok(printed) => printed.map_err(|error| with_causes(&error)),
            Err(_) => Err("it did not answer in time".to_owned()),
        };
        let mounted = Vec::from_iter(node.node.mounts.iter().map(|mount| &*mount.node_path).chain(share));
        Some((node.node.name.to_string(), printed.map(|printed| parse(&printed, &paths, &mounted))))
    };
    let outcomes = join_all(facts.running_nodes().map(of_node).collect::<Vec<_>>()).await;
    for (node, places) in outcomes.into_iter().flatten() {
        match places {
            Ok(places) => drop(facts.places.insert(node, places)),
            Err(reason) => facts.skip(format!("whether the volumes on {node} outlast its container"), reason),
        }
    }
}

/// What is `mounted` from this machine outlasts the container, even if it is a tmpfs here.
fn parse(printed: &str, paths: &[&str], mounted: &[&Path]) -> BTreeMap<String, Place> {
    let of_line = |line: &str| {
        let ["place", number, medium, content, real] = line.splitn(5, ' ').collect::<Vec<_>>()[..] else { return None };
        let medium = match medium {
            _ if mounted.iter().any(|mount| Path::new(real).starts_with(mount)) => Medium::Durable,
            "root" => Medium::Layer,
            "tmpfs" | "ramfs" => Medium::Memory,
            _ => Medium::Durable,
        };
        let place =
            Place { real: real.to_owned(), medium, is_directory: content != "none", has_files: content == "files" };
        Some(((*paths.get(number.parse::<usize>().ok()?)?).to_owned(), place))
    };
    printed.lines().filter_map(of_line).collect()
}
