//! What `upgrade plan` shows. The field names are a public interface.

use std::collections::BTreeMap;
use std::fmt;

use futures::future::join_all;
use kw_packages::{ImageRole, Upstream};
use kw_spec::{ClusterName, Node, NodeName, Role, Version};
use serde::Serialize;

use crate::{Context, Result, observe, release, resolve};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradePlan {
    pub name: ClusterName,
    pub kubernetes_version: Version,
    pub nodes: Vec<NodeVersions>,
    pub targets: Vec<Offer>,
    pub removed_apis: Vec<RemovedApi>,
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

/// An API that has been asked for since its server last started.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RemovedApi {
    pub removed_in: String,
    pub api_version: String,
    pub resource: String,
    /// It was only listed and watched, as Kubernetes' own controllers do with every API.
    pub only_watched: bool,
}

impl fmt::Display for RemovedApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}, which Kubernetes {} removes", self.resource, self.api_version, self.removed_in)
    }
}

impl Context {
    /// With no `target`, for every newer version that we know of.
    pub async fn outlook(&self, target: Option<Version>) -> Result<UpgradePlan> {
        let record = self.record();
        record.check_finished()?;
        let (current, known) = (record.spec.kubernetes_version, resolve::waypoints(record.source()));
        target.map(|target| Upstream::builtin().check(target)).transpose()?;
        let offer = |version| {
            let path = resolve::path(current, version, &known);
            let obstacle = path.as_ref().err().map(ToString::to_string);
            Offer {
                version,
                path: path.unwrap_or_default(),
                obstacle,
                end_of_life: release::end_of_life(version).is_some(),
            }
        };
        let newer = || known.iter().copied().filter(|version| *version > current).collect();
        let wanted: Vec<Version> = target.map_or_else(newer, |target| vec![target]);
        let targets: Vec<Offer> = wanted.into_iter().filter(|version| *version != current).map(offer).collect();

        let observed = observe::nodes_and_api(self, None).await?;
        let versions = |node: &Node| {
            let live = observed
                .api
                .as_ref()
                .ok()
                .and_then(|api| api.nodes.get(node.name.as_str())?.status.as_ref()?.node_info.as_ref());
            let payload = record.payload_of(node).ok().filter(|_| node.role == Role::ControlPlane);
            NodeVersions {
                name: node.name.clone(),
                role: node.role,
                kubelet: live.map(|info| info.kubelet_version.trim_start_matches('v').to_owned()),
                runtime: live.map(|info| info.container_runtime_version.replace("://", " ")),
                api_server: payload.map(|payload| payload.kubernetes),
                etcd: payload.map(|payload| payload.image(ImageRole::Etcd).tag.clone()),
            }
        };
        let away = observed
            .api
            .as_ref()
            .err()
            .map(|reason| format!("the API does not answer, so the APIs in use are unknown: {reason}"));
        let farthest = targets.iter().rfind(|offer| offer.obstacle.is_none()).map_or(current, |offer| offer.version);
        Ok(UpgradePlan {
            name: record.spec.name.clone(),
            kubernetes_version: current,
            nodes: record.spec.nodes.iter().map(versions).collect(),
            removed_apis: removed_apis(self, farthest).await,
            targets,
            warnings: [away, record.unfinished_rollout(), release::end_of_life(current)]
                .into_iter()
                .flatten()
                .collect(),
        })
    }
}

/// From the counters of every API server that answers.
pub(crate) async fn removed_apis(context: &Context, target: Version) -> Vec<RemovedApi> {
    let control_planes = context.reached_control_planes();
    let metrics = join_all(control_planes.iter().map(async |node| {
        let (client, request) = (context.api_on(node).ok()?, http::Request::get("/metrics").body(Vec::new()).ok()?);
        context.env.wait("its counters", 20).on(client.request_text(request)).await.ok()?.ok()
    }))
    .await;
    removed_in(&metrics.into_iter().flatten().collect::<String>(), target)
}

fn removed_in(metrics: &str, target: Version) -> Vec<RemovedApi> {
    fn series<'a>(metrics: &'a str, name: &'a str) -> impl Iterator<Item = BTreeMap<&'a str, &'a str>> {
        let labels = metrics
            .lines()
            .filter_map(move |line| Some(line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once('}')?.0));
        labels.map(|labels| {
            labels
                .split(',')
                .filter_map(|pair| pair.split_once('='))
                .map(|(key, value)| (key, value.trim_matches('"')))
                .collect()
        })
    }
    let api_of = |labels: &BTreeMap<&str, &str>| {
        let [group, version, resource] =
            ["group", "version", "resource"].map(|key| labels.get(key).copied().unwrap_or_default());
        (format!("{group}/{version}").trim_start_matches('/').to_owned(), resource.to_owned())
    };
    let is_more_than_a_watch = |labels: &BTreeMap<&str, &str>| !matches!(labels.get("verb"), Some(&"LIST" | &"WATCH"));
    let used: Vec<_> =
        series(metrics, "apiserver_request_total").filter(is_more_than_a_watch).map(|labels| api_of(&labels)).collect();
    let removed = series(metrics, "apiserver_requested_deprecated_apis").filter_map(|labels| {
        let release = *labels.get("removed_release")?;
        (format!("{release}.0").parse::<Version>().ok()? <= target).then(|| {
            let api = api_of(&labels);
            RemovedApi {
                removed_in: release.to_owned(),
                only_watched: !used.contains(&api),
                api_version: api.0,
                resource: api.1,
            }
        })
    });
    removed.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const METRICS: &str = r#"# HELP apiserver_requested_deprecated_apis {not a series}
apiserver_requested_deprecated_apis{group="batch",removed_release="1.25",resource="cronjobs",subresource="",version="v1beta1"} 1
apiserver_requested_deprecated_apis{group="extensions",removed_release="1.22",resource="ingresses",subresource="",version="v1beta1"} 1
apiserver_requested_deprecated_apis{group="",removed_release="",resource="componentstatuses",subresource="",version="v1"} 1
apiserver_request_total{code="201",group="batch",resource="cronjobs",verb="POST",version="v1beta1"} 1
apiserver_request_total{code="200",group="extensions",resource="ingresses",verb="LIST",version="v1beta1"} 9
"#;

    #[test]
    fn only_what_the_target_removes_is_listed_and_once() {
        let found = |minor| {
            let all = removed_in(&METRICS.repeat(2), Version::new(1, minor, 3));
            all.iter().map(|api| format!("{} {}", api.resource, api.only_watched)).collect::<Vec<_>>()
        };
        assert_eq!(found(21), [""; 0]);
        assert_eq!(found(24), ["ingresses true"]);
        assert_eq!(found(25), ["ingresses true", "cronjobs false"]);
    }
}
