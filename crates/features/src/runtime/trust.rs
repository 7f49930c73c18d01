//! What nodes take from this machine in order to reach registries: CAs, and a web proxy's address.

use std::path::PathBuf;

use kw_cluster::secrets::{certificate_pem, random_word};
use kw_spec::Secret;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::prelude::*;

/// Only the certificates, since a file may hold a key beside them.
pub fn read_ca(path: &std::path::Path) -> Result<String> {
    let refuse = |reason: String| {
        Error::usage(format!("{} {reason}", path.display()), "name a PEM file with the CA certificate")
    };
    let bytes = kw_state::read_at_most(path, kw_spec::MAX_FILE_BYTES)
        .map_err(|error| refuse(format!("cannot be read: {error}")))?;
    let text = kw_spec::yaml::Source::new(&path.display().to_string(), &bytes)?.into_text();
    let found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect();
    if found.is_empty() {
        return Err(refuse("holds no certificate".to_owned()));
    }
    Ok(found.iter().map(|certificate| certificate_pem(certificate)).collect())
}

pub fn read_cas(state: &mut ClusterState) -> Result<()> {
    let named = state.spec.registries.iter().filter_map(|registry| Some((&registry.name, registry.ca_file.as_ref()?)));
    state.registries.cas = named.map(|(name, path)| Ok((name.clone(), read_ca(path)?))).collect::<Result<_>>()?;
    Ok(())
}

/// Where Debian's and Red Hat's administrators put the CAs that they add.
const ADDED: [&str; 2] = ["/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors"];
const PROXIES: [&str; 2] = ["HTTP_PROXY", "HTTPS_PROXY"];

/// The file's own, and for a local cluster those that were added to this machine.
pub fn read_trusted(state: &mut ClusterState) -> Result<()> {
    let mut all = state.spec.ca_files.iter().map(|path| read_ca(path)).collect::<Result<BTreeSet<_>>>()?;
    if state.is_local() {
        let added = ADDED.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let paths = added.chain(std::env::var_os("SSL_CERT_FILE").map(PathBuf::from));
        all.extend(paths.filter_map(|path| read_ca(&path).ok()));
    }
    state.registries.trusted = all.into_iter().collect();
    Ok(())
}

/// Nodes take `KUBEWRIGHT_PROXY`, or else this machine's settings. Hosts take the latter only until their cluster is
/// created, since an admin's machine may later be on any network. Returns what to tell the user.
pub fn read_proxy(state: &mut ClusterState, secrets: &mut Secrets) -> Vec<String> {
    let named = std::env::var("KUBEWRIGHT_PROXY").ok();
    // A shell that knows of no proxy, as under sudo, leaves it as it is. A variable that is empty removes it.
    let is_set = PROXIES.iter().any(|name| std::env::var_os(name).or(std::env::var_os(name.to_lowercase())).is_some());
    if named.is_none() && !(is_set && (state.is_local() || state.stage == Stage::Creating)) {
        return Vec::new();
    }
    let is_proxy = |name: &str| PROXIES.iter().any(|own| own.eq_ignore_ascii_case(name));
    let variable = |name: &str| named.clone().filter(|_| is_proxy(name)).or_else(|| std::env::var(name).ok());
    let (proxy, mut notices) = for_nodes(variable, state.containers().is_some_and(|local| local.is_apart));
    if proxy != secrets.proxy {
        if named.is_none() && !state.is_local() && !proxy.is_empty() {
            notices.push("the hosts will pull images through this machine's web proxy; KUBEWRIGHT_PROXY names another, or if empty none".to_owned());
        }
        state.registries.proxy_revision = (!proxy.is_empty()).then(random_word);
        secrets.proxy = proxy;
    }
    notices
}

fn for_nodes(variable: impl Fn(&str) -> Option<String>, is_apart: bool) -> (BTreeMap<String, Secret>, Vec<String>) {
    let read = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|value| !value.trim().is_empty())
    };
    let (mut proxy, mut notices) = (BTreeMap::new(), Vec::new());
    for name in PROXIES {
        let Some(mut value) = read(name).map(|value| value.trim().to_owned()) else { continue };
        let whole = if value.contains("://") { value.clone() } else { format!("http://{value}") };
        let Ok(mut url) = reqwest::Url::parse(&whole) else {
            notices.push(format!("{name} is not a URL, so the nodes do without it"));
            continue;
        };
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback()) {
            if !is_apart || url.set_host(Some("host.docker.internal")).is_err() {
                notices.push(format!(
                    "{name} is on this machine's loopback, which nodes cannot reach, so they do without it"
                ));
                continue;
            }
            value = url.into();
        }
        proxy.insert(name.to_owned(), Secret::new(value));
    }
    if !proxy.is_empty() {
        proxy.extend(read("NO_PROXY").map(|value| ("NO_PROXY".to_owned(), Secret::new(value))));
    }
    (proxy, notices)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_on_the_loopback_is_reached_through_a_virtual_machines_host_or_not_at_all() {
        let variable = |name: &str| (name == "https_proxy").then(|| "me:word@127.0.0.1:3128".to_owned());
        assert_eq!(for_nodes(variable, true).0["HTTPS_PROXY"].expose(), "http://me:word@host.docker.internal:3128/");
        let (proxy, notices) = for_nodes(variable, false);
        assert!(proxy.is_empty() && notices[0].contains("loopback") && !notices[0].contains("word"));
    }
}
