//! Moving a node's pods elsewhere, within their disruption budgets.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{Node as NodeObject, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use kw_spec::Node;

use crate::api::Answer;
use crate::{Context, Error, Result};

pub async fn run(context: &Context, node: &Node, await_pods: bool) -> Result<()> {
    let (nodes, name) = (Api::<NodeObject>::all(context.api()?), node.name.as_str());
    let live = nodes.get(name).await.doing(format!("read Node {name}"))?;
    let was_cordoned = live.spec.is_some_and(|spec| spec.unschedulable == Some(true));
    nodes.cordon(name).await.doing(format!("cordon {name}"))?;

    let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
    let pods = Api::<Pod>::all(context.api()?).list(&on_node).await.doing("list the node's pods")?;
    // These belong to the node itself, and go with it.
    let stays =
        |pod: &&Pod| pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet" || owner.kind == "Node");
    let outcomes = join_all(pods.iter().filter(|pod| !stays(pod)).map(|pod| evict(context, pod, await_pods))).await;
    let in_the_way: Vec<String> = outcomes.into_iter().filter_map(|outcome| Some(outcome.err()?.to_string())).collect();
    if in_the_way.is_empty() {
        return Ok(());
    }
    if !was_cordoned {
        nodes.uncordon(name).await.doing(format!("uncordon {name}"))?;
    }
    Err(Error::failed(
        in_the_way.join("\n"),
        "the node is still in the cluster; give those pods room elsewhere, or loosen their budgets",
    ))
}

async fn evict(context: &Context, pod: &Pod, await_end: bool) -> Result<()> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let pods = Api::<Pod>::namespaced(context.api()?, &namespace);
    // A budget sends no event when it would allow an eviction.
    let attempt = async || match pods.evict(&name, &Default::default()).await {
        Err(kube::Error::Api(status)) if status.code != 404 => {
            let causes = status.details.iter().flat_map(|details| &details.causes).map(|cause| cause.message.as_str());
            Err(std::iter::once(status.message.as_str()).chain(causes).collect::<Vec<_>>().join(" "))
        }
        Ok(_) | Err(kube::Error::Api(_)) => Ok(()),
        Err(other) => Err(other.to_string()),
    };
    context
        .env
        .wait(format!("leave to evict pod {namespace}/{name}"), 240)
        .poll(Duration::from_secs(1), attempt)
        .await?;
    if !await_end {
        return Ok(());
    }
    let gone = |live: Option<&Pod>| {
        if live.is_some_and(|live| live.uid() == pod.uid()) { Err("it is still ending".to_owned()) } else { Ok(()) }
    };
    context.env.wait(format!("pod {namespace}/{name} to end"), 300).object(pods, &name, gone).await
}
