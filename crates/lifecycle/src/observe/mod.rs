//! Finding out how a cluster stands. Nothing here changes anything.

mod contents;
pub mod customs;
mod facts;
pub mod manifests;
mod volumes;
pub mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{join_all, select_ok, try_join_all};
use futures::{FutureExt, TryFutureExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node as NodeObject};
use kube::{Api, Client, ResourceExt};
use kw_host::Inventory;
use kw_spec::{Node, NodeName, Plugin};

use crate::api::{self, Answer};
use crate::error::with_causes;
use crate::render::{addons, machines};
use crate::wait::Sighting;
use crate::{ClusterState, Context, Error, Result, Stage};

pub use contents::contents;
pub use facts::Facts;
pub use volumes::{all_volumes, is_pinned_to, volume_title};

/// The ConfigMap in `kube-system` that holds the digest of the last input of each of kubeadm's phases, and of
/// what else is installed in one piece.
pub const PHASES: &str = "kubewright-phases";

#[derive(Debug, Clone)]
pub struct Observed {
    pub inventory: Inventory,
    pub has_node_image: bool,
    /// For each node that runs: its facts, or why they could not be had.
    pub nodes: BTreeMap<NodeName, Sighting<Arc<Facts>>>,
    /// The hosts that answered and would not have us, with the fix for each.
    pub refusals: BTreeMap<NodeName, String>,
    /// The nodes on which a certificate, a key or a manifest is missing or unreadable, where that was looked for.
    pub damaged: BTreeSet<NodeName>,
    /// What the API says, or why it says nothing.
    pub api: Sighting<ApiView>,
}

#[derive(Debug, Clone, Default)]
pub struct ApiView {
    pub nodes: BTreeMap<String, NodeObject>,
    pub phases: BTreeMap<String, String>,
    /// For each of our add-ons' objects, by title, the digest that it was last applied with.
    pub addons: BTreeMap<String, String>,
    pub gaps: Vec<workloads::Gap>,
}

impl ApiView {
    /// Whether a phase was last done with this input.
    pub fn has(&self, mark: Option<(String, String)>) -> bool {
        mark.is_some_and(|(key, digest)| self.phases.get(&key) == Some(&digest))
    }

    pub fn lacks_addons(&self, record: &ClusterState) -> bool {
        let objects = record.payload.iter().flat_map(|payload| addons::objects(record, payload));
        objects.into_iter().any(|object| self.addons.get(&object.title()) != Some(object.digest()))
    }
}

impl Observed {
    /// Of a cluster that has nothing yet.
    pub fn nothing() -> Self {
        let (nodes, refusals, api) = (BTreeMap::new(), BTreeMap::new(), Err("there is none".to_owned()));
        Self { inventory: Inventory::default(), has_node_image: false, nodes, refusals, damaged: BTreeSet::new(), api }
    }

    pub fn facts(&self, node: &Node) -> Option<&Facts> {
        self.nodes.get(&node.name)?.as_deref().ok()
    }

    /// A host that did not answer. A container that is down can be started.
    pub fn is_down(&self, node: &Node) -> bool {
        node.host.is_some() && self.facts(node).is_none()
    }

    pub fn check_api(&self, record: &ClusterState) -> Result<&ApiView> {
        self.api.as_ref().map_err(|reason| {
            let hint = format!(
                "`kubewright status {0}` says why, and `kubewright start {0}` starts what is stopped",
                record.spec.name
            );
            Error::failed(format!("the API does not answer: {reason}"), hint)
        })
    }

    /// Stops a command, before any change, over hosts that cannot be worked on. One that is merely
    /// down, and that `may_be_down`, gets a notice instead.
    pub fn check_reach(&self, record: &ClusterState, may_be_down: impl Fn(&Node) -> bool) -> Result<Vec<String>> {
        let (mut notices, mut faults) = (Vec::new(), Vec::new());
        for node in record.spec.nodes.iter().chain(&record.leaving).filter(|node| self.facts(node).is_none()) {
            let reason = self
                .nodes
                .get(&node.name)
                .and_then(|facts| facts.clone().err())
                .unwrap_or_else(|| format!("{} is not running", node.name));
            if may_be_down(node) && !self.refusals.contains_key(&node.name) {
                notices.push(format!("{reason}; it is left as it is"));
            } else if node.host.is_some() {
                faults.push(reason);
            }
        }
        if faults.is_empty() {
            return Ok(notices);
        }
        let give_up = format!("bring it back, or give it up with `kubewright delete -n HOST {}`", record.spec.name);
        let hint = self.refusals.values().next().cloned().unwrap_or(give_up);
        Err(Error::failed(format!("nothing was changed, because of these hosts:\n{}", faults.join("\n")), hint))
    }
}

