//! PostgreSQL's data directory, after the kubelet has opened it to the pod's `fsGroup`.
//!
//! The kubelet does that each time that it mounts the volume, so the first start works and every later one fails.

use std::path::Path;

use serde_json::{Value, json};

use super::Check;
use crate::case::Crash;
use crate::fields::Fields;
use crate::finding::Finding;
use crate::{Case, Report};

pub const CHECK: Check = Check { ids: &["volume-fs-group"], run };

fn run(case: &Case, report: &mut Report) {
    case.crashes.iter().for_each(|crash| report.add(explain(case, crash)));
}

fn refused_directory(line: &str) -> Option<&str> {
    let (directory, complaint) = line.split_once("data directory \"")?.1.split_once("\" has ")?;
    ["invalid permissions", "group or world access"].iter().any(|own| complaint.starts_with(own)).then_some(directory)
}

fn explain(case: &Case, crash: &Crash) -> Option<Finding> {
    let (pod, container) = crash.among(&case.objects)?;
    let group = pod.number("spec.securityContext.fsGroup")?;
    let (said, directory) = crash.log.lines().find_map(|line| Some((line, refused_directory(line)?)))?;
    let holds_it = |mount: &&Value| Path::new(directory).starts_with(mount.text("mountPath"));
    let mount =
        container.spec.list("volumeMounts").iter().filter(holds_it).max_by_key(|own| own.text("mountPath").len())?;
    // `fsGroupChangePolicy: OnRootMismatch` would not undo what has been done.
    let closing = json!({
        "name": "close-data-directory",
        "image": container.spec["image"],
        "imagePullPolicy": container.spec["imagePullPolicy"],
        "command": ["sh", "-c", r#"[ ! -d "$1" ] || chmod 0700 "$1""#, "sh", directory],
        "securityContext": container.spec["securityContext"],
        "volumeMounts": [mount],
    });
    let advice = "close it again before each start, as PostgreSQL's official image does";
    let cause = format!("at each mount the kubelet opens {directory} to the pod's fsGroup, which PostgreSQL refuses");
    let finding = Finding::proved("volume-fs-group", pod.subject(), cause)
        .seen(format!("its log: {said}"))
        .seen(format!("its fsGroup is {group}"))
        .fix(case.commands.patch_pod(advice, pod, json!({ "initContainers": [closing] })));
    Some(pod.with_its_kin(finding))
}
