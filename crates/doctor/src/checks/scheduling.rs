//! Why the scheduler has no node for a pod. Its tests are made again here, in its order, to find the one that leaves none.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Value, json};

use super::{Check, mentions};
use crate::fields::{Fields, bare, labels_text, some_of};
use crate::finding::{Finding, Fix};
use crate::matching::{admits, barring_taints, has_labels, required_nodes, terms_text};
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

fn selector(case: &Case, pod: Pod, best: &Object) -> Finding {
    let (nodes, wanted) = (case.objects.all(Kind::Node), pod.at("spec.nodeSelector"));
    if nodes.iter().any(|node| has_labels(node.labels(), wanted)) {
        let cause = format!("no node meets its affinity: {}", terms_text(required_nodes(pod.at("spec"))));
        let drop = case.commands.patch_pod("drop the affinity", pod, json!({ "affinity": { "nodeAffinity": null } }));
        return Finding::proved("node-selector", pod.subject(), cause).fix(drop);
    }
    let values = |key: &str| some_of(BTreeSet::from_iter(nodes.iter().filter_map(|node| node.labels()[key].as_str())));
    let is_free = pod
        .pairs("spec.nodeSelector")
        .all(|(key, value)| best.labels().get(key).map_or(!key.contains("kubernetes.io/"), |own| own == value));
    let label = case.commands.patch(
        &format!("give {} those labels", best.name()),
        &best.subject,
        &json!({ "metadata": { "labels": wanted } }),
    );
    Finding::proved(
        "node-selector",
        pod.subject(),
        format!("no node has the labels that it selects, {}", labels_text(wanted)),
    )
    .seen_all(pod.pairs("spec.nodeSelector").map(|(key, _)| format!("the nodes' values of {key}: {}", values(key))))
    .fix(is_free.then_some(label))
    .fix(case.commands.patch_pod("drop the selector", pod, json!({ "nodeSelector": null })))
}

fn taint(case: &Case, pod: Pod, node: &Object, is_control_plane: bool) -> Finding {
    let taints = barring_taints(pod.at("spec"), node);
    let names = some_of(
        taints.iter().map(|taint| format!("{}={}:{}", taint.text("key"), taint.text("value"), taint.text("effect"))),
    );
    let more = taints
        .iter()
        .map(|taint| json!({ "key": taint["key"], "value": taint.text("value"), "effect": taint["effect"] }));
    let tolerations: Vec<Value> = pod.list("spec.tolerations").iter().cloned().chain(more).collect();
    let fix = case.commands.patch_pod("tolerate it", pod, json!({ "tolerations": tolerations }));
    let cause =
        format!("every node that it may use has a taint that it does not tolerate, as {} has {names}", node.name());
    Finding::proved("taint", pod.subject(), cause).fix(if is_control_plane {
        fix.loosens("it runs beside the cluster's keys")
    } else {
        fix
    })
}

fn resources(case: &Case, pod: Pod, nodes: &[&Object]) -> Option<Finding> {
    let request =
        |container: &Value, resource: &str| crate::fields::amount(&container["resources"]["requests"][resource]);
    let need = |pod: Pod, resource: &str| {
        let lasting: f64 = pod.list("spec.containers").iter().map(|container| request(container, resource)).sum();
        pod.list("spec.initContainers").iter().map(|container| request(container, resource)).fold(lasting, f64::max)
    };
    pod.containers().flat_map(|container| container.spec.pairs("resources.requests")).find_map(|(resource, _)| {
        let mut free: HashMap<&str, f64> = nodes
            .iter()
            .map(|node| (node.name(), crate::fields::amount(&node.at("status.allocatable")[resource])))
            .collect();
        for other in case.objects.all(Kind::Pod).iter().map(Pod).filter(|other| !other.has_ended()) {
            free.entry(other.node()).and_modify(|free| *free -= need(other, resource));
        }
        let (needed, most) = (need(pod, resource), free.into_values().fold(0.0, f64::max));
        let container = pod
            .containers()
            .max_by(|one, other| request(one.spec, resource).total_cmp(&request(other.spec, resource)))?;
        let shown = |amount: f64| match resource.as_str() {
            "cpu" => format!("{}m", (amount * 1e3) as u64),
            "memory" | "ephemeral-storage" => format!("{}Mi", amount as u64 >> 20),
            _ => amount.to_string(),
        };
        let (written, fitting) = (
            &container.spec["resources"]["requests"][resource],
            (request(container.spec, resource) - needed + most) / 2.0,
        );
        let patch = container.patch(json!({ "resources": { "requests": { resource: shown(fitting) } } }));
        let lower =
            (fitting > 0.0 && !resource.contains('/')).then(|| case.commands.patch_pod("request less", pod, patch));
        let cause =
            format!("it requests {} of {resource}, and no node has more than {} free", shown(needed), shown(most));
        let finding = Finding::proved("resources", pod.subject(), cause).seen(format!(
            "its container {} requests {}",
            container.name(),
            bare(written)
        ));
        (needed > most).then(|| finding.fix(lower).fix(Fix::advice("add a node that has that much")))
    })
}

fn spread(case: &Case, pod: Pod, said: &str, nodes: &[&Object]) -> Option<Finding> {
    let mut strict = pod.list("spec.topologySpreadConstraints").to_vec();
    strict.retain(|rule| rule["whenUnsatisfiable"] == "DoNotSchedule");
    let keys: Vec<&str> = strict.iter().map(|rule| rule.text("topologyKey")).collect();
    let cause = match keys.iter().find(|key| nodes.iter().all(|node| node.labels().get(**key).is_none())) {
        Some(key) => format!("it must be spread by {key}, which no node has as a label"),
        None if mentions(said, &["topology spread"]) => {
            format!("its spread by {} allows no more pods on the nodes that can take it", some_of(&keys))
        }
        None => return None,
    };
    let loose = strict.iter().map(
        |rule| json!({ "topologyKey": rule["topologyKey"], "whenUnsatisfiable": "ScheduleAnyway", "minDomains": null }),
    );
    let fix = case.commands.patch_pod(
        "make the spread a preference",
        pod,
        json!({ "topologySpreadConstraints": Vec::from_iter(loose) }),
    );
    Some(Finding::proved("spread", pod.subject(), cause).fix(fix.costs("the pods may all land in one place")))
}
