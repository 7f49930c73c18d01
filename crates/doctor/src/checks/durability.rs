//! Volumes in a local cluster whose data would be lost with their node's container.

use std::collections::BTreeMap;

use kw_agent::node::{KeepDirectory, Request};
use kw_spec::Runtime;
use serde_json::json;

use crate::commands::shell;
use crate::facts::Place;
use crate::finding::{Finding, Fix};
use crate::k8s::storage::{DataDirectory, data_directories, is_user_directory};
use crate::{Facts, Report};

/// The directories that a new container would not have.
pub fn at_risk(facts: &Facts) -> impl Iterator<Item = (DataDirectory<'_>, &Place)> {
    let all = if facts.places.is_empty() { Vec::new() } else { data_directories(&facts.objects) };
    all.into_iter().filter_map(|data| {
        let place =
            facts.place(data.node, data.path).filter(|place| !place.is_durable && place.location.is_directory)?;
        (data.belongs_here || place.location.has_entries).then_some((data, place))
    })
}

/// Moves a directory to the node's volume, and mounts it in its old place.
pub fn keep(facts: &Facts, node: &str, place: &Place) -> Option<Fix> {
    let directory = Some(&place.location.real).filter(|path| is_user_directory(path))?.into();
    let runtime = if facts.spec()?.runtime == Runtime::Crio { "crio" } else { "containerd" };
    let request = json!(KeepDirectory { directory, runtime_socket: format!("/run/{runtime}/{runtime}.sock").into() });
    let agent = shell(&[&place.agent, "node", KeepDirectory::NAME]);
    let script = format!("{} | {agent}", shell(&["printf", "%s", &request.to_string()]));
    let advice =
        format!("move the directory, with its files' owners, to the volume of {node}, and mount it from there");
    Some(facts.commands.on_node(&advice, node, &script).costs(format!("the pods on {node} are restarted")))
}

pub fn check(facts: &Facts, report: &mut Report) {
    let mut findings = BTreeMap::<(&str, &str), Finding>::new();
    for (data, place) in at_risk(facts) {
        let finding = findings.entry((data.node, &place.location.real)).or_insert_with(|| explain(facts, &data, place));
        finding.affects.extend(data.users);
    }
    report.findings.extend(findings.into_values());
}

fn explain(facts: &Facts, DataDirectory { node, path, subject, .. }: &DataDirectory, place: &Place) -> Finding {
    let location = &place.location;
    let (medium, end) = match location.is_in_memory() {
        true => ("in memory (a tmpfs)", "stops"),
        false => ("in the container's own layer", "is replaced, as after a prune or a change of its ports or mounts"),
    };
    let cause = format!("{path} on {node} is {medium}, so the data is lost when the container {end}");
    let tar = shell(&["tar", "-cC", &location.real, "."]);
    let copy = shell(&["kubewright", "ssh", "-n", &facts.cluster().name, node, "--", &tar]);
    let instead = "a PVC of the StorageClass `standard`, or a directory under the node's `mounts`";
    Finding::proved("volume-not-durable", subject, cause)
        .seen(format!("{} is {}", location.real, if location.has_entries { "not empty" } else { "still empty" }))
        .seen("only /var and the node's mounts outlast its container")
        .fix(keep(facts, node, place))
        .advise(format!("copy the files out with `{copy} >volume.tar`, and then use {instead}"))
}
