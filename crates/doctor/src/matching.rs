//! Kubernetes' rules for what goes with what.

use serde_json::Value;

use crate::fields::{Fields, bare};
use crate::objects::Object;

/// For a plain map, as a Service's selector is.
pub fn has_labels(labels: &Value, wanted: &Value) -> bool {
    let is_same =
        |own: &Value, value: &Value| own == value || own.is_string() != value.is_string() && bare(own) == bare(value);
    wanted.as_object().into_iter().flatten().all(|(key, value)| labels.get(key).is_some_and(|own| is_same(own, value)))
}

fn holds(expression: &Value, value: Option<&str>) -> bool {
    let values = expression.words("values");
    let numbers = || value?.parse::<i64>().ok().zip(values.first()?.parse::<i64>().ok());
    match expression.text("operator") {
        "In" => value.is_some_and(|value| values.contains(&value)),
        "NotIn" => value.is_none_or(|value| !values.contains(&value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(own, bound)| own > bound),
        "Lt" => numbers().is_some_and(|(own, bound)| own < bound),
        _ => false,
    }
}

/// For `matchLabels` and `matchExpressions`.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    let is_met = |expression: &Value| holds(expression, labels[expression.text("key")].as_str());
    has_labels(labels, &selector["matchLabels"]) && selector.list("matchExpressions").iter().all(is_met)
}

/// For `nodeSelectorTerms`, of which any will do.
pub fn admits(terms: &[Value], node: &Object) -> bool {
    let is_named = |term: &Value| term.list("matchFields").iter().all(|field| holds(field, Some(node.name())));
    terms.is_empty() || terms.iter().any(|term| selects(term, node.labels()) && is_named(term))
}

pub fn required_nodes(pod_spec: &Value) -> &[Value] {
    pod_spec.list("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms")
}

pub fn nodes_of_volume(volume: &Object) -> &[Value] {
    volume.list("spec.nodeAffinity.required.nodeSelectorTerms")
}

pub fn terms_text(terms: &[Value]) -> String {
    let one = |own: &Value| format!("{} {} {}", own.text("key"), own.text("operator"), own.words("values").join(","));
    let term = |term: &Value| {
        Vec::from_iter(term.list("matchExpressions").iter().chain(term.list("matchFields")).map(one)).join(" and ")
    };
    terms.iter().map(term).collect::<Vec<_>>().join(", or ")
}

/// Those that keep the pod off the node.
pub fn barring_taints<'a>(pod_spec: &Value, node: &'a Object) -> Vec<&'a Value> {
    let tolerates = |toleration: &Value, taint: &Value| {
        let agrees = |key| ["", taint.text(key)].contains(&toleration.text(key));
        agrees("key")
            && agrees("effect")
            && (toleration["operator"] == "Exists" || toleration.text("value") == taint.text("value"))
    };
    let bars = |taint: &&Value| {
        taint["effect"] != "PreferNoSchedule" && !pod_spec.list("tolerations").iter().any(|own| tolerates(own, taint))
    };
    node.list("spec.taints").iter().filter(bars).collect()
}

/// A way in which a volume is not what a claim asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Misfit {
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

pub fn misfits(claim: &Object, volume: &Object) -> Vec<Misfit> {
    let is_released = ["Released", "Failed"].contains(&volume.text("status.phase"));
    let holder = (volume.text("spec.claimRef.namespace"), volume.text("spec.claimRef.name"));
    let offered = volume.words("spec.accessModes");
    let all = [
        (Misfit::Released, is_released),
        (Misfit::Taken, !is_released && !holder.1.is_empty() && holder != (claim.namespace(), claim.name())),
        (Misfit::AccessMode, !claim.words("spec.accessModes").iter().all(|mode| offered.contains(mode))),
        (Misfit::Size, claim.quantity("spec.resources.requests.storage") > volume.quantity("spec.capacity.storage")),
        (Misfit::VolumeMode, volume_mode(claim) != volume_mode(volume)),
        (Misfit::Selector, !selects(claim.at("spec.selector"), volume.labels())),
    ];
    all.into_iter().filter_map(|(misfit, holds)| holds.then_some(misfit)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::Kind;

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
            assert_eq!(admits(&[term], &node), is_met, "{key} {operator} {value}");
        }
        for (toleration, barring) in [
            (json!({ "operator": "Exists" }), 0),
            (json!({ "key": "gpu", "value": "a" }), 0),
            (json!({ "key": "gpu", "value": "b" }), 1),
            (json!({ "key": "gpu", "operator": "Exists", "effect": "NoExecute" }), 1),
        ] {
            assert_eq!(barring_taints(&json!({ "tolerations": [toleration] }), &node).len(), barring, "{toleration}");
        }
    }
}
