//! Putting a backup's data in place of a cluster's own.

use k8s_openapi::api::core::v1::{Node as NodeObject, Pod};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use kw_host::Command;

use super::{Site, control_plane, etcd};
use crate::api::{Answer, has_code};
use crate::{Context, Result, Stage};

pub async fn set_aside(site: &Site<'_>) -> Result<()> {
    control_plane::stop(site).await?;
    site.host.run(&Command::script("set-etcd-aside", include_str!("set-aside.sh"))).await?;
    Ok(())
}

/// Every member gets the same snapshot, and the same list of members.
pub async fn etcd(site: &Site<'_>) -> Result<()> {
    let context = site.context;
    let backup = context.restoring.as_ref().expect("only a restore has this step");
    let members: Vec<_> = site
        .record
        .spec
        .control_planes()
        .map(|node| format!("{}={}", node.name, etcd::peer_url(context, node)))
        .collect();
    let command = Command::script("restore-etcd", include_str!("restore-etcd.sh"))
        .arg(site.view()?.payload.program("etcdutl"))
        .args(["--name", site.node.name.as_str(), "--initial-cluster", &members.join(",")])
        .args(["--initial-advertise-peer-urls", &etcd::peer_url(context, &site.node)])
        // A member from before that comes back is then another cluster's, and is turned away.
        .args(["--initial-cluster-token", &context.lease.command_id]);
    site.host.feed(&command, &mut backup.snapshot()).await?;
    context.forget_facts(&site.node);
    Ok(())
}

/// The backup may know nodes that are gone, or that have since come back with another pod range.
pub async fn reconcile_nodes(context: &Context, warn: impl Fn(String)) -> Result<()> {
    let (record, client) = (context.record(), context.api()?);
    let nodes = Api::<NodeObject>::all(client.clone());
    for live in nodes.list(&Default::default()).await.doing("list nodes")? {
        let (name, range) = (live.name_any(), live.spec.as_ref().and_then(|spec| spec.pod_cidr.clone()));
        let placed = name.parse().ok().and_then(|name| record.nodes.get(&name));
        let is_the_same = placed.is_some_and(|placed| placed.joined && Some(placed.pod_range.to_string()) == range);
        if is_the_same {
            continue;
        }
        // Left to Kubernetes, they would be made elsewhere only a minute later.
        let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
        let pods = Api::<Pod>::all(client.clone()).list_metadata(&on_node).await.doing("list pods")?;
        for pod in pods.iter().filter(|pod| placed.is_none() || !pod.owner_references().is_empty()) {
            let at_once = DeleteParams::default().grace_period(0);
            let deleted = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default())
                .delete(&pod.name_any(), &at_once)
                .await;
            if !has_code(&deleted, 404) {
                deleted.doing(format!("delete pod {}", pod.name_any()))?;
            }
        }
        if placed.is_none()
            || range.is_some_and(|range| placed.is_some_and(|placed| placed.pod_range.to_string() != range))
        {
            nodes.delete(&name, &Default::default()).await.doing(format!("delete Node {name}"))?;
        }
        if placed.is_none() {
            warn(format!(
                "the backup's node {name} is not in the cluster, and any volumes that were on it are not restored"
            ));
        }
    }
    // What is left, `start` can finish, and a node that stands in the way can be deleted.
    context.amend(|record| record.stage = Stage::Created)
}
