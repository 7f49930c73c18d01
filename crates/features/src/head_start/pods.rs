//! The pods that the controllers would make for kubewright's own workloads, and that they then take for their own.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec, ServiceAccount};
use kube::Resource;
use kube::api::ObjectMeta;

use super::SYSTEM;
use crate::kubelet;
use crate::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    OfTheNode,
    OfItsOwn,
}

/// Does nothing once the controller manager is at work, which would be making the same pods.
pub async fn bind(context: &Context, network: Network) -> Result<()> {
    let (state, client, all) = (context.state(), context.api()?, Default::default());
    let (accounts, daemon_sets, deployments) = (
        Api::<ServiceAccount>::namespaced(client.clone(), SYSTEM),
        Api::<DaemonSet>::namespaced(client.clone(), SYSTEM),
        Api::<Deployment>::namespaced(client.clone(), SYSTEM),
    );
    let (sign_of_work, daemon_sets, deployments) =
        futures::try_join!(accounts.get_opt("default"), daemon_sets.list(&all), deployments.list(&all))
            .doing("list the system's workloads")?;
    if sign_of_work.is_some() {
        return Ok(());
    }
    // With another project's CNI plugin, a pod's own network is yet to come.
    let is_due = |template: &PodTemplateSpec| match template.spec.as_ref().and_then(|spec| spec.host_network) {
        Some(true) => network == Network::OfTheNode,
        _ => network == Network::OfItsOwn && state.spec.network.plugin == Plugin::Builtin,
    };
    let (pods, sets) = (Api::<Pod>::namespaced(client.clone(), SYSTEM), Api::<ReplicaSet>::namespaced(client, SYSTEM));
    let make = async |all: Vec<Pod>| {
        try_join_all(all.iter().map(async |pod| pods.create(&Default::default(), pod).await)).await.map(drop)
    };
    let daemons = daemon_sets.iter().filter(|set| set.spec.as_ref().is_some_and(|spec| is_due(&spec.template)));
    let replicas = deployments.iter().filter(|own| own.spec.as_ref().is_some_and(|spec| is_due(&spec.template)));
    let replicas = replicas.filter_map(replica_set).map(async |set| {
        let set = sets.create(&Default::default(), &set).await?;
        make(replica_pods(&set, &state)).await
    });
    let daemons = daemons.flat_map(|set| daemon_pods(set, &state)).collect();
    futures::try_join!(make(daemons), try_join_all(replicas)).doing("make the system's pods").map(drop)
}

fn pod(owner: &impl Resource<DynamicType = ()>, template: &PodTemplateSpec, node: &str) -> Pod {
    let metadata = ObjectMeta {
        generate_name: Some(format!("{}-", owner.name_any())),
        owner_references: Some(Vec::from_iter(owner.controller_owner_ref(&()))),
        ..template.metadata.clone().unwrap_or_default()
    };
    let mut spec = template.spec.clone().unwrap_or_default();
    spec.node_name.get_or_insert_with(|| node.to_owned());
    Pod { metadata, spec: Some(spec), status: None }
}

/// All of ours tolerate every taint.
fn daemon_pods(set: &DaemonSet, state: &ClusterState) -> Vec<Pod> {
    let mut template = set.spec.clone().unwrap_or_default().template;
    // By this the controller knows that a pod is up to date.
    let generation = set.annotations().get("deprecated.daemonset.template.generation").cloned().unwrap_or_default();
    labels_of(&mut template).insert("pod-template-generation".to_owned(), generation);
    state.spec.nodes.iter().map(|node| pod(set, &template, node.name.as_str())).collect()
}

/// The controller finds a Deployment's present one by its template, and not by the hash.
fn replica_set(deployment: &Deployment) -> Option<ReplicaSet> {
    let mut spec = deployment.spec.clone()?;
    let hash = Digest::of_value(&spec.template).to_string()[..10].to_owned();
    for labels in [labels_of(&mut spec.template), spec.selector.match_labels.get_or_insert_default()] {
        labels.insert("pod-template-hash".to_owned(), hash.clone());
    }
    let metadata = json!({
        "name": format!("{}-{hash}", deployment.name_any()),
        "labels": labels_of(&mut spec.template),
        "ownerReferences": [deployment.controller_owner_ref(&())?],
    });
    let spec = json!({ "replicas": spec.replicas, "selector": spec.selector, "template": spec.template });
    serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).ok()
}

/// One to a node, on workers first. The scheduler places those for which no node is plainly right.
fn replica_pods(set: &ReplicaSet, state: &ClusterState) -> Vec<Pod> {
    let spec = set.spec.clone().unwrap_or_default();
    let template = spec.template.unwrap_or_default();
    let is_open = |node: &&Node| {
        let taints = kubelet::updated_node(state, node, None).and_then(|own| own.spec?.taints).unwrap_or_default();
        taints.iter().all(|taint| taint.key == "node-role.kubernetes.io/control-plane" && taint.effect == "NoSchedule")
    };
    let mut nodes: Vec<&Node> = state.spec.nodes.iter().filter(is_open).collect();
    nodes.sort_by_key(|node| node.role == Role::ControlPlane);
    let replicas = spec.replicas.unwrap_or_default().try_into().unwrap_or(0);
    nodes.iter().take(replicas).map(|node| pod(set, &template, node.name.as_str())).collect()
}

fn labels_of(template: &mut PodTemplateSpec) -> &mut BTreeMap<String, String> {
    template.metadata.get_or_insert_default().labels.get_or_insert_default()
}
