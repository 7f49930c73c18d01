//! Moving a node's pods elsewhere, within their disruption budgets.

use std::cell::Cell;

use k8s_openapi::api::core::v1::{Node as NodeObject, Pod};
use kube::api::{ListParams, Patch};
use kw_cluster::NotReady;
use tokio::time::Instant;

use crate::dns;
use crate::prelude::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drain {
    /// The node is coming back, so pods that nothing would make again stay on it.
    ForAWhile,
    ForGood,
    /// Its host is dead, so no pod will be seen to end.
    Unseen,
}

impl Step for Drain {
    fn info(&self) -> Info {
        Info::changes("drain", "drain {node}").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, node, how) = (task.context, task.node(), *self);
        if live(context, node).await?.spec.is_none_or(|spec| spec.unschedulable != Some(true)) {
            set_cordon(context, node, true).await?;
        }
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name));
        let pods = Api::<Pod>::all(context.api()?).list(&on_node).await.doing("list the node's pods")?;
        let stays = |pod: &&Pod| {
            let has_ended =
                pod.status.iter().any(|status| matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")));
            pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet" || owner.kind == "Node")
                || how == Drain::ForAWhile && (has_ended || controller(pod).is_none())
        };
        let last_eviction = Cell::new(Instant::now());
        let leaving: Vec<&Pod> = pods.iter().filter(|pod| !stays(pod)).collect();
        let surged = if how == Drain::Unseen { Ok(()) } else { dns::surge(context, node, &leaving).await };
        let outcomes = match surged {
            Ok(()) => join_all(leaving.iter().map(|pod| evict(context, pod, how, &last_eviction))).await,
            failed => vec![failed],
        };
        dns::end_surge(context, node).await?;
        let in_the_way: Vec<String> =
            outcomes.into_iter().filter_map(|outcome| Some(outcome.err()?.to_string())).collect();
        if in_the_way.is_empty() {
            return Ok(());
        }
        uncordon(context, node).await?;
        Err(Error::failed(
            in_the_way.join("\n"),
            "the node is still in service; give those pods room elsewhere, or loosen their budgets",
        ))
    }
}

/// On a Node that we cordoned, so that even a later command takes back only our own cordon.
const CORDONED: &str = "kubewright/cordoned";

pub async fn is_cordoned_by_us(context: &Context, node: &Node) -> Result<bool> {
    Ok(live(context, node).await?.annotations().contains_key(CORDONED))
}

pub async fn uncordon(context: &Context, node: &Node) -> Result<()> {
    dns::end_surge(context, node).await?;
    if is_cordoned_by_us(context, node).await? { set_cordon(context, node, false).await } else { Ok(()) }
}

async fn live(context: &Context, node: &Node) -> Result<NodeObject> {
    Api::all(context.api()?).get(node.name.as_str()).await.doing(format!("read Node {}", node.name))
}

async fn set_cordon(context: &Context, node: &Node, on: bool) -> Result<()> {
    let patch =
        json!({ "metadata": { "annotations": { CORDONED: on.then_some("true") } }, "spec": { "unschedulable": on } });
    let patched = Api::<NodeObject>::all(context.api()?)
        .patch(node.name.as_str(), &Default::default(), &Patch::Merge(patch))
        .await;
    patched.doing(format!("{} {}", if on { "cordon" } else { "uncordon" }, node.name)).map(drop)
}

fn controller(pod: &Pod) -> Option<&str> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true)).map(|owner| owner.uid.as_str())
}

fn has_condition(pod: &Pod, kind: &str, status: &str) -> bool {
    let mut conditions = pod.status.iter().filter_map(|status| status.conditions.as_ref()).flatten();
    conditions.any(|condition| condition.type_ == kind && condition.status == status)
}

