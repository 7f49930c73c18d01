//! Which Ingresses are the add-on's, and which of those may be served.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::{HTTPIngressPath, Ingress, IngressClass};
use kube::ResourceExt;
use kube::runtime::reflector::Store;

use super::access;
use super::annotations::{CLASS, IngressExt, NGINX};

const TRAEFIK_CONTROLLER: &str = "traefik.io/ingress-controller";

/// One of Traefik's two readers of Ingresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provider {
    Traefik,
    Nginx,
}

impl Provider {
    pub const BOTH: [Self; 2] = [Self::Traefik, Self::Nginx];

    pub fn class(self) -> &'static str {
        if self == Self::Traefik { "traefik" } else { "nginx" }
    }
}

pub struct Entry {
    pub ingress: Arc<Ingress>,
    pub provider: Provider,
    /// Why it is not served.
    pub refusal: Option<String>,
}

impl Entry {
    /// It has no routes of its own, and takes a share of another's requests.
    pub fn is_canary(&self) -> bool {
        self.provider == Provider::Nginx && self.ingress.is_set("canary")
    }

    fn title(&self) -> String {
        format!("Ingress {}/{}", self.ingress.namespace().unwrap_or_default(), self.ingress.name_any())
    }
}

fn provider_of(ingress: &Ingress, classes: &[Arc<IngressClass>], nginx_controller: &str) -> Option<Provider> {
    let controller = |name: &str| {
        let class = classes.iter().find(|class| class.metadata.name.as_deref() == Some(name))?;
        class.spec.as_ref()?.controller.as_deref()
    };
    let named = ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_deref());
    match (named, ingress.annotations().get(CLASS).map(String::as_str)) {
        (Some(name), _) if controller(name) == Some(nginx_controller) => Some(Provider::Nginx),
        (Some("traefik"), _) if controller("traefik") == Some(TRAEFIK_CONTROLLER) => Some(Provider::Traefik),
        (None, Some("traefik")) => Some(Provider::Traefik),
        (None, Some("nginx") | None) if controller("nginx").is_none_or(|own| own == nginx_controller) => {
            Some(Provider::Nginx)
        }
        _ => None,
    }
}

/// The add-on's Ingresses, in a fixed order.
pub fn make(
    ingresses: &[Arc<Ingress>],
    classes: &[Arc<IngressClass>],
    secrets: &Store<Secret>,
    nginx_controller: &str,
) -> Vec<Entry> {
    let judge = |ingress: &Arc<Ingress>| {
        let provider = provider_of(ingress, classes, nginx_controller)?;
        let checked = match provider {
            Provider::Traefik => access::check_traefik(ingress),
            Provider::Nginx => access::check_nginx(ingress, secrets),
        };
        Some(Entry { ingress: ingress.clone(), provider, refusal: checked.err().map(|error| error.to_string()) })
    };
    let mut entries: Vec<Entry> = ingresses.iter().filter_map(judge).collect();
    entries.sort_by_cached_key(Entry::title);

    let mut by_host = BTreeMap::<String, BTreeSet<usize>>::new();
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| !entry.is_canary()) {
        for host in entry.ingress.hosts() {
            by_host.entry(host).or_default().insert(index);
        }
    }
    refuse_climbing_rewrites(&mut entries);
    // Canaries come last, since they follow what has become of the others.
    for of_canaries in [false, true] {
        for index in 0..entries.len() {
            let entry = &entries[index];
            if entry.refusal.is_some() || entry.is_canary() != of_canaries {
                continue;
            }
            let sharing = entry.ingress.hosts().into_iter().filter_map(|host| by_host.get(&host)).flatten();
            let neighbours = sharing.filter(|other| **other != index).map(|other| &entries[*other]);
            let checked = if of_canaries { check_canary(entry, neighbours) } else { check_host(entry, neighbours) };
            entries[index].refusal = checked.err().map(|error| error.to_string());
        }
    }
    entries
}

/// Whether a group of the pattern can begin within a segment, and so capture the `..` of `/api../admin`.
fn captures_mid_segment(pattern: &str) -> bool {
    let pattern = pattern.replace("(?:", "(");
    pattern.match_indices('(').any(|(at, _)| {
        let (before, after) = pattern.split_at(at);
        !(before.ends_with('/') || before.ends_with("(/|$)") || after.starts_with("(/"))
    })
}

/// Traefik passes on the `..` in a path that it has rewritten, which leads past another Ingress's access control.
fn refuse_climbing_rewrites(entries: &mut [Entry]) {
    let service = |entry: &Entry, path: &HTTPIngressPath| {
        path.backend.service.as_ref().map(|service| (entry.ingress.namespace(), service.name.clone()))
    };
    let mut guards = BTreeMap::<_, Vec<usize>>::new();
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| !entry.ingress.access(NGINX).is_empty()) {
        for service in entry.ingress.paths().filter_map(|(_, path)| service(entry, path)) {
            guards.entry(service).or_default().push(index);
        }
    }
    for index in 0..entries.len() {
        let entry = &entries[index];
        // A target such as `/$1` names every path of the back end, with or without `..`.
        let has_prefix = |target: &str| target.find("/$").is_some_and(|at| at > 0);
        if entry.provider != Provider::Nginx
            || entry.refusal.is_some()
            || !entry.ingress.nginx("rewrite-target").is_some_and(has_prefix)
        {
            continue;
        }
        let refusal = entry.ingress.paths().find_map(|(_, path)| {
            let pattern = path.path.as_deref().filter(|pattern| captures_mid_segment(pattern))?;
            let mut others = guards.get(&service(entry, path)?)?.iter().map(|other| &entries[*other]);
            let guard = others.find(|other| other.ingress.access(NGINX) != entry.ingress.access(NGINX))?;
            Some(format!(
                "with its rewrite-target, the path {pattern:?} lets \"..\" past the access control of {}; \
                 begin each group at a slash, as in /api(/|$)(.*)",
                guard.title()
            ))
        });
        entries[index].refusal = refusal;
    }
}

/// Where two Ingresses have one host, Traefik falls back on TLS options that ask for no certificate.
fn check_host<'a>(entry: &Entry, mut neighbours: impl Iterator<Item = &'a Entry>) -> Result<()> {
    if access::asks_for_certificates(&entry.ingress)
        && let Some(other) = neighbours.next()
    {
        bail!("auth-tls-secret has no effect while {} has the same host; make them one Ingress", other.title());
    }
    Ok(())
}

fn check_canary<'a>(canary: &Entry, neighbours: impl Iterator<Item = &'a Entry>) -> Result<()> {
    let is_main = |other: &&Entry| {
        let has = |(host, path): (&str, &HTTPIngressPath)| {
            other.ingress.paths().any(|(own_host, own)| own_host == host && own.path == path.path)
        };
        other.ingress.namespace() == canary.ingress.namespace() && canary.ingress.paths().any(has)
    };
    for main in neighbours.filter(is_main) {
        ensure!(main.refusal.is_none(), "it is a canary of {}, which is not served", main.title());
        let inherited = main.ingress.access(NGINX);
        for (name, value) in canary.ingress.access(NGINX) {
            ensure!(
                inherited.get(name) == Some(&value),
                "a canary's own {name} has no effect; set it on {}",
                main.title()
            );
        }
    }
    Ok(())
}
