//! The APIs in use that a newer Kubernetes removes.

use std::fmt;

use crate::prelude::*;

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

/// From the counters of every API server that answers.
pub async fn removed_apis(context: &Context, target: Version) -> Vec<RemovedApi> {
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
        (release.parse::<kw_spec::Minor>().ok()? <= target.line()).then(|| {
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
