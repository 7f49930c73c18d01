//! A volume's folder that its node does not have.

use std::collections::BTreeSet;
use std::path::Path;

use kw_spec::Mount;
use serde_json::json;

use super::{Check, durability, mentions};
use crate::case::Medium;
use crate::commands::line;
use crate::fields::Fields;
use crate::finding::{Finding, Fix};
use crate::objects::Kind;
use crate::pods::Pod;
use crate::{Case, Report};

pub const CHECK: Check = Check { ids: &["path-not-shared", "path-missing"], run };

/// Each pod that waits for a path, with the path and the kubelet's words.
pub fn lacked<'a>(case: &'a Case) -> Vec<(Pod<'a>, &'a str, &'a str)> {
    let of_pod = |pod: Pod<'a>| {
        let paths =
            Vec::from_iter(pod.0.list("spec.volumes").iter().filter_map(|volume| pod.path_of(volume, &case.objects)));
        let failures = case.objects.warnings(pod.0, &["FailedMount"]);
        let mut failures = failures.filter(|said| mentions(said, &["is not a directory", "does not exist"]));
        failures.find_map(|said| {
            Some((pod, *paths.iter().filter(|path| said.contains(**path)).max_by_key(|path| path.len())?, said))
        })
    };
    case.objects.unready_pods().filter(|pod| pod.is_being_set_up()).filter_map(of_pod).collect()
}

fn run(case: &Case, report: &mut Report) {
    for (pod, path, said) in lacked(case) {
        let node = pod.node();
        let finding = match case.machine.folders.get(path) {
            Some(folder) => {
                let cause =
                    format!("{path} is a folder of this machine, and {node} is a container that does not have it");
                let other =
                    || Fix::advice(format!("a node cannot have a mount at {path}; give the volume another path"));
                Finding::proved("path-not-shared", pod.subject(), cause)
                    .seen(format!("{} is here", folder.display()))
                    .fix(mount(case, node, path, folder).unwrap_or_else(other))
            }
            None => {
                let cause = format!("its volume's folder {path} is not on {node}");
                let fixes = provide(case, node, path).into_iter().chain([Fix::advice("correct the path")]);
                fixes.fold(Finding::proved("path-missing", pod.subject(), cause), Finding::fix)
            }
        };
        report.add(pod.with_its_kin(finding.seen(format!("the kubelet: {said}"))));
    }
}

/// A directory that is simply made in a container would go with it, and the volume's data too.
fn provide(case: &Case, node: &str, path: &str) -> Vec<Fix> {
    let (place, object) = (case.place(node, path), case.objects.get(Kind::Node, "", node));
    if case.own.is_none() && object.is_some_and(|own| own.text("spec.providerID").starts_with("kind://")) {
        return vec![Fix::advice(format!(
            "mount a directory of this machine at {path}, with `extraMounts` in kind's file"
        ))];
    }
    if !case.is_local() || place.is_some_and(|place| place.medium == Medium::Durable) {
        return vec![case.commands.on_node("make it", node, &line(&["mkdir", "-p", path]))];
    }
    let from_here = case.machine.room_for_volumes.as_ref().and_then(|room| {
        let folder = room.join(node).join(path.trim_start_matches('/'));
        Some(mount(case, node, path, &folder)?.after(&line(&["mkdir", "-p", folder.to_str()?])))
    });
    let advice = format!("mount a new directory of the volume of {node} there, which is deleted with the node");
    let within = place.and_then(|place| durability::keep(case, node, place)).map(|fix| Fix { advice, ..fix });
    from_here.into_iter().chain(within).collect()
}

/// It patches the cluster's file as that is when it is run, so it prints none of the file and undoes no later change.
fn mount(case: &Case, node: &str, path: &str, folder: &Path) -> Option<Fix> {
    let mut spec = case.own.as_ref()?.record.spec.clone();
    let index = spec.nodes.iter().position(|own| own.name.as_str() == node)?;
    let (at, mounts) = (format!("/nodes/{index}"), &mut spec.nodes[index].mounts);
    let mut patch = vec![json!({ "op": "test", "path": format!("{at}/name"), "value": node })];
    let new =
        Mount { host_path: folder.into(), node_path: path.into(), read_only: false, propagation: Default::default() };
    if mounts.is_empty() {
        patch.push(json!({ "op": "test", "path": format!("{at}/mounts"), "value": null }));
        patch.push(json!({ "op": "add", "path": format!("{at}/mounts"), "value": [] }));
    }
    patch.push(json!({ "op": "add", "path": format!("{at}/mounts/-"), "value": serde_json::to_value(&new).ok()? }));
    mounts.push(new);
    spec.check().ok()?;
    let steps = [
        line(&["kubewright", "get", "cluster", spec.name.as_str(), "-o", "yaml"]),
        case.commands.kubectl(&[
            "patch",
            "--local",
            "-f",
            "-",
            "-o",
            "json",
            "--type=json",
            "-p",
            &json!(patch).to_string(),
        ]),
        "kubewright apply -f -".to_owned(),
    ];
    let advice = format!("mount {} in {node}, and add that to your own cluster file too", folder.display());
    let fix = Fix::run(advice, steps.join(" | ")).costs("the node's container is made again, so its pods restart");
    // What other volumes have in the old container is saved first.
    let doomed = durability::doomed(case).into_iter().filter(|(own, _)| own.node == node);
    let saving: BTreeSet<String> =
        doomed.filter_map(|(_, place)| durability::keep(case, node, place)?.command).collect();
    Some(saving.iter().fold(fix, |fix, first| fix.after(first)))
}
