//! Users' patches of kubeadm's documents and of containerd's settings.
//!
//! A patch has its effect whichever version of kubeadm it was written for. The one difference that matters is that
//! flags are a map before v1beta4 and a list since, so a document is turned to the patch's form and back.

use json_patch::PatchOperation;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::yaml::values::is_default;

const LISTS_FLAGS: &str = "kubeadm.k8s.io/v1beta4";
/// kubeadm keeps its documents in ConfigMaps, which hold no more.
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Patch {
    pub target: PatchTarget,
    /// The API version that `operations` are written for. With kubeadm.k8s.io/v1beta4, flags are a list, not a map.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_version: Option<String>,
    /// A JSON merge patch. Flags are merged by name, whether they are a map or a list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merge: Map<String, Value>,
    /// A JSON patch (RFC 6902).
    #[serde(default, skip_serializing_if = "is_default")]
    pub operations: Vec<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PatchTarget {
    ClusterConfiguration,
    /// Applies to the first control plane.
    InitConfiguration,
    /// Applies to every node except the first control plane.
    JoinConfiguration,
    KubeletConfiguration,
    KubeProxyConfiguration,
    #[serde(rename = "containerd")]
    Containerd,
}

impl PatchTarget {
    /// Whether there is one such document for all the nodes.
    pub(crate) fn is_shared(self) -> bool {
        matches!(self, Self::ClusterConfiguration | Self::KubeProxyConfiguration)
    }
}

impl Patch {
    /// The hint for a fault in `operations`.
    pub(crate) const FORM: &str = "each operation has `op` (add, remove, replace, move, copy or test) and a `path` such as /a/b, and most have `value`";

    pub fn of(target: PatchTarget) -> Self {
        Self { target, api_version: None, merge: Map::new(), operations: Vec::new() }
    }

    /// The library's own reason would quote a value, which may be a password.
    pub(crate) fn json_patch(&self) -> Result<Vec<PatchOperation>, String> {
        let read = |(written, number): (&Value, usize)| match PatchOperation::deserialize(written) {
            Ok(operation) if operation.path().count() <= MAX_DEPTH => Ok(operation),
            Ok(_) => Err(format!("the path of operation {number} has more than {MAX_DEPTH} parts")),
            Err(_) => Err(format!("this is not a JSON patch: operation {number} is malformed")),
        };
        self.operations.iter().zip(1..).map(read).collect()
    }

    /// On an error, `document` is left as it was.
    pub fn apply(&self, document: &mut Value) -> Result<(), String> {
        let (mut patched, mut merge) = (document.clone(), Value::from(self.merge.clone()));
        each_flags(&mut patched, to_map);
        each_flags(&mut merge, to_map);
        json_patch::merge(&mut patched, &merge);
        let is_place = |path: &str| {
            path.split_once("xtraArgs/")
                .is_some_and(|(_, rest)| rest.starts_with(|c: char| c == '-' || c.is_ascii_digit()))
        };
        let names_places = self.operations.iter().any(|operation| operation["path"].as_str().is_some_and(is_place));
        if self.api_version.as_deref() == Some(LISTS_FLAGS) || names_places {
            each_flags(&mut patched, to_list);
        }
        check_size(&patched).map_err(|reason| format!("it {reason}"))?;
        for ((operation, written), number) in self.json_patch()?.into_iter().zip(&self.operations).zip(1..) {
            if let Err(error) = json_patch::patch(&mut patched, &[operation]) {
                let path = crate::without_login(error.path.as_str());
                put_anyway(&mut patched, written)
                    .ok_or_else(|| format!("operation {number} fails at {path}: {}", error.kind))?;
            }
            // Each `copy` can double it.
            check_size(&patched).map_err(|reason| format!("operation {number} {reason}"))?;
        }
        each_flags(&mut patched, to_map);
        each_flags(&mut patched, if document["apiVersion"] == LISTS_FLAGS { to_list } else { keep_last });
        *document = patched;
        Ok(())
    }
}

fn check_size(document: &Value) -> Result<(), String> {
    /// About as YAML, with its indentation. `None` if it is too deep.
    fn bytes(value: &Value, depth: usize) -> Option<usize> {
        let below = |inner| Some(2 * depth + 2 + bytes(inner, depth + 1)?);
        match value {
            _ if depth > MAX_DEPTH => None,
            Value::Array(list) => list.iter().map(below).sum(),
            Value::Object(map) => map.iter().map(|(key, inner)| Some(key.len() + below(inner)?)).sum(),
            other => Some(other.as_str().map_or(4, str::len)),
        }
    }
    match bytes(document, 0) {
        Some(..=MAX_DOCUMENT_BYTES) => Ok(()),
        Some(_) => Err(format!("makes the document larger than {} MiB", MAX_DOCUMENT_BYTES >> 20)),
        None => Err(format!("makes the document deeper than {MAX_DEPTH} levels")),
    }
}

/// A patch may be meant for another tool's document, which spells out fields that kubewright leaves to their defaults.
fn put_anyway(mut place: &mut Value, operation: &Value) -> Option<()> {
    let path = operation["path"].as_str().filter(|_| operation["op"] == "add" || operation["op"] == "replace")?;
    for key in path.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")) {
        let is_list = key == "-" || key == "0";
        if place.is_null() {
            *place = if is_list { json!([null]) } else { json!({}) };
        }
        place = match place {
            Value::Object(map) => map.entry(key).or_insert(Value::Null),
            Value::Array(list) if is_list && list[..] == [Value::Null] => &mut list[0],
            _ => return None,
        };
    }
    *place = operation["value"].clone();
    Some(())
}

