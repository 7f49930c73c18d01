//! A volume's directory that its node does not have.

use std::collections::BTreeSet;
use std::path::Path;

use kw_spec::Mount;
use serde_json::json;

use super::durability;
use crate::commands::shell;
use crate::fields::Fields;
use crate::finding::{Finding, Fix};
use crate::k8s::storage;
use crate::{Facts, Report};

pub fn check(facts: &Facts, report: &mut Report) {
    for (pod, path, error) in storage::missing_paths(&facts.objects) {
        let node = pod.node();
        let finding = if let Some(directory) = facts.machine.directories.get(path) {
            let cause = format!("{path} is a directory of this machine, but the container {node} does not mount it");
            let move_it = Fix::advice(format!("a node cannot have a mount at {path}; give the volume another path"));
            Finding::proved("path-not-shared", pod.subject(), cause)
                .seen(format!("{} exists on this machine", directory.display()))
                .fix(mount(facts, node, path, directory).unwrap_or(move_it))
        } else {
            let cause = format!("the volume's directory {path} does not exist on {node}");
            let finding = Finding::proved("path-missing", pod.subject(), cause);
            Finding { fixes: create(facts, node, path), ..finding }.advise("correct the path")
        };
        report.add(finding.seen(format!("the kubelet: {error}")).for_workload(pod));
    }
}

/// A directory that is simply created in a container would be lost with the container, and so would the volume's data.
fn create(facts: &Facts, node: &str, path: &str) -> Vec<Fix> {
    let is_kind = facts.objects.node(node).is_some_and(|node| node.text("spec.providerID").starts_with("kind://"));
    if facts.managed.is_none() && is_kind {
        return vec![Fix::advice(format!("mount a directory of this machine at {path}, with kind's `extraMounts`"))];
    }
    let place = facts.place(node, path);
    if !facts.is_local() || place.is_some_and(|place| place.is_durable) {
        return vec![facts.commands.on_node("create the directory", node, &shell(&["mkdir", "-p", path]))];
    }
    let from_here = facts.machine.volumes_directory.as_ref().and_then(|parent| {
        let directory = parent.join(node).join(path.trim_start_matches('/'));
        Some(mount(facts, node, path, &directory)?.after(&shell(&["mkdir", "-p", directory.to_str()?])))
    });
    let advice = format!("mount a new directory from the volume of {node} there; it is deleted with the node");
    let in_node = place.and_then(|place| durability::keep(facts, node, place)).map(|fix| Fix { advice, ..fix });
    from_here.into_iter().chain(in_node).collect()
}

/// The command patches the cluster file as it is at the time, so it prints none of the file and undoes no later change.
fn mount(facts: &Facts, node: &str, path: &str, directory: &Path) -> Option<Fix> {
    let mut spec = facts.spec()?.clone();
    let index = spec.nodes.iter().position(|other| other.name.as_str() == node)?;
    let (at, mounts) = (format!("/nodes/{index}"), &mut spec.nodes[index].mounts);
    let mut patch = vec![json!({ "op": "test", "path": format!("{at}/name"), "value": node })];
    let (host_path, node_path) = (directory.into(), path.into());
    let new = Mount { host_path, node_path, read_only: false, propagation: Default::default() };
    if mounts.is_empty() {
        patch.push(json!({ "op": "test", "path": format!("{at}/mounts"), "value": null }));
        patch.push(json!({ "op": "add", "path": format!("{at}/mounts"), "value": [] }));
    }
    patch.push(json!({ "op": "add", "path": format!("{at}/mounts/-"), "value": serde_json::to_value(&new).ok()? }));
    mounts.push(new);
    spec.check().ok()?;
    let (get, patch) =
        (shell(&["kubewright", "get", "cluster", spec.name.as_str(), "-o", "yaml"]), json!(patch).to_string());
    let patch = facts.commands.kubectl(&["patch", "--local", "-f", "-", "-o", "json", "--type=json", "-p", &patch]);
    let advice = format!("mount {} in {node}, and add that mount to your own cluster file too", directory.display());
    let fix = Fix::run(advice, format!("{get} | {patch} | kubewright apply -f -"))
        .costs("the node's container is recreated, so its pods restart");
    // The data that other volumes have in the old container is saved first.
    let at_risk = durability::at_risk(facts).filter(|(data, _)| data.node == node);
    let saves: BTreeSet<String> =
        at_risk.filter_map(|(_, place)| durability::keep(facts, node, place)?.command).collect();
    Some(saves.iter().fold(fix, |fix, save| fix.after(save)))
}
