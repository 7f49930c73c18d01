//! Reading an Ingress as Traefik does.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::networking::v1::{HTTPIngressPath, Ingress, IngressRule};
use kube::ResourceExt;

pub const NGINX: &str = "nginx.ingress.kubernetes.io/";
pub const CLASS: &str = "kubernetes.io/ingress.class";

/// Whether an annotation of ingress-nginx's, or of Traefik 1's, bears on who may send requests.
fn is_about_access(name: &str, value: &str) -> bool {
    let asks_nothing = value.trim().is_empty()
        || value.eq_ignore_ascii_case("false")
        || matches!((name, value), ("satisfy", "all") | ("auth-tls-verify-client", "off"));
    let is_access = name.starts_with("auth-")
        || name.starts_with("modsecurity-")
        || name.ends_with("-source-range")
        || name.ends_with("-snippet") && name != "stream-snippet"
        || matches!(name, "satisfy" | "enable-global-auth" | "enable-modsecurity" | "enable-owasp-core-rules");
    // Traefik acts on these whatever they say.
    is_access && !asks_nothing || matches!(name, "auth-type" | "auth-tls-secret")
}

pub trait IngressExt {
    /// One of ingress-nginx's annotations.
    fn nginx(&self, name: &str) -> Option<&str>;
    fn is_set(&self, name: &str) -> bool {
        self.nginx(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
    /// The annotations under `prefix` that ask for access control.
    fn access(&self, prefix: &str) -> BTreeMap<&str, &str>;
    fn rules(&self) -> &[IngressRule];
    /// Each with its host, which is empty for any.
    fn paths(&self) -> impl Iterator<Item = (&str, &HTTPIngressPath)>;
    /// With its aliases, in lower case.
    fn hosts(&self) -> BTreeSet<String>;
    fn has_default_backend(&self) -> bool;
    fn tls_secrets(&self) -> impl Iterator<Item = &str>;
}

impl IngressExt for Ingress {
    fn nginx(&self, name: &str) -> Option<&str> {
        self.annotations().get(&format!("{NGINX}{name}")).map(String::as_str)
    }

    fn access(&self, prefix: &str) -> BTreeMap<&str, &str> {
        let own = self.annotations().iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, &**value)));
        own.filter(|(name, value)| is_about_access(name, value)).collect()
    }

    fn rules(&self) -> &[IngressRule] {
        self.spec.as_ref().and_then(|spec| spec.rules.as_deref()).unwrap_or_default()
    }

    fn paths(&self) -> impl Iterator<Item = (&str, &HTTPIngressPath)> {
        self.rules().iter().flat_map(|rule| {
            let host = rule.host.as_deref().unwrap_or_default();
            rule.http.iter().flat_map(|http| &http.paths).map(move |path| (host, path))
        })
    }

    fn hosts(&self) -> BTreeSet<String> {
        let own = self.rules().iter().map(|rule| rule.host.as_deref().unwrap_or_default());
        let aliases = self.nginx("server-alias").into_iter().flat_map(|all| all.split(',')).map(str::trim);
        own.chain(aliases.filter(|alias| !alias.is_empty())).map(str::to_lowercase).collect()
    }

    fn has_default_backend(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.default_backend.is_some())
    }

    fn tls_secrets(&self) -> impl Iterator<Item = &str> {
        self.spec.iter().filter_map(|spec| spec.tls.as_ref()).flatten().filter_map(|tls| tls.secret_name.as_deref())
    }
}

/// Traefik's nginx provider drops an Ingress that has any other path, unless its type is ImplementationSpecific.
pub fn is_plain(path: &HTTPIngressPath) -> bool {
    let mut characters = path.path.iter().flat_map(|text| text.chars());
    path.path_type == "ImplementationSpecific"
        || characters.all(|own| own.is_ascii_alphanumeric() || "._-/".contains(own))
}
