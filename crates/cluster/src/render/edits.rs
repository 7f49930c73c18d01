//! Keeping others' edits when we write a file anew. Each merge has three sides: `base` is what we
//! generated last time, `live` what is there now, and `new` what we would generate today.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::Result;

const CONTAINER: &str = "/spec/containers/0";
const ENCRYPTION: &str = "--encryption-provider-config";
/// A pod's lists whose entries are known by one of their fields.
const LISTS: [(&str, &str); 4] = [
    ("/spec/volumes", "name"),
    ("/spec/containers/0/volumeMounts", "mountPath"),
    ("/spec/containers/0/env", "name"),
    ("/spec/containers", "name"),
];

/// Where both sides have changed one value, the new one wins, and its place is added to `overruled`.
fn merge(sides: [Option<&Value>; 3], place: &str, overruled: &mut Vec<String>) -> Option<Value> {
    match sides {
        [base, live, new] if live == base || live == new => new.cloned(),
        [base, live, new] if new == base => live.cloned(),
        [_, Some(Value::Object(live)), Some(Value::Object(new))] => {
            let keys = new.keys().chain(live.keys().filter(|key| !new.contains_key(*key)));
            let entry = |key: &String| Some((key.clone(), merge(sides.map(|side| side?.get(key)), key, overruled)?));
            Some(keys.filter_map(entry).collect::<Map<_, _>>().into())
        }
        [.., new] => {
            overruled.push(place.to_owned());
            new.cloned()
        }
    }
}

pub struct Merged<T> {
    pub result: T,
    /// Others' settings that gave way to kubewright's.
    pub overruled: Vec<String>,
}

pub fn merge_pod(base: Option<&Value>, live: &Value, new: &Value) -> Merged<Value> {
    let sides = [base, Some(live), Some(new)].map(|side| side.cloned().map(keyed));
    let mut overruled = Vec::new();
    let merged = merge(sides.each_ref().map(Option::as_ref), "the pod", &mut overruled);
    Merged { result: merged.map_or_else(|| new.clone(), listed), overruled }
}

/// `new` stays as it is written unless there is something to keep. Otherwise comments are lost.
pub fn merge_toml(base: Option<&str>, live: &str, new: &str) -> Result<Merged<String>, String> {
    let parse =
        |text: &str| toml::from_str::<Value>(text.trim_start_matches('\u{FEFF}')).map_err(|error| error.to_string());
    let (base, theirs, ours) = (base.and_then(|text| parse(text).ok()), parse(live)?, parse(new)?);
    let mut overruled = Vec::new();
    let result = match merge([base.as_ref(), Some(&theirs), Some(&ours)], "the file", &mut overruled) {
        Some(merged) if merged == theirs => live.to_owned(),
        Some(merged) if merged != ours => toml::to_string(&merged).map_err(|error| error.to_string())?,
        _ => new.to_owned(),
    };
    Ok(Merged { result, overruled })
}

/// By name, each with all the words that belong to it, since a flag may be repeated or take the next word.
fn flags(pod: &Value) -> Map<String, Value> {
    let (mut flags, mut name) = (Map::new(), "");
    let words = pod.pointer(CONTAINER).and_then(|container| container["command"].as_array());
    for word in words.into_iter().flatten() {
        if let Some(flag) = word.as_str().filter(|word| word.starts_with("--")) {
            name = flag.split('=').next().unwrap_or(flag);
        }
        if let Value::Array(own) = flags.entry(name).or_insert(json!([])) {
            own.push(word.clone());
        }
    }
    flags
}

/// The pod with maps in place of its lists, so that each entry is merged by itself.
fn keyed(mut pod: Value) -> Value {
    let flags = flags(&pod);
    if let Some(Value::Object(container)) = pod.pointer_mut(CONTAINER) {
        container.insert("command".to_owned(), flags.into());
    }
    for (list, key) in LISTS {
        if let Some(place @ Value::Array(_)) = pod.pointer_mut(list) {
            let entries = place.as_array().into_iter().flatten();
            *place = entries.map(|entry| (entry[key].as_str().unwrap_or_default().to_owned(), entry.clone())).collect();
        }
    }
    pod
}

fn listed(mut pod: Value) -> Value {
    for (list, _) in LISTS.iter().rev() {
        if let Some(place @ Value::Object(_)) = pod.pointer_mut(list) {
            *place = place.as_object().into_iter().flat_map(Map::values).cloned().collect();
        }
    }
    if let Some(command @ Value::Object(_)) = pod.pointer_mut(&format!("{CONTAINER}/command")) {
        *command = words(command.as_object().cloned().unwrap_or_default());
    }
    pod
}

fn words(flags: Map<String, Value>) -> Value {
    flags.values().filter_map(Value::as_array).flatten().cloned().collect()
}

pub fn set_flag(pod: &mut Value, name: &str, value: &str) {
    let mut flags = flags(pod);
    flags.insert(name.to_owned(), json!([format!("{name}={value}")]));
    if let Some(command) = pod.pointer_mut(&format!("{CONTAINER}/command")) {
        *command = words(flags);
    }
}

