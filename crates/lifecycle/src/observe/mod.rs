//! Finding out how a cluster stands. Nothing here changes anything.

mod facts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{join_all, select_ok, try_join_all};
use futures::{FutureExt, TryFutureExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node as NodeObject};
use kube::{Api, Client, ResourceExt};
use kw_host::{Inventory, Provider};
use kw_spec::{Node, NodeName};

use crate::api::{self, Answer};
use crate::error::with_causes;
use crate::render::{addons, machines};
use crate::wait::Sighting;
use crate::{Context, Error, Record, Result};

pub use facts::Facts;

/// The ConfigMap in `kube-system` that holds the digest of each kubeadm phase's last input.
pub const PHASES: &str = "kubewright-phases";

#[derive(Debug, Clone)]
pub struct Observed {
    pub inventory: Inventory,
    pub has_node_image: bool,
    /// For each node that runs: its facts, or why they could not be had.
    pub nodes: BTreeMap<NodeName, Sighting<Arc<Facts>>>,
    /// What the API says, or why it says nothing.
    pub api: Sighting<ApiView>,
}

#[derive(Debug, Clone, Default)]
pub struct ApiView {
    pub nodes: BTreeMap<String, NodeObject>,
    pub phases: BTreeMap<String, String>,
    /// The titles of our add-ons' objects that are missing or out of date.
    pub stale_addons: BTreeSet<String>,
}

impl Observed {
    pub fn facts(&self, node: &Node) -> Option<&Facts> {
        self.nodes.get(&node.name)?.as_deref().ok()
    }
}

/// What the cluster has on the provider.
pub async fn inventory(provider: &dyn Provider, record: &Record) -> Result<Inventory> {
    let inventory = provider.inventory(&record.local.owner).await?;
    let (name, made_on) = (&record.spec.name, &record.local.endpoint);
    if inventory.is_empty() && provider.endpoint() != made_on && record.local.node_image.is_some() {
        return Err(Error::refused(
            format!(
                "cluster {name} is on the engine at {made_on}, and the one at {} has nothing of it",
                provider.endpoint()
            ),
            format!(
                "set DOCKER_HOST={made_on}; if that engine is gone for good, run `kubewright delete cluster {name} --forget`"
            ),
        ));
    }
    Ok(inventory)
}

pub async fn everything(context: &Context) -> Result<Observed> {
    let record = context.record();
    let inventory = inventory(context.provider(), &record).await?;
    let has_node_image = match &record.local.node_image {
        Some(image) => context.provider().has_image(image).await?,
        None => false,
    };
    let runs = |node: &&Node| machines::is_running(&inventory, &record, node);
    let running: Vec<&Node> = record.spec.nodes.iter().filter(runs).collect();
    let nodes = join_all(running.iter().map(async |node| {
        let facts = context.env.wait("the node's facts", 30).on(context.facts(node)).await.flatten();
        (node.name.clone(), facts.map_err(|error| with_causes(&error)))
    }));
    let control_planes: Vec<&Node> = record.spec.control_planes().filter(runs).collect();
    if !control_planes.is_empty() {
        // A key that is missing is our own fault to report, and not one of the cluster's.
        context.secrets()?;
    }
    let (nodes, api) = futures::join!(nodes, api_view(context, &control_planes));
    Ok(Observed { inventory, has_node_image, nodes: nodes.into_iter().collect(), api })
}

async fn api_view(context: &Context, control_planes: &[&Node]) -> Sighting<ApiView> {
    if control_planes.is_empty() {
        return Err("no control plane is running".to_owned());
    }
    let attempts = control_planes.iter().map(|&node| {
        async move {
            let client = context.api_on(node).map_err(|error| with_causes(&error))?;
            api::readiness(&client).await.map(|()| (node, client))
        }
        .boxed()
    });
    let wait = context.env.wait("an answer", 10);
    let first_ready = select_ok(attempts).map_ok(|(ready, _others)| ready);
    let (node, client) = wait.on(first_ready).await.map_err(|_| format!("no answer in {} s", wait.seconds()))??;
    context.set_serving(node);
    let view = async {
        let nodes =
            async { Api::<NodeObject>::all(client.clone()).list(&Default::default()).await.doing("list nodes") };
        let record = context.record();
        let (nodes, phases, stale) = futures::try_join!(nodes, phases(&client), stale_addons(&client, &record))?;
        Ok(ApiView {
            nodes: nodes.into_iter().map(|node| (node.name_any(), node)).collect(),
            phases,
            stale_addons: stale.iter().map(api::Object::title).collect(),
        })
    };
    context.env.wait("the API", 60).on(view).await.flatten().map_err(|error| with_causes(&error))
}

pub async fn phases(client: &Client) -> Result<BTreeMap<String, String>> {
    let map = Api::<ConfigMap>::namespaced(client.clone(), "kube-system").get_opt(PHASES).await;
    Ok(map.doing(format!("read ConfigMap {PHASES}"))?.and_then(|map| map.data).unwrap_or_default())
}

pub async fn stale_addons(client: &Client, record: &Record) -> Result<Vec<api::Object>> {
    let objects = addons::objects(record, record.payload()?);
    let current = try_join_all(objects.iter().map(|object| object.is_current(client))).await?;
    Ok(objects.into_iter().zip(current).filter(|(_, current)| !current).map(|(object, _)| object).collect())
}

/// Whether Kubernetes counts a node as Ready, and if not, why.
pub fn node_readiness(node: Option<&NodeObject>) -> Sighting<()> {
    let node = node.ok_or("it is not registered")?;
    let mut conditions = node.status.iter().filter_map(|status| status.conditions.as_ref()).flatten();
    match conditions.find(|condition| condition.type_ == "Ready") {
        Some(ready) if ready.status == "True" => Ok(()),
        Some(ready) => Err(ready.message.clone().unwrap_or_else(|| "it is not Ready".to_owned())),
        None => Err("its kubelet has not reported yet".to_owned()),
    }
}
