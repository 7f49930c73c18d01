//! The built-in network's agents. Each is Ready while its node can enforce NetworkPolicy, and logs why it cannot.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::Client;
use kube::api::{ListParams, LogParams};

use crate::prelude::*;

/// What the agent's log has before the reason.
const FAILURE: &str = "enforcing NetworkPolicy: ";

fn container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

async fn unready(pods: &Api<Pod>, node: Option<&NodeName>) -> Result<Vec<Pod>> {
    let field_selector = node.map(|node| format!("spec.nodeName={node}"));
    let agents = ListParams { field_selector, ..ListParams::default().labels("k8s-app=kubewright-network") };
    let all = pods.list(&agents).await.doing("list the network's pods")?;
    Ok(all.into_iter().filter(|pod| !container(pod).is_some_and(|own| own.ready)).collect())
}

async fn fault(pods: &Api<Pod>, pod: Pod) -> String {
    let (name, tail) = (pod.name_any(), LogParams { tail_lines: Some(20), ..LogParams::default() });
    let log = tokio::time::timeout(Duration::from_secs(3), pods.logs(&name, &tail)).await;
    let log = log.ok().and_then(std::result::Result::ok).unwrap_or_default();
    let logged = log.lines().rev().find_map(|line| Some(line.split_once(FAILURE)?.1));
    let waiting = container(&pod).and_then(|own| own.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
    let reason = logged.or(log.lines().last()).or(waiting).map(|reason| format!(": {reason}")).unwrap_or_default();
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or("a node");
    format!("{node}: it cannot enforce NetworkPolicy, since pod kube-system/{name} is not Ready{reason}")
}

/// A line for each node whose agent is not Ready, among all or only `node`.
pub async fn enforcement_faults(client: &Client, node: Option<&NodeName>) -> Result<Vec<String>> {
    let pods = Api::<Pod>::namespaced(client.clone(), "kube-system");
    Ok(join_all(unready(&pods, node).await?.into_iter().map(|pod| fault(&pods, pod))).await)
}

pub async fn await_enforcement(context: &Context, node: &Node) -> Result<()> {
    let check = async || {
        let client = context.api().map_err(|error| error.to_string())?;
        let faults = enforcement_faults(&client, Some(&node.name)).await.map_err(|error| error.to_string())?;
        faults.into_iter().next().map_or(Ok(()), Err)
    };
    context.env.wait(format!("NetworkPolicy on {}", node.name), 180).poll(Duration::from_millis(200), check).await
}
