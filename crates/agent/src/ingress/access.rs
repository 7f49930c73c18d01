//! Whether Traefik 3.7.1 would apply the access control that one Ingress asks for. Each error is for its owner.
//!
//! An Ingress that Traefik itself would drop is refused too, since its requests would fall to another on the same host.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::Ingress;
use kube::ResourceExt;
use kube::runtime::reflector::{ObjectRef, Store};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::annotations::{IngressExt, NGINX, is_plain};

const TRAEFIK: &str = "traefik.ingress.kubernetes.io/";

/// Each annotation that works, with the one that it needs.
const SUPPORTED: [(&str, &str); 16] = [
    ("allowlist-source-range", "allowlist-source-range"),
    ("whitelist-source-range", "whitelist-source-range"),
    ("auth-type", "auth-secret"),
    ("auth-secret", "auth-type"),
    ("auth-secret-type", "auth-type"),
    ("auth-realm", "auth-realm"),
    ("auth-url", "auth-url"),
    ("auth-method", "auth-url"),
    ("auth-response-headers", "auth-url"),
    ("auth-signin", "auth-url"),
    ("auth-tls-secret", "auth-tls-secret"),
    ("auth-tls-verify-client", "auth-tls-secret"),
    ("auth-tls-pass-certificate-to-upstream", "auth-tls-secret"),
    // These have no effect, but only shape the way to a login page.
    ("auth-always-set-cookie", "auth-url"),
    ("auth-request-redirect", "auth-url"),
    ("auth-signin-redirect-param", "auth-url"),
];

fn check_no_access(ingress: &Ingress, prefix: &str, why: &str) -> Result<()> {
    match ingress.access(prefix).keys().next() {
        Some(name) => bail!("the annotation {prefix}{name} has no effect {why}"),
        None => Ok(()),
    }
}

fn check_no_former_annotations(ingress: &Ingress) -> Result<()> {
    [TRAEFIK, "ingress.kubernetes.io/"].iter().try_for_each(|prefix| check_no_access(ingress, prefix, "in Traefik 3"))
}

pub fn check_traefik(ingress: &Ingress) -> Result<()> {
    check_no_former_annotations(ingress)?;
    check_no_access(ingress, NGINX, "in the class traefik; use the class nginx")?;
    for key in ["router.middlewares", "router.tls.options"].map(|name| format!("{TRAEFIK}{name}")) {
        let named = ingress.annotations().get(&key).map_or("", |value| value.trim());
        ensure!(
            matches!(named, "" | "default"),
            "the annotation {key} needs Traefik's custom resources, which are not read"
        );
    }
    Ok(())
}

pub fn check_nginx(ingress: &Ingress, secrets: &Store<Secret>) -> Result<()> {
    check_no_former_annotations(ingress)?;
    let middlewares = format!("{TRAEFIK}router.middlewares");
    ensure!(
        !ingress.annotations().contains_key(&middlewares),
        "the annotation {middlewares} has no effect in the class nginx"
    );
    let access = ingress.access(NGINX);
    for name in access.keys() {
        let (_, needed) = SUPPORTED
            .iter()
            .find(|(own, _)| own == name)
            .with_context(|| format!("Traefik does not support the annotation {NGINX}{name}"))?;
        ensure!(access.contains_key(needed), "the annotation {name} has no effect without {needed}");
    }
    if let Some((_, path)) = ingress.paths().find(|(_, path)| !is_plain(path)) {
        bail!("the path {} needs pathType: ImplementationSpecific", path.path.as_deref().unwrap_or_default());
    }
    if ingress.is_set("ssl-passthrough") {
        return check_no_access(ingress, NGINX, "with ssl-passthrough");
    }
    let protocol = ingress.nginx("backend-protocol").unwrap_or_default().to_uppercase();
    if matches!(&*protocol, "HTTPS" | "GRPCS") && ingress.nginx("proxy-ssl-secret").is_some_and(|own| !own.is_empty()) {
        qualified_secret(ingress, "proxy-ssl-secret", secrets)?;
    }
    check_allowlist(ingress)?;
    if ingress.nginx("auth-type").is_some() {
        ensure!(!ingress.has_default_backend(), "Traefik asks no password for a defaultBackend; give it a path of /");
        users(ingress, secrets)?;
    }
    if ingress.nginx("auth-tls-secret").is_some() {
        check_client_certificates(ingress, secrets)?;
    }
    Ok(())
}

