//! Finding the PersistentVolumes that a PVC could bind to, without trying every pair.

use std::collections::HashMap;

use serde_json::Value;

use super::matching::{node_matches, pv_node_terms, selects, volume_mode};
use super::{Kind, Object, Objects};
use crate::fields::{Fields, unquoted};

type Lists<'a, Key> = HashMap<Key, Vec<&'a Object>>;

pub struct PvIndex<'a> {
    objects: &'a Objects,
    by_class: Lists<'a, &'a str>,
    /// By StorageClass, and a label's key and value.
    by_label: Lists<'a, (&'a str, &'a str, String)>,
    /// By StorageClass, and the namespace and name in `claimRef`.
    by_claim_ref: Lists<'a, [&'a str; 3]>,
    /// By StorageClass and selector.
    shortlists: Lists<'a, (&'a str, String)>,
}

impl<'a> PvIndex<'a> {
    /// Whether a PV's node affinity matches no node.
    pub fn has_no_node(&self, pv: &Object) -> bool {
        let (nodes, terms) = (self.objects.all(Kind::Node), pv_node_terms(pv));
        let values =
            terms.iter().flat_map(|term| term.list("matchExpressions")).flat_map(|rule| rule.strings("values"));
        let named = values.filter_map(|name| self.objects.node(name));
        !nodes.is_empty() && !named.chain(nodes).any(|node| node_matches(terms, node))
    }

    pub fn of(objects: &'a Objects) -> Self {
        let (mut by_class, mut by_label, mut by_claim_ref) = (Lists::new(), Lists::new(), Lists::new());
        for pv in objects.all(Kind::Pv) {
            by_class.entry(pv.storage_class()).or_default().push(pv);
            for (key, value) in pv.pairs("metadata.labels") {
                by_label.entry((pv.storage_class(), key.as_str(), unquoted(value))).or_default().push(pv);
            }
            let claim_ref = [pv.storage_class(), pv.text("spec.claimRef.namespace"), pv.text("spec.claimRef.name")];
            by_claim_ref.entry(claim_ref).or_default().push(pv);
        }
        Self { objects, by_class, by_label, by_claim_ref, shortlists: Lists::new() }
    }

    /// The PVs of the PVC's StorageClass, or the one that the PVC names.
    pub fn candidates(&self, pvc: &'a Object) -> impl Iterator<Item = &'a Object> + use<'a, '_> {
        let (all, named) = match pvc.text("spec.volumeName") {
            "" => (self.by_class.get(pvc.storage_class()), None),
            _ => (None, self.objects.pv_of(pvc)),
        };
        all.into_iter().flatten().copied().chain(named)
    }

    /// A few of the candidates, among which is the best fit.
    pub fn shortlist(&mut self, pvc: &'a Object) -> Vec<&'a Object> {
        if !pvc.text("spec.volumeName").is_empty() {
            return self.candidates(pvc).collect();
        }
        let mut all =
            self.by_claim_ref.get(&[pvc.storage_class(), pvc.namespace(), pvc.name()]).cloned().unwrap_or_default();
        for selector in [pvc.at("spec.selector"), &Value::Null] {
            let key = (pvc.storage_class(), selector.to_string());
            if !self.shortlists.contains_key(&key) {
                let selected =
                    self.narrowest(pvc.storage_class(), selector).filter(|item| selects(selector, item.labels()));
                let largest = self.largest_of_each_kind(selected);
                self.shortlists.insert(key.clone(), largest);
            }
            all.extend(&self.shortlists[&key]);
        }
        all
    }

    /// The fewest PVs among which are all that `selector` selects.
    fn narrowest(&self, class: &'a str, selector: &'a Value) -> impl Iterator<Item = &'a Object> + use<'a, '_> {
        let having = |key: &'a str, values: &[Value]| {
            Vec::from_iter(values.iter().filter_map(|value| self.by_label.get(&(class, key, unquoted(value)))))
        };
        let labels = selector.pairs("matchLabels").map(|(key, value)| having(key, std::slice::from_ref(value)));
        let lists = selector.list("matchExpressions").iter().filter(|item| item["operator"] == "In");
        let choices = labels.chain(lists.map(|item| having(item.text("key"), item.list("values"))));
        let fewest = choices.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        fewest.unwrap_or_else(|| Vec::from_iter(self.by_class.get(class))).into_iter().flatten().copied()
    }

    /// Of PVs that differ only in size, the largest serves every PVC that another does.
    fn largest_of_each_kind(&self, pvs: impl Iterator<Item = &'a Object>) -> Vec<&'a Object> {
        let (mut largest, size) = (HashMap::new(), |pv: &Object| pv.quantity("spec.capacity.storage"));
        for pv in pvs {
            let state = (pv.phase(), pv.text("spec.claimRef.name").is_empty());
            let kind = (pv.strings("spec.accessModes"), volume_mode(pv), state, self.has_no_node(pv));
            let best = largest.entry(kind).or_insert(pv);
            if size(pv) > size(best) {
                *best = pv;
            }
        }
        let mut all = Vec::from_iter(largest.into_values());
        all.sort_by_key(|pv| pv.name());
        all
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::k8s::matching::{Mismatch, mismatches};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..ProptestConfig::with_cases(300) })]

        #[test]
        fn the_shortlist_has_the_best_fit(pvs in prop::collection::vec(prop::array::uniform5(0..3usize), 1..14), ask in [0..3usize, 0..3, 0..4]) {
            let pv = |(name, [mode, size, label, claim_ref, phase]): (usize, [usize; 5])| {
                let (claim_ref, phase) = (["", "own", "other"][claim_ref], ["Available", "", "Released"][phase]);
                let spec = json!({ "accessModes": [mode.to_string()], "capacity": { "storage": size }, "claimRef": { "namespace": "default", "name": claim_ref } });
                let metadata = json!({ "name": name.to_string(), "labels": { "a": label.to_string() } });
                Object::new(Kind::Pv, json!({ "metadata": metadata, "spec": spec, "status": { "phase": phase } }))
            };
            let mut objects = Objects::default();
            objects.put(Kind::Pv, pvs.into_iter().enumerate().map(pv).collect(), None);
            let among = |operator| json!({ "matchExpressions": [{ "key": "a", "operator": operator, "values": ["0", "1"] }] });
            let selector = &[Value::Null, json!({ "matchLabels": { "a": "1" } }), among("In"), among("NotIn")][ask[2]];
            let spec = json!({ "accessModes": [ask[0].to_string()], "resources": { "requests": { "storage": ask[1] } }, "selector": selector });
            let pvc = Object::new(Kind::Pvc, json!({ "metadata": { "name": "own" }, "spec": spec }));
            let distance = |pv| (mismatches(&pvc, pv).contains(&Mismatch::Taken), mismatches(&pvc, pv).len());
            let mut index = PvIndex::of(&objects);
            let best = index.candidates(&pvc).map(distance).min();
            prop_assert_eq!(index.shortlist(&pvc).into_iter().map(distance).min(), best);
        }
    }
}
