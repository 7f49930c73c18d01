//! Waiting until what worked in a snapshot works again.

use std::sync::{Arc, OnceLock};

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kw_cluster::{NotReady, Wait};

use super::objects::ReadyPod;
use crate::control_plane;
use crate::prelude::*;

pub struct Expected {
    /// By UID.
    pub pods: BTreeMap<String, ReadyPod>,
    /// Containers that have been ended, and that a pod's status may still call ready.
    pub dead: BTreeSet<String>,
    /// It has been restarted.
    pub controller_manager: bool,
}

pub struct AwaitWorkloads(pub Arc<OnceLock<Expected>>);

impl Step for AwaitWorkloads {
    fn info(&self) -> Info {
        Info::waits("await-workloads", "wait for the snapshot's workloads to be ready").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, expected) = (task.context, self.0.get().expect("the plan resets first"));
        control_plane::await_ready(context, &context.serving()?).await?;
        let wait = context.env.wait("the pods that were ready in the snapshot", 300);
        let controllers = async { if expected.controller_manager { await_controllers(context).await } else { Ok(()) } };
        let (pods, ()) = futures::try_join!(expected.await_pods(context, &wait), controllers)?;

        let slices = Api::<EndpointSlice>::all(context.api()?);
        let check = async || {
            let all = slices.list(&Default::default()).await.map_err(|error| error.to_string())?.items;
            pods.iter().try_for_each(|pod| expected.check_endpoints(pod, &all))
        };
        context.env.wait("the Services' endpoints", 120).poll(Duration::from_millis(100), check).await
    }
}

impl Expected {
    /// A kubelet that restarts unsettles pods that were ready, so all must be seen ready at once. Returns them.
    async fn await_pods(&self, context: &Context, wait: &Wait) -> Result<Vec<Pod>> {
        loop {
            let mut pods = Api::<Pod>::all(context.api()?).list(&Default::default()).await.doing("list pods")?.items;
            pods.retain(|pod| self.awaits(pod));
            let late: Vec<&Pod> = pods.iter().filter(|pod| self.check(pod).is_err()).collect();
            if late.is_empty() {
                return Ok(pods);
            }
            let watch = async |pod: &Pod| {
                let api = Api::<Pod>::namespaced(context.api()?, &pod.namespace().unwrap_or_default());
                wait.object(api, &pod.name_any(), |live| {
                    live.filter(|own| self.awaits(own)).map_or(Ok(()), |own| self.check(own))
                })
                .await
            };
            try_join_all(late.into_iter().map(watch)).await?;
        }
    }

    /// One that has finished since, or that its controller has replaced, will never be ready.
    fn awaits(&self, pod: &Pod) -> bool {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        self.pods.contains_key(&pod.uid().unwrap_or_default())
            && pod.metadata.deletion_timestamp.is_none()
            && !matches!(phase, Some("Succeeded" | "Failed"))
    }

    fn check(&self, pod: &Pod) -> Result<(), NotReady> {
        let status = pod.status.clone().unwrap_or_default();
        let containers = status.container_statuses.unwrap_or_default();
        let mut ids = containers.iter().filter_map(|own| Some(own.container_id.as_ref()?.split_once("://")?.1));
        let is_ready = status.conditions.iter().flatten().any(|own| own.type_ == "Ready" && own.status == "True");
        if is_ready && !ids.any(|id| self.dead.contains(id)) {
            return Ok(());
        }
        let waiting = containers.iter().find_map(|own| own.state.as_ref()?.waiting.as_ref());
        let words = waiting.iter().flat_map(|own| own.reason.iter().chain(&own.message));
        let reason: String = words.map(|text| format!(": {text}")).collect();
        Err(format!("pod {}/{} is not ready{reason}", pod.namespace().unwrap_or_default(), pod.name_any()))
    }

    /// Each Service that led to the pod in the snapshot must lead to its present address.
    fn check_endpoints(&self, pod: &Pod, slices: &[EndpointSlice]) -> Result<(), NotReady> {
        let uid = pod.uid().unwrap_or_default();
        let addresses = pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
        let addresses: Vec<&String> = addresses.map(|own| &own.ip).collect();
        let leads_here = |service: &&String| {
            let own = slices.iter().filter(|slice| slice.labels().get("kubernetes.io/service-name") == Some(service));
            own.flat_map(|slice| &slice.endpoints).any(|endpoint| {
                endpoint.target_ref.as_ref().is_some_and(|target| target.uid.as_ref() == Some(&uid))
                    && endpoint.conditions.as_ref().is_some_and(|conditions| conditions.ready == Some(true))
                    && endpoint.addresses.iter().any(|address| addresses.contains(&address))
            })
        };
        let late = self.pods[&uid].services.iter().find(|service| !leads_here(service));
        late.map_or(Ok(()), |service| Err(format!("Service {service} does not lead to pod {}", pod.name_any())))
    }
}

/// Only its work shows that the controller manager is back, so it is given a ReplicaSet that wants no pods.
async fn await_controllers(context: &Context) -> Result<()> {
    const NAME: &str = "kubewright-probe";
    let (sets, labels) =
        (Api::<ReplicaSet>::namespaced(context.api()?, "kube-system"), json!({ "kubewright/probe": "reset" }));
    let template =
        json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "none", "image": "none" }] } });
    let probe = json!({ "metadata": { "name": NAME }, "spec": { "replicas": 0, "selector": { "matchLabels": labels }, "template": template } });
    // The snapshot's own webhooks or policies may refuse it, and that is no fault.
    if sets
        .create(&Default::default(), &serde_json::from_value(probe).expect("it has the fields of one"))
        .await
        .is_err()
    {
        return Ok(());
    }
    let is_seen = |set: Option<&ReplicaSet>| match set.map(|set| set.status.as_ref()?.observed_generation) {
        Some(None) => Err("it has not begun its work".to_owned()),
        _ => Ok(()),
    };
    let seen = context.env.wait("the controller manager", 120).object(sets.clone(), NAME, is_seen).await;
    unless_gone(sets.delete(NAME, &Default::default()).await, "remove the test ReplicaSet").and(seen)
}
