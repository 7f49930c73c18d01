//! Choosing the version of a cluster whose file or flags name only a minor, or nothing.

use kw_packages::{Choice, Wish};
use kw_spec::VersionRequest;

use crate::prelude::*;

/// Gives `spec` an exact version. Returns what to tell the user.
pub async fn settle_version(
    env: &Environment,
    existing: Option<&ClusterState>,
    spec: &mut Cluster,
) -> Result<Option<String>> {
    spec.source = spec.source.or(existing.map_or(env.source, |state| state.spec.source));
    let wish =
        Wish { version: spec.requested_version(), source: spec.source.or(env.source), is_local: spec.is_local() };
    let is_kept = |own: &Version| wish.version.is_none_or(|request| request == VersionRequest::NewestOf(own.line()));
    let Choice { version, notice } = match existing.map(|state| state.goal().version).filter(is_kept) {
        Some(version) => Choice { version, notice: None },
        None => wish.choose(&env.cache).await?,
    };
    spec.request_version(Some(version.into()));
    Ok(notice)
}

/// A minor means the patch that the cluster is on its way to, if any, and never an older one than it has.
pub async fn upgrade_target(env: &Environment, state: &ClusterState, request: VersionRequest) -> Result<Choice> {
    if let VersionRequest::NewestOf(minor) = request
        && minor < state.goal().version.line()
    {
        return Err(upgrade::no_way_down(state.goal().version, minor));
    }
    let own = Some(state.goal().version).filter(|own| request == VersionRequest::NewestOf(own.line()));
    if let Some(version) = own.filter(|_| state.is_committed()) {
        return Ok(Choice { version, notice: None });
    }
    let wish = Wish { version: Some(request), source: state.spec.source.or(env.source), is_local: state.is_local() };
    let choice = wish.choose(&env.cache).await?;
    Ok(match own {
        Some(version) if version > choice.version => Choice { version, notice: None },
        _ => choice,
    })
}