fn each_flags(value: &mut Value, change: fn(&mut Value)) {
    for (key, inner) in value.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "extraArgs" | "kubeletExtraArgs" => change(inner),
            _ => each_flags(inner, change),
        }
    }
}

/// Each name with a list of its values, as text, if it has several. A null stays, to remove the flag.
fn to_map(flags: &mut Value) {
    let text =
        |value: &Value| if value.is_number() || value.is_boolean() { value.to_string().into() } else { value.clone() };
    let pairs: Vec<(&str, &Value)> = match &*flags {
        Value::Object(map) => map.iter().map(|(name, value)| (name.as_str(), value)).collect(),
        Value::Array(list) => list.iter().filter_map(|flag| Some((flag["name"].as_str()?, &flag["value"]))).collect(),
        _ => return,
    };
    let mut map = Map::new();
    for (name, value) in pairs {
        let all = map.get(name).map(|earlier| values(earlier).iter().cloned().chain([text(value)]).collect());
        map.insert(name.to_owned(), all.unwrap_or_else(|| text(value)));
    }
    *flags = map.into();
}

fn values(flag: &Value) -> &[Value] {
    flag.as_array().map_or(std::slice::from_ref(flag), Vec::as_slice)
}

fn to_list(flags: &mut Value) {
    if let Value::Object(map) = flags {
        let pairs = map.iter().flat_map(|(name, own)| values(own).iter().map(move |value| (name, value)));
        *flags = pairs.map(|(name, value)| json!({ "name": name, "value": value })).collect();
    }
}

