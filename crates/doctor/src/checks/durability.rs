//! Volumes in a local cluster whose data would go with their node's container.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use kw_spec::Runtime;
use serde_json::Value;

use super::Check;
use crate::case::{Medium, Place};
use crate::commands::line;
use crate::fields::Fields;
use crate::finding::{Finding, Fix};
use crate::matching::{admits, nodes_of_volume};
use crate::objects::Kind;
use crate::pods::{Pod, is_the_nodes_own};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["volume-not-durable"], run };

/// A directory of one node that a volume names.
pub struct Stored<'a> {
    pub node: &'a str,
    pub path: &'a str,
    /// A PersistentVolume, or the workload that has a `hostPath`.
    subject: Subject,
    /// Pods, and their PVCs.
    users: Vec<Subject>,
    /// A pod uses it on this node, or only could here. A `hostPath` PersistentVolume is on any node that has its files.
    is_meant_here: bool,
}

pub fn stored(case: &Case) -> Vec<Stored<'_>> {
    let (mut all, mut users) = (Vec::new(), HashMap::<(&str, &str), Vec<Subject>>::new());
    for pod in case.objects.pods().filter(|pod| !pod.node().is_empty()) {
        for volume in pod.0.list("spec.volumes") {
            if let (Some(claim), Some(behind)) = case.objects.behind(pod, volume) {
                let both = [claim.subject.clone(), pod.subject().clone()];
                users.entry((behind.name(), pod.node())).or_default().extend(both);
            } else if let Some(path) = volume.at("hostPath.path").as_str().filter(|path| holds_data(pod, volume, path))
            {
                let users = vec![pod.subject().clone()];
                all.push(Stored { node: pod.node(), path, subject: pod.owner(), users, is_meant_here: true });
            }
        }
    }
    for volume in case.objects.all(Kind::Volume).iter().filter(|volume| !volume.is_leaving()) {
        let Some(path) = volume.at("spec.local.path").as_str().or(volume.at("spec.hostPath.path").as_str()) else {
            continue;
        };
        let terms = nodes_of_volume(volume);
        for node in case.objects.all(Kind::Node).iter().filter(|node| admits(terms, node)) {
            let users = users.remove(&(volume.name(), node.name())).unwrap_or_default();
            let is_meant_here = !users.is_empty() || !terms.is_empty();
            all.push(Stored { node: node.name(), path, subject: volume.subject.clone(), users, is_meant_here });
        }
    }
    all
}

/// A node's agents and its control plane use `hostPath` for the node's own files, which they write again.
fn holds_data(pod: Pod, volume: &Value, path: &str) -> bool {
    let mut mounts = pod.containers().flat_map(|container| container.spec.list("volumeMounts"));
    mounts.any(|mount| mount["name"] == volume["name"] && mount["readOnly"] != true)
        && !["daemonset", "static-pod"].contains(&pod.owner().kind.as_str())
        && is_the_users(path)
}

/// Whether nothing of the node's own is in it, so that it can be moved.
fn is_the_users(path: &str) -> bool {
    let within = |root: &str| path.strip_prefix(root).is_some_and(|rest| !rest.is_empty() && !rest.starts_with('.'));
    let is_common = Path::new(path) == Path::new("/tmp") || Path::new(path).starts_with("/opt/kubewright");
    // The second is where Docker Desktop has the drives of Windows.
    within("/root/") || within("/run/desktop/") || !is_the_nodes_own(path) && !is_common
}

/// Those that a new container would not have.
pub fn doomed(case: &Case) -> Vec<(Stored<'_>, &Place)> {
    let with_place = |own| {
        let Stored { node, path, is_meant_here, .. } = own;
        let place = case.place(node, path).filter(|place| place.medium != Medium::Durable && place.is_directory)?;
        (is_meant_here || place.has_files).then_some((own, place))
    };
    if case.places.is_empty() { Vec::new() } else { stored(case).into_iter().filter_map(with_place).collect() }
}

/// Mounts a directory of the node's volume at the place, with the files that are there.
pub fn keep(case: &Case, node: &str, place: &Place) -> Option<Fix> {
    let (_, running) = case.running().find(|(own, _)| own.node.name.as_str() == node && is_the_users(&place.real))?;
    let runtime = if case.own.as_ref()?.record.spec.runtime == Runtime::Crio { "crio" } else { "containerd" };
    let settings = format!(
        "dir={} agent={}/bin/kubewright-agent socket=/run/{runtime}/{runtime}.sock",
        line(&[&place.real]),
        running.payload
    );
    let lines = include_str!("keep.sh").lines().filter(|line| !line.starts_with('#'));
    let script = Vec::from_iter([settings.as_str()].into_iter().chain(lines)).join("; ");
    let advice = format!("move it with its files and their owners to the volume of {node}, and mount it from there");
    Some(case.commands.on_node(&advice, node, &script).costs(format!("the pods on {node} are restarted")))
}

fn run(case: &Case, report: &mut Report) {
    let mut findings = BTreeMap::<(&str, &str), Finding>::new();
    for (Stored { node, path, subject, users, .. }, place) in doomed(case) {
        let new = || {
            let (medium, end) = match place.medium {
                Medium::Memory => ("in memory (a tmpfs)", "stops"),
                _ => {
                    ("in its container's own layer", "is replaced, as after a prune or a change of its ports or mounts")
                }
            };
            let cause = format!("{path} on {node} is {medium}, so the data is lost when the container {end}");
            let copy = format!(
                "copy the files out with `{}`, and then use a PVC of the class `standard`, or a directory under the node's `mounts`",
                line(&[
                    "kubewright",
                    "ssh",
                    "-n",
                    &case.cluster().name,
                    node,
                    "--",
                    &line(&["tar", "-cC", &place.real, "."])
                ]) + " >volume.tar"
            );
            Finding::proved("volume-not-durable", &subject, cause)
                .seen(format!("{} is {}", place.real, if place.has_files { "not empty" } else { "still empty" }))
                .seen("of a node's files, only /var and its mounts outlast its container")
                .fix(keep(case, node, place))
                .fix(Fix::advice(copy))
        };
        let finding = findings.entry((node, &place.real)).or_insert_with(new);
        finding.breaks.extend(users);
    }
    report.findings.extend(findings.into_values());
}
