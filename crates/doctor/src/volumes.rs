//! Finding the PersistentVolumes that a PVC could bind to, without trying every pair.

use std::collections::HashMap;

use serde_json::Value;

use crate::Case;
use crate::fields::{Fields, bare};
use crate::matching::{admits, nodes_of_volume, selects, volume_mode};
use crate::objects::{Kind, Object};

type Lists<'a, Key> = HashMap<Key, Vec<&'a Object>>;

pub struct Volumes<'a> {
    case: &'a Case,
    by_class: Lists<'a, &'a str>,
    /// By class, and a label's key and value.
    by_label: Lists<'a, (&'a str, &'a str, String)>,
    /// By class, and the namespace and name in `claimRef`.
    by_holder: Lists<'a, [&'a str; 3]>,
    /// By class and selector.
    shortlists: Lists<'a, (&'a str, String)>,
}

fn class(object: &Object) -> &str {
    object.text("spec.storageClassName")
}

/// Whether it is tied to a node that does not exist.
pub fn is_nowhere(case: &Case, volume: &Object) -> bool {
    let (nodes, terms) = (case.objects.all(Kind::Node), nodes_of_volume(volume));
    let values = terms.iter().flat_map(|term| term.list("matchExpressions")).flat_map(|own| own.words("values"));
    let named = values.filter_map(|name| case.objects.get(Kind::Node, "", name));
    !nodes.is_empty() && !named.chain(nodes).any(|node| admits(terms, node))
}

impl<'a> Volumes<'a> {
    pub fn of(case: &'a Case) -> Self {
        let (mut by_class, mut by_label, mut by_holder) = (Lists::new(), Lists::new(), Lists::new());
        for volume in case.objects.all(Kind::Volume) {
            by_class.entry(class(volume)).or_default().push(volume);
            for (key, value) in volume.pairs("metadata.labels") {
                by_label.entry((class(volume), key.as_str(), bare(value))).or_default().push(volume);
            }
            let holder = [class(volume), volume.text("spec.claimRef.namespace"), volume.text("spec.claimRef.name")];
            by_holder.entry(holder).or_default().push(volume);
        }
        Self { case, by_class, by_label, by_holder, shortlists: Lists::new() }
    }

    /// The volumes of its class, or the one that it names.
    pub fn candidates(&self, claim: &'a Object) -> impl Iterator<Item = &'a Object> + use<'a, '_> {
        let (all, named) = match claim.text("spec.volumeName") {
            "" => (self.by_class.get(class(claim)), None),
            name => (None, self.case.objects.get(Kind::Volume, "", name)),
        };
        all.into_iter().flatten().copied().chain(named)
    }

    /// Some of the candidates. No other is a better fit than all of these.
    pub fn shortlist(&mut self, claim: &'a Object) -> Vec<&'a Object> {
        if !claim.text("spec.volumeName").is_empty() {
            return self.candidates(claim).collect();
        }
        let mut all = self.by_holder.get(&[class(claim), claim.namespace(), claim.name()]).cloned().unwrap_or_default();
        for selector in [claim.at("spec.selector"), &Value::Null] {
            let key = (class(claim), selector.to_string());
            if !self.shortlists.contains_key(&key) {
                let selected = self.narrowest(class(claim), selector).filter(|own| selects(selector, own.labels()));
                let largest = self.largest_of_each_kind(selected);
                self.shortlists.insert(key.clone(), largest);
            }
            all.extend(&self.shortlists[&key]);
        }
        all
    }

    /// The fewest volumes among which are all that `selector` selects.
    fn narrowest(&self, class: &'a str, selector: &'a Value) -> impl Iterator<Item = &'a Object> + use<'a, '_> {
        let having = |key: &'a str, values: &[Value]| {
            Vec::from_iter(values.iter().filter_map(|value| self.by_label.get(&(class, key, bare(value)))))
        };
        let labels = selector.pairs("matchLabels").map(|(key, value)| having(key, std::slice::from_ref(value)));
        let lists = selector.list("matchExpressions").iter().filter(|own| own["operator"] == "In");
        let choices = labels.chain(lists.map(|own| having(own.text("key"), own.list("values"))));
        let fewest = choices.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        fewest.unwrap_or_else(|| Vec::from_iter(self.by_class.get(class))).into_iter().flatten().copied()
    }

    /// Of volumes that differ only in size, the largest serves every PVC that another does.
    fn largest_of_each_kind(&self, volumes: impl Iterator<Item = &'a Object>) -> Vec<&'a Object> {
        let (mut largest, size) = (HashMap::new(), |volume: &Object| volume.quantity("spec.capacity.storage"));
        for volume in volumes {
            let state = (volume.text("status.phase"), volume.text("spec.claimRef.name").is_empty());
            let kind = (volume.words("spec.accessModes"), volume_mode(volume), state, is_nowhere(self.case, volume));
            let best = largest.entry(kind).or_insert(volume);
            if size(volume) > size(best) {
                *best = volume;
            }
        }
        let mut all = Vec::from_iter(largest.into_values());
        all.sort_by_key(|volume| volume.name());
        all
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::matching::{Misfit, misfits};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..ProptestConfig::with_cases(300) })]

        #[test]
        fn the_shortlist_has_the_best_fit(volumes in prop::collection::vec(prop::array::uniform5(0..3usize), 1..14), ask in [0..3usize, 0..3, 0..4]) {
            let volume = |(name, [mode, size, label, holder, phase]): (usize, [usize; 5])| {
                let (holder, phase) = (["", "own", "other"][holder], ["Available", "", "Released"][phase]);
                let spec = json!({ "accessModes": [mode.to_string()], "capacity": { "storage": size }, "claimRef": { "namespace": "default", "name": holder } });
                let metadata = json!({ "name": name.to_string(), "labels": { "a": label.to_string() } });
                Object::new(Kind::Volume, json!({ "metadata": metadata, "spec": spec, "status": { "phase": phase } }))
            };
            let mut case = Case::default();
            case.objects.put(Kind::Volume, volumes.into_iter().enumerate().map(volume).collect(), None);
            let among = |operator| json!({ "matchExpressions": [{ "key": "a", "operator": operator, "values": ["0", "1"] }] });
            let selector = &[Value::Null, json!({ "matchLabels": { "a": "1" } }), among("In"), among("NotIn")][ask[2]];
            let spec = json!({ "accessModes": [ask[0].to_string()], "resources": { "requests": { "storage": ask[1] } }, "selector": selector });
            let claim = Object::new(Kind::Claim, json!({ "metadata": { "name": "own" }, "spec": spec }));
            let distance = |volume| (misfits(&claim, volume).contains(&Misfit::Taken), misfits(&claim, volume).len());
            let mut index = Volumes::of(&case);
            let best = index.candidates(&claim).map(distance).min();
            prop_assert_eq!(index.shortlist(&claim).into_iter().map(distance).min(), best);
        }
    }
}
