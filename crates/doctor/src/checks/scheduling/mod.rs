//! Why the scheduler has no node for a pod. Its tests are made again here, in its order, to find the one that leaves none.

mod obstacles;

use std::collections::HashSet;

use serde_json::Value;

use self::obstacles::{resources, selector, spread, taint};
use super::{Check, mentions};
use crate::fields::{Fields, some_of};
use crate::finding::{Finding, Fix};
use crate::matching::{admits, barring_taints, has_labels, required_nodes};
use crate::objects::{Kind, Object};
use crate::pods::Pod;
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check {
    ids: &["claim-missing", "node-selector", "node-cordoned", "taint", "resources", "spread", "pod-unschedulable"],
    run,
};

/// The rest get only the scheduler's words.
const WORKLOADS: usize = 100;

fn run(case: &Case, report: &mut Report) {
    let (objects, mut seen) = (&case.objects, HashSet::new());
    let changing: HashSet<&str> =
        objects.all(Kind::Pod).iter().filter(|pod| pod.is_leaving()).map(Object::namespace).collect();
    let sick = objects.all(Kind::Node).iter().filter(|node| node.list("spec.taints").iter().any(is_of_sickness));
    let sick: Vec<Subject> = sick.map(|node| node.subject.clone()).collect();
    // A cloud may be adding the node that a pod waits for.
    let is_of_a_cloud = |node: &Object| {
        node.text("spec.providerID").split_once("://").is_some_and(|(name, _)| !["kind", "k3s"].contains(&name))
    };
    let may_grow = objects.all(Kind::Node).iter().any(is_of_a_cloud);
    for pod in objects.pods().filter(|pod| pod.condition("PodScheduled")["reason"] == "Unschedulable") {
        let (said, is_asked_for) = (pod.condition("PodScheduled").text("message"), case.focus.contains(pod.subject()));
        let is_new = !case.has_lasted(pod.time("metadata.creationTimestamp"));
        if may_grow && is_new && !is_asked_for {
            continue;
        }
        // A rollout's new pod may be waiting for the place of an old one.
        let is_waiting = is_new && changing.contains(pod.0.namespace());
        let is_looked_into = seen.insert(pod.owner()) && seen.len() <= WORKLOADS || is_asked_for;
        let cause = is_looked_into.then(|| cause(case, pod, said, is_waiting)).flatten();
        let is_passing = is_waiting || is_new && mentions(said, &["unbound immediate"]);
        let symptom = || {
            let finding = Finding::symptom("pod-unschedulable", pod.subject(), "no node can take it");
            finding.fix(case.commands.describe(pod.subject())).follows(pod.claims()).follows(sick.clone())
        };
        let finding = cause.or_else(|| (!is_passing).then(symptom));
        report.add(finding.map(|finding| pod.with_its_kin(finding.seen(format!("the scheduler: {said}")))));
    }
}

/// Kubernetes sets these itself, on a node that is not well.
fn is_of_sickness(taint: &Value) -> bool {
    taint.text("key").starts_with("node.kubernetes.io/") && taint["key"] != "node.kubernetes.io/unschedulable"
}

fn cause(case: &Case, pod: Pod, said: &str, is_waiting: bool) -> Option<Finding> {
    let (objects, spec) = (&case.objects, pod.at("spec"));
    let is_missing = |claim: &Subject| {
        objects.sees(Kind::Claim, &claim.namespace) && objects.get(Kind::Claim, &claim.namespace, &claim.name).is_none()
    };
    if let Some(claim) = pod.claims().find(is_missing) {
        let known = some_of(objects.within(Kind::Claim, &claim.namespace).iter().map(Object::name));
        let finding = Finding::proved(
            "claim-missing",
            pod.subject(),
            format!("it mounts the claim {}, which does not exist", claim.name),
        );
        return Some(
            finding
                .seen(format!("its namespace has {known}"))
                .fix(Fix::advice("make that claim, or correct `claimName`")),
        );
    }
    let mut nodes: Vec<&Object> = objects.all(Kind::Node).iter().collect();
    nodes.sort_by_key(|node| barring_taints(spec, node).len());
    let best = *nodes.first()?;
    nodes.retain(|node| has_labels(node.labels(), &spec["nodeSelector"]) && admits(required_nodes(spec), node));
    let Some(first) = nodes.first().copied() else { return Some(selector(case, pod, best)) };
    if nodes.iter().any(|node| node.list("spec.taints").iter().any(is_of_sickness)) {
        return None;
    }
    let is_cordoned = |node: &&&Object| {
        barring_taints(spec, node).iter().map(|taint| taint.text("key")).eq(["node.kubernetes.io/unschedulable"])
    };
    let (cordoned, is_kept_for_control) = (nodes.iter().find(is_cordoned).copied(), |node: &Object| {
        barring_taints(spec, node).iter().any(|taint| taint.text("key").starts_with("node-role.kubernetes.io/"))
    });
    let worker = nodes.iter().copied().find(|node| !is_kept_for_control(node));
    nodes.retain(|node| barring_taints(spec, node).is_empty());
    match cordoned {
        Some(node) if nodes.is_empty() => {
            let finding = Finding::proved(
                "node-cordoned",
                pod.subject(),
                format!("the node that could take it, {}, is cordoned", node.name()),
            );
            Some(finding.fix(Fix::run(
                "if its maintenance is over, uncordon it",
                case.commands.about("uncordon", &node.subject, &[]),
            )))
        }
        _ if nodes.is_empty() => Some(taint(case, pod, worker.unwrap_or(first), worker.is_none())),
        _ if is_waiting => None,
        _ => resources(case, pod, &nodes).or_else(|| spread(case, pod, said, &nodes)),
    }
}
