//! The members that a file leaves out.

use kw_spec::{Cluster, Node};

use crate::{ClusterState, Error, Result, Stage, resolve};

/// `wanted` with the members that it leaves out, and those members.
pub fn with_left_out(record: &ClusterState, wanted: &Cluster) -> Result<(Cluster, Vec<Node>)> {
    let mut both = wanted.clone();
    let is_comparable = record.stage == Stage::Created && record.spec.is_local() == wanted.is_local();
    if !is_comparable || record.spec.naming != wanted.naming {
        return Ok((both, Vec::new()));
    }
    let left_out = resolve::with_left_out(record, &mut both);
    let endpoint = wanted.api.endpoint.as_ref().map(|endpoint| endpoint.host.as_str());
    if let Some(node) = left_out.iter().find(|node| endpoint.is_some_and(|host| record.is_at(node, host))) {
        let message = format!("the file leaves out {}, and still has it as `api.endpoint`", node.title());
        return Err(Error::usage(message, "name another control plane there"));
    }
    Ok((both, left_out))
}