/// Most workloads have no budget. Even so, the last replica that works waits a while for one that is on its way.
///
/// One that has no room is on its way too until the scheduler `has_retried`: the last node has only just been uncordoned.
fn is_needed(pod: &Pod, others: &[Pod], has_retried: bool) -> bool {
    let is_sibling =
        |other: &&Pod| other.uid() != pod.uid() && controller(pod).is_some() && controller(other) == controller(pod);
    let siblings = || others.iter().filter(is_sibling);
    let serves = |pod: &Pod| pod.metadata.deletion_timestamp.is_none() && has_condition(pod, "Ready", "True");
    let has_no_room = |pod: &Pod| has_retried && has_condition(pod, "PodScheduled", "False");
    serves(pod) && siblings().next().is_some() && !siblings().any(|sibling| serves(sibling) || has_no_room(sibling))
}

async fn evict(context: &Context, pod: &Pod, how: Drain, last_eviction: &Cell<Instant>) -> Result<()> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let pods = Api::<Pod>::namespaced(context.api()?, &namespace);
    let after = |what, seconds| Instant::now() + Duration::from_secs(context.env.wait(what, seconds).seconds());
    // The scheduler tries a pod again at most 10 s after a node has changed.
    let (courtesy, retried) = (after("a replica", 90), after("the scheduler", 15));
    // A budget sends no event when it would allow an eviction.
    let attempt = async || -> Result<(), NotReady> {
        let _turn = context.evicting.lock().await;
        if how != Drain::Unseen && controller(pod).is_some() && Instant::now() < courtesy {
            let template = pod.labels().get_key_value("pod-template-hash").map(|(key, value)| format!("{key}={value}"));
            let others = pods.list(&ListParams { label_selector: template, ..Default::default() }).await;
            if is_needed(pod, &others.map_err(|error| error.to_string())?.items, Instant::now() > retried) {
                return Err("it is the last replica that works".to_owned());
            }
        }
        match pods.evict(&name, &Default::default()).await {
            Err(kube::Error::Api(status)) if status.code != 404 => {
                let causes =
                    status.details.iter().flat_map(|details| &details.causes).map(|cause| cause.message.as_str());
                Err(std::iter::once(status.message.as_str()).chain(causes).collect::<Vec<_>>().join(" "))
            }
            Ok(_) | Err(kube::Error::Api(_)) => Ok(()),
            Err(other) => Err(other.to_string()),
        }
    };
    let wait = context.env.wait(format!("permission to evict pod {namespace}/{name}"), 240);
    // The pods that go at once are no sign of progress.
    let mut since = Instant::now() + Duration::from_secs(5);
    // A budget may let the node's pods go one by one, so the wait starts again while others are going.
    while let Err(timeout) = wait.poll(Duration::from_secs(1), &attempt).await {
        if last_eviction.get() < since {
            return Err(timeout);
        }
        since = Instant::now();
    }
    last_eviction.set(Instant::now());
    if how == Drain::Unseen {
        return Ok(());
    }
    let gone = |live: Option<&Pod>| {
        if live.is_some_and(|live| live.uid() == pod.uid()) {
            Err("it is still terminating".to_owned())
        } else {
            Ok(())
        }
    };
    let grace =
        pod.spec.as_ref().and_then(|spec| u64::try_from(spec.termination_grace_period_seconds?).ok()).unwrap_or(30);
    context.env.wait(format!("pod {namespace}/{name} to end"), 240 + grace.min(3600)).object(pods, &name, gone).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(uid: &str, owner: &str, condition: &str, status: &str) -> Pod {
        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": owner, "controller": true });
        let status = json!({ "conditions": [{ "type": condition, "status": status }] });
        serde_json::from_value(json!({ "metadata": { "uid": uid, "ownerReferences": [owner] }, "status": status }))
            .unwrap()
    }

    #[test]
    fn the_last_working_replica_waits_only_for_one_that_can_come() {
        let own = pod("a", "web", "Ready", "True");
        let beside = |other: Pod| is_needed(&own, &[own.clone(), other], true);
        assert!(beside(pod("b", "web", "Ready", "False")));
        assert!(!beside(pod("b", "web", "Ready", "True")));
        assert!(!beside(pod("b", "web", "PodScheduled", "False")));
        assert!(is_needed(&own, &[pod("b", "web", "PodScheduled", "False")], false));
        assert!(!beside(pod("b", "db", "Ready", "False")));
    }
}
