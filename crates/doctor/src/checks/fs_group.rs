//! PostgreSQL's data directory, after the kubelet has made it writable for the pod's `fsGroup`.
//!
//! The kubelet does that each time it mounts the volume, so the first start works and every later one fails.

use std::path::Path;

use serde_json::json;

use crate::fields::Fields;
use crate::finding::Finding;
use crate::k8s::{Container, Pod};
use crate::{Facts, Report};

pub fn check(facts: &Facts, report: &mut Report) {
    facts.crashes().for_each(|(crash, pod, container)| report.add(explain(facts, &crash.log, pod, container)));
}

fn refused_directory(line: &str) -> Option<&str> {
    let (directory, complaint) = line.split_once("data directory \"")?.1.split_once("\" has ")?;
    ["invalid permissions", "group or world access"].iter().any(|text| complaint.starts_with(text)).then_some(directory)
}

fn explain(facts: &Facts, log: &str, pod: Pod, container: Container) -> Option<Finding> {
    let group = pod.number("spec.securityContext.fsGroup")?;
    let (line, directory) = log.lines().find_map(|line| Some((line, refused_directory(line)?)))?;
    let mounts = container.mounts().filter(|mount| Path::new(directory).starts_with(mount.text("mountPath")));
    let mount = mounts.max_by_key(|mount| mount.text("mountPath").len())?;
    // `fsGroupChangePolicy: OnRootMismatch` would not undo the change.
    let init = json!({
        "name": "close-data-directory",
        "image": container.spec["image"],
        "imagePullPolicy": container.spec["imagePullPolicy"],
        "command": ["sh", "-c", r#"[ ! -d "$1" ] || chmod 0700 "$1""#, "sh", directory],
        "securityContext": container.spec["securityContext"],
        "volumeMounts": [mount],
    });
    let advice = "reset the directory's mode before each start, as PostgreSQL's official image does";
    let cause = format!("at each mount the kubelet opens {directory} to the pod's fsGroup, which PostgreSQL refuses");
    let finding = Finding::proved("volume-fs-group", pod.subject(), cause)
        .seen(format!("its log: {line}"))
        .seen(format!("its fsGroup is {group}"));
    Some(finding.fix(facts.commands.patch_pod(advice, pod, json!({ "initContainers": [init] }))).for_workload(pod))
}