/// Without its key, the API server could no longer read the Secrets that it has encrypted.
/// Another file will do only if the user `names` one.
pub fn drops_encryption(live: &Value, merged: &Value, names: bool) -> bool {
    flags(live).get(ENCRYPTION).is_some_and(|old| flags(merged).get(ENCRYPTION).is_none_or(|new| new != old && !names))
}

/// The host's paths of the files that a pod's flags name for it to read.
pub fn files_named(pod: &Value) -> BTreeSet<String> {
    let list = |place: &str| pod.pointer(place).and_then(Value::as_array).into_iter().flatten();
    let on_host = |path: &str| {
        let holds =
            |mount: &&Value| mount["mountPath"].as_str().is_some_and(|at| std::path::Path::new(path).starts_with(at));
        let mount = list(LISTS[1].0).filter(holds).max_by_key(|mount| mount["mountPath"].as_str().map(str::len))?;
        let volume = list(LISTS[0].0).find(|volume| volume["name"] == mount["name"])?;
        let within = path.strip_prefix(mount["mountPath"].as_str()?.trim_end_matches('/'))?;
        Some(format!("{}{within}", volume["hostPath"]["path"].as_str()?.trim_end_matches('/')))
    };
    let mut flags = flags(pod);
    flags.retain(|name, _| !name.is_empty() && !name.ends_with("log-path") && !name.ends_with("log-file"));
    let words = flags.values().filter_map(Value::as_array).flatten().filter_map(Value::as_str);
    words.flat_map(|word| word.split(['=', ',', ':'])).filter_map(on_host).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;
    use proptest::prelude::*;

    fn pod(image: &str, flags: &[&str], mounts: &[&str]) -> Value {
        let volumes: Vec<_> = mounts
            .iter()
            .map(|name| json!({ "name": name, "hostPath": { "path": format!("/host/{name}") } }))
            .collect();
        let mounts: Vec<_> =
            mounts.iter().map(|name| json!({ "name": name, "mountPath": format!("/{name}") })).collect();
        let command = [&["server"], flags].concat();
        json!({ "spec": { "containers": [{ "name": "main", "image": image, "command": command, "volumeMounts": mounts }], "volumes": volumes } })
    }

    #[test]
    fn an_upgrade_keeps_the_operators_flags_and_mounts() {
        let base = pod("1", &["--a=1", "--gone=1", "--both=1", "--unwanted"], &["pki"]);
        let live =
            pod("1", &["--a=2", "--gone=1", "--both=2", "--key=/keys/one", "--key", "/keys/two"], &["pki", "keys"]);
        let new = pod("2", &["--a=1", "--both=3", "--unwanted", "--added"], &["pki"]);
        let Merged { result, overruled } = merge_pod(Some(&base), &live, &new);
        assert_eq!(
            result,
            pod("2", &["--a=2", "--both=3", "--added", "--key=/keys/one", "--key", "/keys/two"], &["pki", "keys"])
        );
        assert_eq!(overruled, ["--both"]);
        assert_eq!(Vec::from_iter(files_named(&result)), ["/host/keys/one", "/host/keys/two"]);
    }

    #[test]
    fn losing_the_encryption_flag_is_seen() {
        let (with, without) = (pod("1", &["--encryption-provider-config=/k"], &[]), pod("1", &[], &[]));
        assert!(drops_encryption(&with, &merge_pod(Some(&with), &with, &without).result, false));
        let other = pod("1", &["--encryption-provider-config=/other"], &[]);
        assert_eq!([false, true].map(|named| drops_encryption(&with, &other, named)), [true, false]);
        assert!(!drops_encryption(&with, &merge_pod(None, &with, &without).result, false));
    }

    #[test]
    fn a_runtime_that_another_added_stays() {
        let ours = |path: &str| format!("# ours\nversion = 2\n[plugins.\"a.b\".runtimes.runc]\nbinary = \"{path}\"\n");
        let live = ours("old") + "[plugins.\"a.b\".runtimes.gpu]\nbinary = \"theirs\"\n";
        let merged = merge_toml(Some(&ours("old")), &live, &ours("new")).unwrap().result;
        assert_eq!(toml::from_str::<Value>(&merged), toml::from_str(&live.replace("old", "new")));
        assert_eq!(merge_toml(Some(&ours("old")), &ours("old"), &ours("new")).unwrap().result, ours("new"));
        assert!(merge_toml(None, "[unclosed", &ours("new")).is_err());
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        /// A step that is killed between writing the pod and writing its base merges again.
        #[test]
        fn merging_twice_is_merging_once(sides in prop::array::uniform3(prop::collection::vec("--[abc](=[12])?", 0..4))) {
            let [base, live, new] = sides.map(|flags| pod("1", &flags.iter().map(String::as_str).collect::<Vec<_>>(), &[]));
            let once = merge_pod(Some(&base), &live, &new).result;
            prop_assert_eq!(flags(&merge_pod(Some(&base), &once, &new).result), flags(&once));
            prop_assert_eq!(flags(&merge_pod(Some(&base), &base, &new).result), flags(&new));
        }
    }
}
