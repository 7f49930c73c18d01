//! Kubernetes' rules for matching labels, nodes, taints, PVCs and PVs.

use serde_json::Value;

use super::Object;
use crate::fields::{Fields, unquoted};

/// For a plain map, as a Service's selector is.
pub fn has_labels(labels: &Value, wanted: &Value) -> bool {
    let is_same = |actual: &Value, value: &Value| {
        actual == value || actual.is_string() != value.is_string() && unquoted(actual) == unquoted(value)
    };
    wanted
        .as_object()
        .into_iter()
        .flatten()
        .all(|(key, value)| labels.get(key).is_some_and(|actual| is_same(actual, value)))
}

fn holds(expression: &Value, value: Option<&str>) -> bool {
    let values = expression.strings("values");
    let numbers = || value?.parse::<i64>().ok().zip(values.first()?.parse::<i64>().ok());
    match expression.text("operator") {
        "In" => value.is_some_and(|value| values.contains(&value)),
        "NotIn" => value.is_none_or(|value| !values.contains(&value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(actual, bound)| actual > bound),
        "Lt" => numbers().is_some_and(|(actual, bound)| actual < bound),
        _ => false,
    }
}

/// For `matchLabels` and `matchExpressions`.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    let is_met = |expression: &Value| holds(expression, labels[expression.text("key")].as_str());
    has_labels(labels, &selector["matchLabels"]) && selector.list("matchExpressions").iter().all(is_met)
}

/// For `nodeSelectorTerms`, of which any one may match.
pub fn node_matches(terms: &[Value], node: &Object) -> bool {
    let is_named = |term: &Value| term.list("matchFields").iter().all(|field| holds(field, Some(node.name())));
    terms.is_empty() || terms.iter().any(|term| selects(term, node.labels()) && is_named(term))
}

pub fn required_node_terms(pod_spec: &Value) -> &[Value] {
    pod_spec.list("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms")
}

pub fn pv_node_terms(pv: &Object) -> &[Value] {
    pv.list("spec.nodeAffinity.required.nodeSelectorTerms")
}

pub fn terms_text(terms: &[Value]) -> String {
    let one = |rule: &Value| [rule.text("key"), rule.text("operator"), &rule.strings("values").join(",")].join(" ");
    let term = |term: &Value| {
        Vec::from_iter(term.list("matchExpressions").iter().chain(term.list("matchFields")).map(one)).join(" and ")
    };
    terms.iter().map(term).collect::<Vec<_>>().join(", or ")
}

pub fn untolerated_taints<'a>(pod_spec: &Value, node: &'a Object) -> Vec<&'a Value> {
    let tolerates = |toleration: &Value, taint: &Value| {
        let agrees = |key| ["", taint.text(key)].contains(&toleration.text(key));
        agrees("key")
            && agrees("effect")
            && (toleration["operator"] == "Exists" || toleration.text("value") == taint.text("value"))
    };
    let bars = |taint: &&Value| {
        taint["effect"] != "PreferNoSchedule" && !pod_spec.list("tolerations").iter().any(|one| tolerates(one, taint))
    };
    node.list("spec.taints").iter().filter(bars).collect()
}

/// A way in which a PV is not what a PVC asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mismatch {
    Released,
    Taken,
    AccessMode,
    Size,
    VolumeMode,
    Selector,
}

pub fn volume_mode(object: &Object) -> &str {
    object.at("spec.volumeMode").as_str().unwrap_or("Filesystem")
}

pub fn mismatches(pvc: &Object, pv: &Object) -> Vec<Mismatch> {
    let is_released = ["Released", "Failed"].contains(&pv.phase());
    let claim_ref = (pv.text("spec.claimRef.namespace"), pv.text("spec.claimRef.name"));
    let offered = pv.strings("spec.accessModes");
    let all = [
        (Mismatch::Released, is_released),
        (Mismatch::Taken, !is_released && !claim_ref.1.is_empty() && claim_ref != (pvc.namespace(), pvc.name())),
        (Mismatch::AccessMode, !pvc.strings("spec.accessModes").iter().all(|mode| offered.contains(mode))),
        (Mismatch::Size, pvc.quantity("spec.resources.requests.storage") > pv.quantity("spec.capacity.storage")),
        (Mismatch::VolumeMode, volume_mode(pvc) != volume_mode(pv)),
        (Mismatch::Selector, !selects(pvc.at("spec.selector"), pv.labels())),
    ];
    all.into_iter().filter_map(|(mismatch, holds)| holds.then_some(mismatch)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::Kind;

    #[test]
    fn expressions_and_tolerations_mean_what_they_do_to_the_scheduler() {
        let taints = json!([{ "key": "gpu", "value": "a", "effect": "NoSchedule" }, { "key": "x", "effect": "PreferNoSchedule" }]);
        let node = Object::new(
            Kind::Node,
            json!({ "metadata": { "name": "n", "labels": { "size": "5" } }, "spec": { "taints": taints } }),
        );
        for (key, operator, value, is_met) in [
            ("size", "In", "5", true),
            ("size", "NotIn", "5", false),
            ("zone", "NotIn", "a", true),
            ("zone", "Exists", "", false),
            ("size", "Gt", "4", true),
            ("size", "Lt", "5", false),
        ] {
            let term = json!({ "matchExpressions": [{ "key": key, "operator": operator, "values": [value] }] });
            assert_eq!(node_matches(&[term], &node), is_met, "{key} {operator} {value}");
        }
        for (toleration, barring) in [
            (json!({ "operator": "Exists" }), 0),
            (json!({ "key": "gpu", "value": "a" }), 0),
            (json!({ "key": "gpu", "value": "b" }), 1),
            (json!({ "key": "gpu", "operator": "Exists", "effect": "NoExecute" }), 1),
        ] {
            assert_eq!(
                untolerated_taints(&json!({ "tolerations": [toleration] }), &node).len(),
                barring,
                "{toleration}"
            );
        }
    }
}
