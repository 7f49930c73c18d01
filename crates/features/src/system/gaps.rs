//! Parts of a cluster that have been switched off through its API, though each of their objects looks content.

use std::fmt;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::Client;
use kube::api::Patch;
use kw_spec::ProxyMode;

use crate::kubeadm::ApiPhase;
use crate::prelude::*;

pub const KUBE_PROXY: &str = "kube-proxy";
const ON_EVERY_NODE: [&str; 3] = ["kubewright-network", "kubewright-local-volumes", "kubewright-nfs"];
const COREDNS: &str = "coredns";
const NEVER_ZERO: [&str; 3] = [COREDNS, "kubewright-shared-volumes", "kubewright-nfs-volumes"];

/// A workload in `kube-system` that does not run where the cluster needs it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Gap {
    /// A selector, an affinity or a lack of tolerations keeps this DaemonSet off some nodes.
    Confined {
        name: String,
        on: usize,
        of: usize,
    },
    ScaledToZero(String),
    NoKubeProxy,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Confined { name, on, of } => write!(f, "DaemonSet {name} may run on only {on} of {of} nodes"),
            Self::ScaledToZero(name) => write!(f, "Deployment {name} is scaled to zero"),
            Self::NoKubeProxy => write!(f, "DaemonSet {KUBE_PROXY} is missing"),
        }
    }
}

impl Gap {
    /// The workload's kind, as kubectl takes it, and its name.
    pub fn workload(&self) -> (&'static str, &str) {
        match self {
            Self::Confined { name, .. } => ("daemonset", name),
            Self::ScaledToZero(name) => ("deployment", name),
            Self::NoKubeProxy => ("daemonset", KUBE_PROXY),
        }
    }

    /// In words that follow "could not".
    pub fn repair(&self) -> String {
        match self {
            Self::Confined { name, .. } => format!("let DaemonSet {name} run on every node"),
            Self::ScaledToZero(name) => format!("scale Deployment {name} up again"),
            Self::NoKubeProxy => "install kube-proxy again".to_owned(),
        }
    }
}

/// `nodes` is how many the API has.
pub async fn gaps(client: &Client, state: &ClusterState, nodes: usize) -> Result<Vec<Gap>> {
    let daemons = Api::<DaemonSet>::namespaced(client.clone(), "kube-system");
    let (deployments, all) = (Api::<Deployment>::namespaced(client.clone(), "kube-system"), Default::default());
    let (daemons, deployments) =
        futures::try_join!(daemons.list(&all), deployments.list(&all)).doing("list the workloads in kube-system")?;
    let network = &state.spec.network;
    // Another project's pod network may have taken kube-proxy's place.
    let needs_proxy = network.plugin.has_builtin() && network.kube_proxy_mode != ProxyMode::None;

    let confined = |daemon: &DaemonSet| {
        let (name, pod) = (daemon.name_any(), daemon.spec.as_ref()?.template.spec.as_ref()?);
        let on = usize::try_from(daemon.status.as_ref()?.desired_number_scheduled).ok()?;
        // The count alone lags for a moment behind a node that has just joined.
        let is_limited = pod.affinity.is_some()
            || pod
                .node_selector
                .iter()
                .flatten()
                .any(|(key, value)| (&**key, &**value) != ("kubernetes.io/os", "linux"))
            || !pod.tolerations.iter().flatten().any(|own| own.key.is_none() && own.effect.is_none());
        let is_needed = ON_EVERY_NODE.contains(&name.as_str()) || needs_proxy && name == KUBE_PROXY;
        (is_needed && is_limited && on < nodes).then_some(Gap::Confined { name, on, of: nodes })
    };
    let others = deployments.iter().filter(|own| own.name_any() != COREDNS);
    let pods = others.filter_map(|own| own.spec.as_ref()?.template.metadata.as_ref());
    let mut pods = pods.chain(daemons.iter().filter_map(|own| own.spec.as_ref()?.template.metadata.as_ref()));
    let has_other_dns =
        pods.any(|pod| pod.labels.iter().flatten().any(|label| label.0 == "k8s-app" && label.1 == "kube-dns"));
    let at_zero = |own: &Deployment| {
        let is_ours = NEVER_ZERO.contains(&own.name_any().as_str()) && !(has_other_dns && own.name_any() == COREDNS);
        (is_ours && own.spec.as_ref()?.replicas == Some(0)).then(|| Gap::ScaledToZero(own.name_any()))
    };
    let missing = needs_proxy && daemons.iter().all(|daemon| daemon.name_any() != KUBE_PROXY);
    let missing = missing.then_some(Gap::NoKubeProxy);
    Ok(daemons.iter().filter_map(confined).chain(deployments.iter().filter_map(at_zero)).chain(missing).collect())
}

pub struct RestoreWorkload(pub Gap);

impl Step for RestoreWorkload {
    fn info(&self) -> Info {
        Info::changes("restore-workload", self.0.repair())
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let gap = &self.0;
        let (client, params) = (context.api()?, Default::default());
        match gap {
            Gap::Confined { name, .. } => {
                // A field that someone else has set outlasts our own apply.
                let pod = |selector| {
                    let pod = json!({ "nodeSelector": selector, "affinity": null, "tolerations": [{ "operator": "Exists" }] });
                    Patch::Strategic(json!({ "spec": { "template": { "spec": pod } } }))
                };
                let linux = (name == KUBE_PROXY).then(|| json!({ "$patch": "replace", "kubernetes.io/os": "linux" }));
                let daemons = Api::<DaemonSet>::namespaced(client, "kube-system");
                daemons.patch(name, &params, &pod(linux)).await.doing(gap.repair()).map(drop)
            }
            Gap::ScaledToZero(name) => {
                let (state, title) = (context.state(), format!("Deployment {name}"));
                let one = Patch::Merge(json!({ "spec": { "replicas": 1 } }));
                Api::<Deployment>::namespaced(client.clone(), "kube-system")
                    .patch(name, &params, &one)
                    .await
                    .doing(gap.repair())?;
                match super::objects(&state).iter().find(|object| object.title() == title) {
                    Some(object) => object.apply(&client).await,
                    None => Ok(()),
                }
            }
            Gap::NoKubeProxy => ApiPhase::Proxy.force(task).await,
        }
    }
}
