//! Unhealthy pods. Most of these findings are symptoms of an earlier one.

use serde_json::{Value, json};

use crate::fields::Fields;
use crate::finding::Finding;
use crate::k8s::{Container, Kind, Pod};
use crate::{Facts, Report, Subject};

pub fn check(facts: &Facts, report: &mut Report) {
    for pod in facts.objects.unready_pods().filter(|pod| !pod.node().is_empty() && !facts.is_of_files()) {
        let crash = pod.containers().find_map(|container| Some(crashing(facts, pod, container, container.crash(pod)?)));
        let Some(finding) = crash.or_else(|| waiting(facts, pod)) else { continue };
        let causes = [pod.subject().clone(), Subject::node(pod.node())];
        report.add(finding.caused_by(causes).caused_by(pod.pvcs()).for_workload(pod));
    }
    for deployment in facts.objects.all(Kind::Deployment) {
        let (subject, failure) = (&deployment.subject, deployment.condition("ReplicaFailure"));
        if failure["status"] == "True" {
            let cause = format!("the API server rejects its pods: {}", failure.text("message"));
            let finding = Finding::proved("pods-refused", subject, cause).seen("its ReplicaFailure condition");
            report.add(finding.fix(facts.commands.describe(subject)).transient());
        }
    }
}

fn crashing(facts: &Facts, pod: Pod, container: Container, end: &Value) -> Finding {
    let (subject, name, limit) =
        (pod.subject(), container.name(), container.spec.quantity("resources.limits.memory") as u64);
    if end["reason"] == "OOMKilled" && limit > 0 {
        let cause = format!("the container {name} needs more memory than its limit of {} MiB", limit >> 20);
        let patch = container.patch(json!({ "resources": { "limits": { "memory": format!("{}Mi", limit >> 19) } } }));
        let fix = facts.commands.patch_pod("double the limit", pod, patch);
        return Finding::proved("pod-out-of-memory", subject, cause).seen("the container was OOMKilled").fix(fix);
    }
    let crashes = facts.crashes.iter().filter(|crash| crash.pod == *subject);
    let log = Vec::from_iter(crashes.flat_map(|crash| crash.log.lines()));
    let seen = format!("the container {name} keeps exiting with status {}", end["exitCode"]);
    Finding::symptom("pod-crashing", subject, seen)
        .seen(end.text("message"))
        .seen_all(log[log.len().saturating_sub(4)..].iter().map(|line| format!("its log: {line}")))
        .suggest("read its log", facts.commands.on_object("logs", subject, &["-c", name]))
}

fn waiting(facts: &Facts, pod: Pod) -> Option<Finding> {
    let (subject, describe) = (pod.subject(), facts.commands.describe(pod.subject()));
    if let Some(container) = pod.containers().find(|it| it.waiting_reason() == "CreateContainerConfigError") {
        let message = container.status.text("state.waiting.message");
        let finding = Finding::proved(
            "pod-settings",
            subject,
            format!("the container {} cannot start: {message}", container.name()),
        );
        return Some(finding.seen(container.waiting_reason()).fix(describe).transient());
    }
    let since = pod.condition("Ready").time("lastTransitionTime").or(pod.time("metadata.creationTimestamp"));
    let reasons = ["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox", "Unhealthy", "Failed"];
    // Pulling a large image gives no warning, and a startup probe has a deadline of its own.
    let warning =
        facts.objects.warnings(pod.0, &reasons).next().filter(|message| !message.starts_with("Startup probe"));
    let is_stuck = facts.is_past_grace(since) && (warning.is_some() || facts.after_timeout);
    (is_stuck || facts.objects.node(pod.node()).is_some_and(|node| facts.is_node_down(node)))
        .then(|| Finding::symptom("pod-not-ready", subject, "the pod is not ready").seen_all(warning).fix(describe))
}
