//! What a creation would refuse in a cluster's file itself. No engine, host or server is asked.

use kw_cluster::state;

use crate::prelude::*;
use crate::{changes, make};

/// Returns what to tell the user. The file of a cluster that `exists` may leave out the passwords that are kept.
pub fn validate(spec: &Cluster, exists: bool) -> Result<Vec<String>> {
    make::check_support(spec)?;
    let state = ClusterState::stand_in(spec);
    if !exists {
        let mut secrets = Secrets::generate(false)?;
        secrets.take_passwords(&mut spec.clone());
        runtime::check_logins(&state, &secrets)?;
        changes::check_etcd_flags(&state, &[])?;
        state::unmask(&mut spec.clone(), None, &secrets)?;
    }
    // An existing cluster keeps its version, whatever stands in for it.
    if !exists || spec.requested_version().is_some() {
        upgrade::check_settings(&state, spec.kubernetes_version)?;
    }
    if spec.addons.registry.is_some() && spec.network.dns_address().is_ipv6() {
        return Err(Error::usage(
            "`addons.registry` needs IPv4 as the cluster's first IP family",
            "use `ipFamily: dual`",
        ));
    }
    for export in spec.storage.exports.iter().filter(|_| spec.is_local()) {
        state.find_node(export.host.as_str())?;
    }
    let untried = kw_packages::Upstream::table().untried(spec.kubernetes_version);
    Ok(node::review_patches(&state)?.into_iter().chain(untried).collect())
}
