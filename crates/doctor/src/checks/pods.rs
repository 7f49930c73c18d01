//! Pods that are not well. Mostly these are the symptoms of what an earlier check has found.

use super::Check;
use crate::fields::Fields;
use crate::finding::{Finding, Fix};
use crate::objects::Kind;
use crate::pods::Pod;
use crate::{Case, Report, Subject};

pub const CHECK: Check =
    Check { ids: &["pod-out-of-memory", "pod-settings", "pod-crashing", "pod-not-ready", "pods-refused"], run };

fn run(case: &Case, report: &mut Report) {
    for pod in case.objects.unready_pods().filter(|pod| !pod.node().is_empty() && !case.is_of_files()) {
        let finding = fault(case, pod)
            .map(|finding| finding.follows([pod.subject().clone(), Subject::node(pod.node())]).follows(pod.claims()));
        report.add(finding.map(|finding| pod.with_its_kin(finding)));
    }
    for deployment in case.objects.all(Kind::Deployment) {
        let failure = deployment.condition("ReplicaFailure");
        if failure["status"] == "True" {
            let finding = Finding::proved(
                "pods-refused",
                &deployment.subject,
                format!("the API refuses its pods: {}", failure.text("message")),
            );
            report.add(
                finding
                    .seen("its condition ReplicaFailure")
                    .fix(case.commands.describe(&deployment.subject))
                    .may_pass(),
            );
        }
    }
}

fn fault(case: &Case, pod: Pod) -> Option<Finding> {
    let (subject, describe) = (pod.subject(), || case.commands.describe(pod.subject()));
    if let Some((container, end)) = pod.containers().find_map(|container| Some((container, container.crash(pod)?))) {
        let (name, limit) = (container.name(), container.spec.quantity("resources.limits.memory") as u64);
        if end["reason"] == "OOMKilled" && limit > 0 {
            let patch = container
                .patch(serde_json::json!({ "resources": { "limits": { "memory": format!("{}Mi", limit >> 19) } } }));
            let finding = Finding::proved(
                "pod-out-of-memory",
                subject,
                format!("{name} needs more than its limit of {} MiB", limit >> 20),
            );
            return Some(finding.seen("it was OOMKilled").fix(case.commands.patch_pod("double the limit", pod, patch)));
        }
        let log = Vec::from_iter(
            case.crashes.iter().filter(|crash| crash.pod == *subject).flat_map(|crash| crash.log.lines()),
        );
        let finding = Finding::symptom(
            "pod-crashing",
            subject,
            format!("{name} keeps ending, with the status {}", end["exitCode"]),
        );
        let finding = finding
            .seen(end.text("message"))
            .seen_all(log[log.len().saturating_sub(4)..].iter().map(|line| format!("its log: {line}")));
        return Some(finding.fix(Fix::run("read its log", case.commands.about("logs", subject, &["-c", name]))));
    }
    if let Some(container) = pod.containers().find(|container| container.waiting() == "CreateContainerConfigError") {
        let cause =
            format!("{} cannot be started: {}", container.name(), container.status.text("state.waiting.message"));
        return Some(
            Finding::proved("pod-settings", subject, cause)
                .seen("CreateContainerConfigError")
                .fix(describe())
                .may_pass(),
        );
    }
    let since = pod.condition("Ready").time("lastTransitionTime").or(pod.time("metadata.creationTimestamp"));
    let warning = case
        .objects
        .warnings(pod.0, &["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox", "Unhealthy", "Failed"])
        .next();
    let node = case.objects.get(Kind::Node, "", pod.node());
    let is_cut_off =
        node.is_some_and(|node| node.condition("Ready")["status"] != "True" && !case.is_coming_or_going(node));
    // A large image gives no warning, and a start-up probe has a deadline of its own.
    let warning = warning.filter(|said| !said.starts_with("Startup probe"));
    let finding = Finding::symptom("pod-not-ready", subject, "it is not ready").seen_all(warning).fix(describe());
    (is_cut_off || case.has_lasted(since) && (warning.is_some() || case.is_overdue)).then_some(finding)
}
