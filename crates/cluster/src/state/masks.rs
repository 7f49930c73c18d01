//! Passwords in patches and flags, as they are shown: each is replaced by a mask that `apply` takes for it.

use kw_spec::{Cluster, FlagName};
use serde_json::Value;

use super::ClusterState;
use crate::secrets::Secrets;
use crate::{Error, Result};

const MASK: &str = "hidden-by-kubewright-";
const WORDS: [&str; 8] =
    ["password", "passwd", "passphrase", "secret", "token", "auth", "authorization", "credentials"];

/// Whether a field's or a flag's name, such as `oidc-client-secret` but not `token-auth-file`, is that of a secret.
fn names_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    WORDS.iter().any(|word| name.ends_with(word)) || name.replace(['-', '_'], "").ends_with("apikey")
}

fn holds_a_secret(name: &str, text: &str) -> bool {
    let has_login = text.split("://").skip(1).any(|rest| rest.split('/').next().is_some_and(|host| host.contains('@')));
    let words = || text.split(|c: char| c.is_whitespace() || "=,&;?".contains(c));
    let has_pair = words().zip(words().skip(1)).any(|(key, value)| names_a_secret(key) && !is_switch(value));
    !is_switch(text) && (names_a_secret(name) || has_login || has_pair)
}

fn is_switch(text: &str) -> bool {
    ["", "true", "false"].contains(&text)
}

/// Calls `visit` with each text in a patch, and the name that it has there.
fn each_in(name: &str, value: &mut Value, visit: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) => visit(name, text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_in(name, item, visit)),
        Value::Object(fields) => {
            // A flag or a variable in a list, or an operation.
            let label = ["name", "path"].iter().find_map(|key| fields.get(*key)?.as_str()).map(str::to_owned);
            for (key, field) in fields {
                each_in(label.as_deref().filter(|_| key == "value").unwrap_or(key), field, visit);
            }
        }
        _ => {}
    }
}

fn each_text(spec: &mut Cluster, mut visit: impl FnMut(&str, &mut String)) {
    let (mut flags, mut patches): (Vec<(&FlagName, &mut String)>, Vec<_>) =
        (spec.api.args.iter_mut().collect(), spec.patches.iter_mut().collect());
    for node in &mut spec.nodes {
        flags.extend(&mut node.kubelet_args);
        patches.extend(&mut node.patches);
    }
    flags.into_iter().for_each(|(name, text)| visit(name.as_str(), text));
    spec.api.proxy_template.iter_mut().for_each(|text| visit("proxyTemplate", text));
    for patch in patches {
        patch.merge.iter_mut().for_each(|(name, value)| each_in(name, value, &mut visit));
        patch.operations.iter_mut().for_each(|operation| each_in("", operation, &mut visit));
    }
}

/// Keyed, so that a mask is no help in guessing.
fn mask_of(text: &str, secrets: &Secrets) -> String {
    format!("{MASK}{}", kw_packages::Digest::of(secrets.derived_key(&format!("kubewright: mask of {text}"))).short())
}

/// The secrets among a cluster's patches and flags.
pub fn secret_settings(spec: &Cluster) -> Vec<String> {
    let mut found = Vec::new();
    each_text(&mut spec.clone(), |name, text| found.extend(holds_a_secret(name, text).then(|| text.clone())));
    found
}

pub fn masked(mut spec: Cluster, secrets: &Secrets) -> Cluster {
    each_text(&mut spec, |name, text| {
        if holds_a_secret(name, text) {
            *text = mask_of(text, secrets);
        }
    });
    spec
}

/// Puts back, in a file that `get cluster` printed, the values that the cluster has.
pub fn unmask(spec: &mut Cluster, current: Option<&ClusterState>, secrets: &Secrets) -> Result<()> {
    let (known, mut unknown) = (current.map(|state| secret_settings(&state.spec)).unwrap_or_default(), None);
    each_text(spec, |name, text| {
        if text.starts_with(MASK) {
            match known.iter().find(|value| mask_of(value, secrets) == *text) {
                Some(value) => text.clone_from(value),
                None => {
                    unknown =
                        Some(format!("{name} is {text}, which stands for a password that this cluster does not have"))
                }
            }
        }
    });
    unknown.map_or(Ok(()), |message| Err(Error::usage(message, "write the real value in its place")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn passwords_are_masked_other_values_are_not_and_the_file_still_applies() {
        let (mut state, secrets) = (testing::state(1, 0), Secrets::generate(false).unwrap());
        state.spec.api.args = serde_json::from_value(json!({
            "oidc-client-secret": "SEKRET1", "webhook": "https://me:SEKRET2@a.example/x", "dsn": "user=a password=SEKRET3",
            "token-auth-file": "/shown", "authorization-mode": "Shown", "anonymous-auth": "false",
        }))
        .unwrap();
        state.spec.nodes[0].patches = serde_json::from_value(json!([
            { "target": "containerd", "merge": { "auth": { "username": "shown", "password": "SEKRET4" } } },
            { "target": "containerd", "operations": [{ "op": "add", "path": "/a/identitytoken", "value": "SEKRET5" }] },
            { "target": "JoinConfiguration", "merge": { "envs": [{ "name": "MY_API_KEY", "value": "SEKRET6" }] } },
        ]))
        .unwrap();

        let mut shown = masked(state.spec.clone(), &secrets);
        let text = json!(shown).to_string();
        assert!(!text.contains("SEKRET") && text.matches(MASK).count() == 6, "{text}");
        assert!(unmask(&mut shown.clone(), None, &secrets).is_err());
        unmask(&mut shown, Some(&state), &secrets).unwrap();
        assert_eq!(shown, state.spec);
    }
}