fn check_allowlist(ingress: &Ingress) -> Result<()> {
    let [allowlist, whitelist] = ["allowlist-source-range", "whitelist-source-range"].map(|name| ingress.nginx(name));
    ensure!(
        allowlist.is_none() || whitelist.is_none_or(str::is_empty) || allowlist == whitelist,
        "whitelist-source-range has no effect beside allowlist-source-range"
    );
    let ranges = allowlist.or(whitelist).filter(|all| !all.is_empty());
    for range in ranges.iter().flat_map(|all| all.split(',')).map(str::trim) {
        // `IpNet` takes leading zeros, which Go does not.
        let is_address = range.split('/').next().is_some_and(|address| address.parse::<IpAddr>().is_ok());
        let is_valid = is_address && (!range.contains('/') || range.parse::<IpNet>().is_ok());
        ensure!(is_valid, "its allowlist has {range:?}, which is neither an IP address nor a CIDR");
    }
    Ok(())
}

/// The Secret that an annotation names as `NAME` or `NAMESPACE/NAME`.
pub fn secret(ingress: &Ingress, annotation: &str, secrets: &Store<Secret>) -> Result<Arc<Secret>> {
    let (own, written) = (ingress.namespace().unwrap_or_default(), ingress.nginx(annotation).unwrap_or_default());
    let (namespace, name) = written.split_once('/').unwrap_or((&own, written));
    ensure!(namespace == own, "its {annotation} {written:?} must be in its own namespace, {own}");
    let found = secrets.get(&ObjectRef::new(name).within(namespace));
    found.with_context(|| format!("its {annotation}, Secret {name:?}, does not exist in namespace {own}"))
}

fn qualified_secret(ingress: &Ingress, annotation: &str, secrets: &Store<Secret>) -> Result<Arc<Secret>> {
    let is_qualified = ingress.nginx(annotation).is_some_and(|written| written.contains('/'));
    ensure!(is_qualified, "its {annotation} must be written NAMESPACE/NAME");
    secret(ingress, annotation, secrets)
}

/// The lines of an htpasswd file.
pub fn users(ingress: &Ingress, secrets: &Store<Secret>) -> Result<Vec<String>> {
    match ingress.nginx("auth-type").unwrap_or_default() {
        "basic" => {}
        "digest" => bail!("Traefik's digest authentication lets unknown users in; use auth-type: basic"),
        other => bail!("its auth-type is {other:?}, and must be basic"),
    }
    let secret = secret(ingress, "auth-secret", secrets)?;
    let (name, mut data) = (secret.name_any(), secret.data.iter().flatten());
    let users: Vec<String> = match ingress.nginx("auth-secret-type").unwrap_or("auth-file") {
        "auth-map" => data.map(|(user, hash)| format!("{user}:{}", String::from_utf8_lossy(&hash.0).trim())).collect(),
        "auth-file" => {
            let (_, file) = data.find(|(key, _)| *key == "auth").context(format!("Secret {name} has no key auth"))?;
            let file = String::from_utf8_lossy(&file.0);
            file.lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'))
                .map(Into::into)
                .collect()
        }
        other => bail!("its auth-secret-type is {other:?}, and must be auth-file or auth-map"),
    };
    ensure!(!users.is_empty(), "Secret {name} has no users");
    let is_user = |line: &String| line.matches(':').count() == 1 && !line.contains('\n');
    ensure!(users.iter().all(is_user), "Secret {name} has an entry that is not USER:HASH");
    Ok(users)
}

pub fn asks_for_certificates(ingress: &Ingress) -> bool {
    ingress.nginx("auth-tls-secret").is_some() && ingress.nginx("auth-tls-verify-client") != Some("off")
}

fn check_client_certificates(ingress: &Ingress, secrets: &Store<Secret>) -> Result<()> {
    let secret = qualified_secret(ingress, "auth-tls-secret", secrets)?;
    let ca = secret.data.as_ref().and_then(|data| data.get("ca.crt"));
    let has_ca = ca.is_some_and(|ca| CertificateDer::from_pem_slice(&ca.0).is_ok());
    ensure!(has_ca, "Secret {} has no CA certificate under the key ca.crt", secret.name_any());
    if !asks_for_certificates(ingress) {
        return Ok(());
    }
    ensure!(
        !ingress.nginx("auth-tls-verify-client").is_some_and(|mode| mode.starts_with("optional")),
        "where certificates are optional, Traefik passes on a client's own Ssl-Client-* headers; set auth-tls-verify-client: \"on\""
    );
    let hosts = ingress.hosts();
    ensure!(
        !ingress.rules().is_empty() && hosts.iter().all(|host| !host.is_empty() && !host.contains('*')),
        "auth-tls-secret holds only for rules that name a host, with no wildcard"
    );
    let has_tls = ingress.spec.as_ref().and_then(|spec| spec.tls.as_ref()).is_some_and(|tls| !tls.is_empty());
    let redirects = has_tls && (ingress.nginx("ssl-redirect").is_none() || ingress.is_set("ssl-redirect"));
    ensure!(
        redirects || ingress.is_set("force-ssl-redirect"),
        "over plain HTTP it would be served without a client certificate; set force-ssl-redirect: \"true\""
    );
    Ok(())
}
