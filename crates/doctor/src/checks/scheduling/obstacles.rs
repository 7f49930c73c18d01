//! What keeps a pod from the nodes, in words and with its fix: one function for each of the scheduler's tests.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::Case;
use crate::checks::mentions;
use crate::fields::{Fields, amount, bare, labels_text, some_of};
use crate::finding::{Finding, Fix};
use crate::matching::{barring_taints, has_labels, required_nodes, terms_text};
use crate::objects::{Kind, Object};
use crate::pods::Pod;

pub fn selector(case: &Case, pod: Pod, best: &Object) -> Finding {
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

pub fn taint(case: &Case, pod: Pod, node: &Object, is_control_plane: bool) -> Finding {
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

pub fn resources(case: &Case, pod: Pod, nodes: &[&Object]) -> Option<Finding> {
    let request = |container: &Value, resource: &str| amount(&container["resources"]["requests"][resource]);
    let need = |pod: Pod, resource: &str| {
        let lasting: f64 = pod.list("spec.containers").iter().map(|container| request(container, resource)).sum();
        pod.list("spec.initContainers").iter().map(|container| request(container, resource)).fold(lasting, f64::max)
    };
    pod.containers().flat_map(|container| container.spec.pairs("resources.requests")).find_map(|(resource, _)| {
        let mut free: HashMap<&str, f64> =
            nodes.iter().map(|node| (node.name(), amount(&node.at("status.allocatable")[resource]))).collect();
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

pub fn spread(case: &Case, pod: Pod, said: &str, nodes: &[&Object]) -> Option<Finding> {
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