/// What a local cluster has on the provider.
pub async fn inventory(context: &Context) -> Result<Inventory> {
    let record = context.record();
    let Some(local) = &record.local else { return Ok(Inventory::default()) };
    let (provider, name, made_on) = (context.provider(), &record.spec.name, &local.endpoint);
    let inventory = provider.inventory(&local.owner).await?;
    if inventory.is_empty() && provider.endpoint() != made_on && local.node_image.is_some() {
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

fn may_run(inventory: &Inventory, record: &ClusterState, node: &Node) -> bool {
    node.host.is_some() || machines::is_running(inventory, record, node)
}

/// The machines and their facts, without the API.
pub async fn nodes(context: &Context) -> Result<Observed> {
    facts_of(context, inventory(context).await?).await
}

async fn facts_of(context: &Context, inventory: Inventory) -> Result<Observed> {
    let record = context.record();
    let has_node_image = match record.local.as_ref().and_then(|local| local.node_image.as_ref()) {
        Some(image) => context.provider().has_image(image).await?,
        None => false,
    };
    let running = record.spec.nodes.iter().chain(&record.leaving).filter(|node| may_run(&inventory, &record, node));
    let all = join_all(running.map(async |node| {
        let seconds = context.login_seconds(node);
        (
            node,
            context.env.wait(format!("the facts of {}", node.title()), seconds).on(context.facts(node)).await.flatten(),
        )
    }))
    .await;
    let refusal = |(node, facts): &(&Node, Result<_>)| match facts {
        Err(Error::Host(kw_host::Error::Login { hint, .. })) => Some((node.name.clone(), hint.clone())),
        _ => None,
    };
    let refusals = all.iter().filter_map(refusal).collect();
    let nodes =
        all.into_iter().map(|(node, facts)| (node.name.clone(), facts.map_err(|error| with_causes(&error)))).collect();
    Ok(Observed {
        inventory,
        has_node_image,
        nodes,
        refusals,
        damaged: BTreeSet::new(),
        api: Err("it was not asked".to_owned()),
    })
}

/// The API is asked through any control plane but `leaving`.
pub async fn everything(context: &Context, leaving: Option<&Node>) -> Result<Observed> {
    let mut observed = nodes_and_api(context, leaving).await?;
    if let Ok(view) = &mut observed.api
        && let Err(error) = context.env.wait("the API", 60).on(add_what_is_applied(context, view)).await.flatten()
    {
        observed.api = Err(with_causes(&error));
    }
    add_damage(context, &mut observed).await?;
    Ok(observed)
}

pub async fn add_damage(context: &Context, observed: &mut Observed) -> Result<()> {
    let record = context.record();
    let members =
        record.spec.nodes.iter().filter(|node| observed.facts(node).is_some() && record.placement(node).joined);
    let members: Vec<&Node> = members.collect();
    if members.is_empty() {
        return Ok(());
    }
    let found = context.certificates_of(members.into_iter()).await?;
    observed.damaged = found.damaged.into_iter().map(|file| file.node).collect();
    Ok(())
}

async fn add_what_is_applied(context: &Context, view: &mut ApiView) -> Result<()> {
    let (record, client) = (context.record(), context.api()?);
    let objects = addons::objects(&record, record.payload()?);
    let applied = try_join_all(objects.iter().map(|object| object.applied(&client)));
    let (phases, applied) = futures::try_join!(phases(&client), applied)?;
    view.phases = phases;
    if record.stage == Stage::Created {
        view.gaps = workloads::gaps(&client, &record, view.nodes.len()).await?;
    }
    view.addons =
        objects.iter().zip(applied).filter_map(|(object, applied)| Some((object.title(), applied?))).collect();
    Ok(())
}

/// As [`everything`], but of the API's objects only the Nodes.
pub async fn nodes_and_api(context: &Context, leaving: Option<&Node>) -> Result<Observed> {
    let (record, inventory) = (context.record(), inventory(context).await?);
    let serves =
        |node: &&Node| may_run(&inventory, &record, node) && record.is_etcd_member(node) && Some(*node) != leaving;
    let control_planes: Vec<&Node> =
        record.spec.control_planes().filter(|_| record.payload.is_some()).filter(serves).collect();
    if !control_planes.is_empty() {
        // A key that is missing is our own fault to report, and not one of the cluster's.
        context.secrets()?;
    }
    let observed = facts_of(context, inventory).await?;
    let reached: Vec<&Node> = control_planes.into_iter().filter(|node| observed.facts(node).is_some()).collect();
    Ok(Observed { api: api_view(context, &reached).await, ..observed })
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
        let nodes = Api::<NodeObject>::all(client).list(&Default::default()).await.doing("list nodes")?;
        Ok(ApiView { nodes: nodes.into_iter().map(|node| (node.name_any(), node)).collect(), ..ApiView::default() })
    };
    context.env.wait("the API", 60).on(view).await.flatten().map_err(|error| with_causes(&error))
}

pub async fn phases(client: &Client) -> Result<BTreeMap<String, String>> {
    let map = Api::<ConfigMap>::namespaced(client.clone(), "kube-system").get_opt(PHASES).await;
    Ok(map.doing(format!("read ConfigMap {PHASES}"))?.and_then(|map| map.data).unwrap_or_default())
}

/// Whether a node is as well as it can be. Without a pod network, that is NotReady.
pub fn node_settled(record: &ClusterState, node: Option<&NodeObject>) -> Sighting<()> {
    match node_readiness(node) {
        Err(reason) if record.spec.network.plugin == Plugin::None && reason.contains("NetworkPluginNotReady") => Ok(()),
        readiness => readiness,
    }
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
