//! What belongs to one running cluster, and so neither goes back in time nor leaves with a snapshot.

use std::fs::File;
use std::io::{BufWriter, Write};

use kw_agent::node::Stored;
use kw_agent::records;

use super::keys::{self, PREFIX, unreadable};
use super::stored::{self, DATA, Meta};
use crate::prelude::*;

/// Its addresses, CAs and settings, and what its programs keep up to date for themselves. By the start of the key.
const THE_CLUSTERS: [&str; 21] = [
    "configmaps/kube-public/cluster-info",
    "configmaps/kube-system/extension-apiserver-authentication",
    "configmaps/kube-system/kubeadm-config",
    "configmaps/kube-system/kubelet-config",
    "configmaps/kube-system/kubewright-phases",
    "crd.projectcalico.org/blockaffinities/",
    "crd.projectcalico.org/ipamblocks/",
    "crd.projectcalico.org/ipamhandles/",
    "csinodes/",
    "endpointslices/default/kubernetes$",
    "leasecandidates/",
    "leases/kube-node-lease/",
    "leases/kube-system/apiserver-",
    "leases/kube-system/kube-apiserver-",
    "leases/kube-system/kube-controller-manager$",
    "leases/kube-system/kube-scheduler$",
    "masterleases/",
    "secrets/kube-system/kubewright-",
    "secrets/kube-system/weave-passwd$",
    "services/endpoints/default/kubernetes$",
    "storageversions/",
];

/// `$` marks a key's end.
pub fn is_the_clusters(key: &str, value: &[u8]) -> bool {
    let matches = |start: &&str| start.strip_suffix('$').map_or(key.starts_with(start), |whole| key == whole);
    let is_automatic = || memchr::memmem::find(value, b"kube-aggregator.kubernetes.io/automanaged").is_some();
    THE_CLUSTERS.iter().any(matches)
        || key.starts_with("apiregistration.k8s.io/") && is_automatic()
        || key.starts_with("pods/") && Meta::of(key, value).is_mirror_pod
}

pub fn is_token(key: &str, value: &[u8]) -> bool {
    key.starts_with("secrets/")
        && stored::body(value).is_some_and(|body| body.text(3) == "kubernetes.io/service-account-token")
}

/// An object as another cluster may have it: without anything that would let its holder into the first.
pub fn portable(key: &str, value: Vec<u8>) -> Result<Option<Vec<u8>>> {
    if stored::is_encrypted(&value) {
        return Err(Error::refused(
            format!("{key} is encrypted with a key that only the snapshot's own cluster has"),
            "take the snapshot of a cluster that has no encryption provider",
        ));
    }
    let is_dropped = is_the_clusters(key, &value)
        || ["events/", "certificatesigningrequests/", "secrets/kube-system/bootstrap-token-"]
            .iter()
            .any(|own| key.starts_with(own))
        || key.starts_with("secrets/") && Meta::of(key, &value).rendering.is_some();
    // The controller manager fills in a token that is missing.
    Ok((!is_dropped)
        .then(|| if is_token(key, &value) { stored::edit(value, |body| body.without(DATA)) } else { value }))
}

/// Of the keys that `is_wanted`.
pub fn write_portable(from: &File, to: &File, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let mut out = BufWriter::new(to);
    for found in keys::all(from) {
        let Stored { key, value, lease } = found?;
        if lease == 0
            && is_wanted(&key)
            && let Some(value) = portable(&key, value)?
        {
            records::write(&mut out, &Stored { key: format!("{PREFIX}{key}"), value, lease }).map_err(unreadable)?;
        }
    }
    out.flush().map_err(unreadable)
}
