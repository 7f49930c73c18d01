//! What `upgrade plan` shows. The field names are a public interface.

use kw_packages::{ImageRole, Upstream};
use serde::Serialize;

use crate::prelude::*;
use crate::{observe, version};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradePlan {
    pub name: ClusterName,
    pub kubernetes_version: Version,
    pub nodes: Vec<NodeVersions>,
    pub targets: Vec<Offer>,
    pub removed_apis: Vec<upgrade::RemovedApi>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeVersions {
    pub name: NodeName,
    pub role: Role,
    /// As the node reports them. `None` while the API is away.
    pub kubelet: Option<String>,
    pub runtime: Option<String>,
    /// For a control plane.
    pub api_server: Option<Version>,
    pub etcd: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub version: Version,
    /// The versions on the way, with this one last. Empty if there is no way.
    pub path: Vec<Version>,
    pub obstacle: Option<String>,
    pub end_of_life: bool,
}

/// With no `target`, for every newer version that we know of.
pub async fn upgrade_plan(context: &Context, target: Option<kw_spec::VersionRequest>) -> Result<UpgradePlan> {
    let state = context.state();
    state.check_finished()?;
    let (current, known) = (state.spec.kubernetes_version, upgrade::waypoints(state.source()));
    let (target, notice) = match target {
        Some(request) => {
            version::upgrade_target(&context.env, &state, request).await.map(|own| (Some(own.version), own.notice))?
        }
        None => (None, None),
    };
    let offer = |version| {
        let path = upgrade::path(current, version, &known).and_then(|path| {
            upgrade::check_etcd(&state, &path)?;
            upgrade::check_settings(&state, version).map(|()| path)
        });
        let obstacle = path.as_ref().err().map(|error| error.to_string().replacen('\n', " ", 1).replace('\n', "; "));
        Offer {
            version,
            path: path.unwrap_or_default(),
            obstacle,
            end_of_life: Upstream::table().end_of_life(version).is_some(),
        }
    };
    let newer = || known.iter().copied().filter(|version| *version > current).collect();
    let wanted: Vec<Version> = target.map_or_else(newer, |target| vec![target]);
    let targets: Vec<Offer> = wanted.into_iter().filter(|version| *version != current).map(offer).collect();

    let observed = observe::nodes_and_api(context, None).await?;
    let versions = |node: &Node| {
        let live = observed
            .api
            .as_ref()
            .ok()
            .and_then(|api| api.nodes.get(node.name.as_str())?.status.as_ref()?.node_info.as_ref());
        let packages = state.packages_of(node).ok().filter(|_| node.role == Role::ControlPlane);
        NodeVersions {
            name: node.name.clone(),
            role: node.role,
            kubelet: live.map(|info| info.kubelet_version.trim_start_matches('v').to_owned()),
            runtime: live.map(|info| info.container_runtime_version.replace("://", " ")),
            api_server: packages.map(|packages| packages.kubernetes),
            etcd: packages.map(|packages| packages.image(ImageRole::Etcd).tag.clone()),
        }
    };
    let away = observed
        .api
        .as_ref()
        .err()
        .map(|reason| format!("the API does not answer, so the APIs in use are unknown: {reason}"));
    let farthest = targets.iter().rfind(|offer| offer.obstacle.is_none()).map_or(current, |offer| offer.version);
    Ok(UpgradePlan {
        name: state.spec.name.clone(),
        kubernetes_version: current,
        nodes: state.spec.nodes.iter().map(versions).collect(),
        removed_apis: upgrade::removed_apis(context, farthest).await,
        targets,
        warnings: [notice, away, state.unfinished_rollout(), Upstream::table().end_of_life(current)]
            .into_iter()
            .flatten()
            .chain(upgrade::notes(&state, current, farthest))
            .collect(),
    })
}