fn keep_last(flags: &mut Value) {
    for own in flags.as_object_mut().into_iter().flat_map(Map::values_mut) {
        *own = values(own).last().cloned().unwrap_or_default();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn patched(version: &str, flags: Value, patch: Value) -> Value {
        let mut document = json!({ "apiVersion": version, "apiServer": { "extraArgs": flags } });
        serde_json::from_value::<Patch>(patch).unwrap().apply(&mut document).unwrap();
        document["apiServer"]["extraArgs"].take()
    }

    #[test]
    fn operations_see_flags_in_the_form_of_their_own_version() {
        let add = |version: &str, path: &str, value: Value| {
            let operation = json!({ "op": "add", "path": format!("/apiServer/extraArgs/{path}"), "value": value });
            json!({ "target": "ClusterConfiguration", "apiVersion": version, "operations": [operation] })
        };
        let (old, listed) = ("kubeadm.k8s.io/v1beta2", |name, value| json!({ "name": name, "value": value }));
        let on_new = |patch| patched(LISTS_FLAGS, json!([listed("a", "1")]), patch);
        assert_eq!(on_new(add(old, "v", json!(3))), json!([listed("a", "1"), listed("v", "3")]));
        assert_eq!(on_new(add(LISTS_FLAGS, "-", listed("a", "2"))), json!([listed("a", "1"), listed("a", "2")]));
        assert_eq!(patched(old, json!({ "a": "1" }), add(LISTS_FLAGS, "-", listed("a", "2"))), json!({ "a": "2" }));
    }

    #[test]
    fn operations_find_the_fields_that_our_documents_leave_out() {
        let operations = json!([
            { "op": "replace", "path": "/iptables/minSyncPeriod", "value": "1s" },
            { "op": "add", "path": "/apiServer/extraVolumes/-", "value": 1 },
            { "op": "add", "path": "/apiServer/extraArgs/-", "value": { "name": "v", "value": "2" } },
        ]);
        let patch: Patch =
            serde_json::from_value(json!({ "target": "ClusterConfiguration", "operations": operations })).unwrap();
        let mut document = json!({ "apiServer": { "extraArgs": { "a": "1" } } });
        patch.apply(&mut document).unwrap();
        let server = json!({ "extraArgs": { "a": "1", "v": "2" }, "extraVolumes": [1] });
        assert_eq!(document, json!({ "apiServer": server, "iptables": { "minSyncPeriod": "1s" } }));
    }

    #[test]
    fn operations_cannot_make_a_document_huge_or_deep() {
        let copy = |path: String| json!({ "op": "copy", "from": "/a", "path": path });
        let wide = Vec::from_iter((0..30).map(|number| copy(format!("/a/b{number}"))));
        let deep = Vec::from_iter((0..7).map(|number| copy("/a".repeat(1 + (1 << number)))));
        let long = vec![json!({ "op": "add", "path": "/b".repeat(100_000), "value": 1 })];
        let mut reasons = Vec::new();
        for operations in [wide, deep, long] {
            // In one patch, and in one each.
            for size in [operations.len(), 1] {
                let mut document = json!({ "a": { "a": 1 } });
                let patch = |own: &[Value]| Patch { operations: own.to_vec(), ..Patch::of(PatchTarget::Containerd) };
                reasons.push(operations.chunks(size).try_for_each(|own| patch(own).apply(&mut document)).unwrap_err());
            }
        }
        insta::assert_snapshot!(reasons.join("\n"), @r#"
        operation 15 makes the document larger than 1 MiB
        operation 1 makes the document larger than 1 MiB
        the path of operation 7 has more than 64 parts
        operation 1 makes the document deeper than 64 levels
        the path of operation 1 has more than 64 parts
        the path of operation 1 has more than 64 parts
        "#);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn flags_are_merged_by_name_in_either_form(
            ours in prop::collection::btree_map("[a-d]", "[0-9]", 0..4),
            theirs in prop::collection::btree_map("[c-f]", "[0-9]", 0..4),
            listed in any::<[bool; 2]>(),
        ) {
            let [mut own, mut added] = [json!(ours), json!(theirs)];
            [&mut own, &mut added].into_iter().zip(listed).filter(|(_, listed)| *listed).for_each(|(flags, _)| to_list(flags));
            let patch = json!({ "target": "ClusterConfiguration", "merge": { "apiServer": { "extraArgs": added } } });
            let mut result = patched(if listed[0] { LISTS_FLAGS } else { "older" }, own, patch);
            prop_assert_eq!(result.is_array(), listed[0]);
            to_map(&mut result);
            prop_assert_eq!(result, ours.into_iter().chain(theirs).collect::<Value>());
        }
    }
}
