//! Keeping the cluster's DNS up while the node of its only pod is drained. It gets a second replica for that long.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch};

use crate::prelude::*;

const NAME: &str = "coredns";
/// On the Deployment, the node that its second replica stands in for, so that even a later command takes that back.
const SURGED_FOR: &str = "kubewright/surged-for";

fn deployments(context: &Context) -> Result<Api<Deployment>> {
    Ok(Api::namespaced(context.api()?, "kube-system"))
}

async fn live(context: &Context) -> Result<Option<Deployment>> {
    deployments(context)?.get_opt(NAME).await.doing(format!("read Deployment {NAME}"))
}

fn replicas(deployment: &Deployment) -> Option<i32> {
    deployment.spec.as_ref()?.replicas
}

async fn scale(context: &Context, replicas: Option<i32>, surged_for: Option<&Node>) -> Result<()> {
    let metadata = json!({ "annotations": { SURGED_FOR: surged_for.map(|node| &node.name) } });
    let patch = Patch::Merge(json!({ "metadata": metadata, "spec": { "replicas": replicas } }));
    let patched = deployments(context)?.patch(NAME, &Default::default(), &patch).await;
    patched.doing(format!("scale Deployment {NAME}")).map(drop)
}

/// `leaving` are the node's pods. Returns once the second replica exists, so that the eviction waits for it.
pub async fn surge(context: &Context, node: &Node, leaving: &[&Pod]) -> Result<()> {
    let is_dns = |pod: &&Pod| {
        pod.namespace().as_deref() == Some("kube-system")
            && pod.labels().get("k8s-app").is_some_and(|app| app == "kube-dns")
            && pod.name_any().starts_with(NAME)
    };
    if !leaving.iter().any(is_dns) || live(context).await?.as_ref().and_then(replicas) != Some(1) {
        return Ok(());
    }
    scale(context, Some(2), Some(node)).await?;
    let pods = Api::<Pod>::namespaced(context.api()?, "kube-system");
    let check = async || {
        let found = pods.list(&ListParams::default().labels("k8s-app=kube-dns")).await;
        let found = found.map_err(|error| error.to_string())?;
        let staying = found.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        if staying.count() > 1 { Ok(()) } else { Err("the controller manager has not made it".to_owned()) }
    };
    context.env.wait("a second DNS pod", 90).poll(Duration::from_millis(250), check).await
}

/// Takes that replica back, unless someone has scaled it since. The pod that is not Ready is the one to go.
pub async fn end_surge(context: &Context, node: &Node) -> Result<()> {
    let is_ours = |live: &Deployment| live.annotations().get(SURGED_FOR).is_some_and(|own| own == node.name.as_str());
    match live(context).await?.filter(is_ours) {
        Some(live) => scale(context, replicas(&live).map(|count| if count == 2 { 1 } else { count }), None).await,
        None => Ok(()),
    }
}
