//! The Ingresses and Secrets that each of Traefik's providers is shown.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::{Ingress, IngressBackend, IngressServiceBackend, ServiceBackendPort};
use kube::ResourceExt;
use kube::runtime::reflector::{ObjectRef, Store};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::access;
use super::annotations::{CLASS, IngressExt, NGINX, is_plain};
use super::plan::{Entry, Provider};

/// No Service can have this name, and the nginx provider answers 503 for one that is missing.
pub const NO_SERVICE: &str = "not.served";
/// No password has this hash. A file with no user at all would make Traefik panic.
const NOBODY: &str = "nobody:{SHA}!";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Ingress,
    Secret,
}

/// By namespace and name.
pub type Objects = BTreeMap<(String, String), Value>;

pub struct Feeds {
    /// Counts the rounds.
    pub serial: u64,
    objects: BTreeMap<(Provider, Kind), Objects>,
}

impl Feeds {
    pub fn of(&self, provider: Provider, kind: Kind) -> &Objects {
        static NONE: Objects = BTreeMap::new();
        self.objects.get(&(provider, kind)).unwrap_or(&NONE)
    }

    /// Its version follows what Traefik is shown, so that Traefik sees each change of that and no other.
    fn put(&mut self, provider: Provider, kind: Kind, mut object: Value) {
        let key = ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default().to_owned());
        object["metadata"]["resourceVersion"] = Value::Null;
        object["metadata"]["resourceVersion"] = version([&object]).into();
        self.objects.entry((provider, kind)).or_default().insert(key.into(), object);
    }
}

pub fn version<'a>(objects: impl IntoIterator<Item = &'a Value>) -> String {
    let hash = objects.into_iter().fold(Sha256::new(), |hash, object| hash.chain_update(object.to_string()));
    hex::encode(&hash.finalize()[..12])
}

#[derive(Default)]
pub struct Feeder {
    serial: u64,
    /// Each Ingress that has asked for a password. Traefik may hear of its Secret's end before its own, and would then
    /// serve it with none. So the filter makes a Secret for each, which it never takes away.
    with_password: BTreeSet<(String, String)>,
}

fn password_secret(ingress: &str) -> String {
    format!("users:{ingress}")
}

impl Feeder {
    pub fn next(&mut self, plan: &[Entry], secrets: &Store<Secret>) -> Feeds {
        self.serial += 1;
        let (mut feeds, mut users) = (Feeds { serial: self.serial, objects: BTreeMap::new() }, BTreeMap::new());
        for entry @ Entry { ingress, .. } in plan {
            let key = (ingress.namespace().unwrap_or_default(), ingress.name_any());
            if ingress.nginx("auth-type").is_some() {
                users.extend(access::users(ingress, secrets).map(|own| (key.clone(), own.join("\n"))));
                self.with_password.insert(key.clone());
            }
            let Some((provider, shown)) = as_shown(entry) else { continue };
            let of_tls = shown.tls_secrets().filter_map(|name| secrets.get(&ObjectRef::new(name).within(&key.0)));
            let named = ["auth-tls-secret", "proxy-ssl-secret"].map(|name| access::secret(&shown, name, secrets));
            for secret in of_tls.chain(named.into_iter().flatten()) {
                feeds.put(provider, Kind::Secret, json!(*secret));
            }
            feeds.put(provider, Kind::Ingress, json!(shown));
        }
        for key @ (namespace, ingress) in &self.with_password {
            let secret = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": { "namespace": namespace, "name": password_secret(ingress) },
                "data": { "auth": STANDARD.encode(users.get(key).map_or(NOBODY, String::as_str)) },
            });
            feeds.put(Provider::Nginx, Kind::Secret, secret);
        }
        feeds
    }
}

/// Its class is settled here, so that Traefik's own guesses play no part.
fn as_shown(entry: &Entry) -> Option<(Provider, Ingress)> {
    let mut shown = Ingress { status: None, ..Ingress::clone(&entry.ingress) };
    let provider = match entry.refusal {
        None => entry.provider,
        // Neither has a path that another Ingress could take over.
        Some(_) if entry.is_canary() || shown.rules().is_empty() => return None,
        Some(_) => {
            close(&mut shown, entry.provider);
            Provider::Nginx
        }
    };
    if shown.nginx("auth-type").is_some() {
        shown.annotations_mut().insert(format!("{NGINX}auth-secret"), password_secret(&entry.ingress.name_any()));
        shown.annotations_mut().remove(&format!("{NGINX}auth-secret-type"));
    }
    shown.annotations_mut().insert(CLASS.to_owned(), provider.class().to_owned());
    shown.spec.get_or_insert_default().ingress_class_name = None;
    Some((provider, shown))
}

/// It keeps its hosts and paths. Without them, a request for `/admin` would go to whichever Ingress has `/`.
fn close(ingress: &mut Ingress, provider: Provider) {
    let shapes_routes = |name| matches!(name, "use-regex" | "rewrite-target" | "server-alias");
    let kept = ingress.annotations().iter().filter(|(key, _)| key.strip_prefix(NGINX).is_some_and(shapes_routes));
    let kept = kept.filter(|_| provider == Provider::Nginx).map(|(key, value)| (key.clone(), value.clone())).collect();
    ingress.metadata.annotations = Some(kept);

    let port = Some(ServiceBackendPort { number: Some(80), name: None });
    let nowhere =
        IngressBackend { service: Some(IngressServiceBackend { name: NO_SERVICE.into(), port }), resource: None };
    let spec = ingress.spec.get_or_insert_default();
    spec.default_backend = spec.default_backend.as_ref().map(|_| nowhere.clone());
    for path in spec.rules.iter_mut().flatten().filter_map(|rule| rule.http.as_mut()).flat_map(|http| &mut http.paths) {
        path.backend = nowhere.clone();
        if !is_plain(path) {
            "ImplementationSpecific".clone_into(&mut path.path_type);
        }
    }
}
