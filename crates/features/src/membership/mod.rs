//! A node's place among the cluster's members: in the state, and in the API.

use k8s_openapi::api::core::v1::{Node as NodeObject, PersistentVolume};
use kube::api::Patch;

use crate::prelude::*;
use crate::storage;
use crate::storage::Volumes;

/// Between growing a cluster and whatever follows, so that a failure there does not leave new nodes unrecorded.
pub struct RecordMembers;

impl Step for RecordMembers {
    fn info(&self) -> Info {
        Info::changes("record-members", "note in the state that the nodes have joined")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        task.context.forget_all_facts();
        task.context
            .amend(|state| state.spec.nodes.clone().iter().for_each(|node| state.place(node).reach(Phase::Member)))
    }
}

/// The control planes that stay must have a working majority among themselves. Returns one of them that works.
pub async fn check_quorum(context: &Context, node: &Node) -> Result<Node> {
    let state = context.state();
    let others: Vec<&Node> = other_members(&state, node)?;
    let answers = join_all(others.iter().map(|other| context.api_is_ready_on(other))).await;
    let (working, failing): (Vec<_>, Vec<_>) = others.iter().zip(answers).partition(|(_, works)| *works);
    if 2 * working.len() > others.len() {
        return Ok(Node::clone(working[0].0));
    }
    let failing: Vec<_> = failing.iter().map(|(other, _)| other.title()).collect();
    Err(Error::refused(
        format!("without {}, etcd would have no quorum, since {} is not working", node.title(), failing.join(", ")),
        "repair or delete the control planes that are not working first",
    ))
}

/// The members of etcd that would stay, of which there must be one.
pub fn other_members<'a>(state: &'a ClusterState, node: &Node) -> Result<Vec<&'a Node>> {
    let others: Vec<&Node> =
        state.spec.control_planes().filter(|other| other.name != node.name && state.is_etcd_member(other)).collect();
    if others.is_empty() {
        let hint = format!("add another first, or run `kubewright delete cluster {}`", state.spec.name);
        return Err(Error::refused(format!("{} is the last control plane", node.title()), hint));
    }
    Ok(others)
}

/// For a node that leaves after other steps have run, so that what was checked before the plan may no longer hold.
pub struct CheckRemoval {
    pub delete_data: bool,
}

impl Step for CheckRemoval {
    fn info(&self) -> Info {
        Info::waits("check-removal", "check that the cluster can do without {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, node) = (task.context, task.node());
        if node.role == Role::ControlPlane {
            context.set_serving(&check_quorum(context, node).await?);
        }
        if self.delete_data {
            return Ok(());
        }
        match Volumes::list(&context.api()?).await?.held_by(context, node, &[]).await?.first() {
            Some((volume, _)) => Err(Error::refused(
                format!("{} was not removed, because it has come to hold {volume}", node.title()),
                "move that data first, or add --delete-data to lose it",
            )),
            None => Ok(()),
        }
    }
}

pub struct Depart;

impl Step for Depart {
    fn info(&self) -> Info {
        Info::destroys(Damage::Node, "depart", "end the membership of {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let heir = task.context.serving()?;
        task.context.amend(|state| state.depart(task.node(), &heir))
    }
}

/// Its volumes can never be used again, and the agent that would let them go is gone with the node.
pub struct UnregisterNode;

impl Step for UnregisterNode {
    fn info(&self) -> Info {
        Info::destroys(Damage::Node, "unregister-node", "delete Node {node} and its PersistentVolumes")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (client, node) = (task.context.api()?, task.node());
        let volumes = Api::<PersistentVolume>::all(client.clone());
        for volume in storage::all_volumes(&client).await?.iter().filter(|volume| storage::is_pinned_to(volume, node)) {
            let name = volume.name_any();
            let release = Patch::Strategic(
                json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": ["kubewright/reclaim"] } }),
            );
            unless_gone(volumes.patch(&name, &Default::default(), &release).await, format!("delete {name}"))?;
            unless_gone(volumes.delete(&name, &Default::default()).await, format!("delete {name}"))?;
        }
        let deleted = Api::<NodeObject>::all(client).delete(node.name.as_str(), &Default::default()).await;
        unless_gone(deleted, format!("delete {}", node.name))
    }
}

/// With its password and its host key, so that the host can be installed afresh and join again.
pub struct ForgetNode;

impl Step for ForgetNode {
    fn info(&self) -> Info {
        Info::destroys(Damage::Node, "forget-node", "take {node} out of the cluster's state")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, node) = (task.context, task.node());
        let own_keys = format!("{}:", node.title());
        context
            .keyring
            .host_keys
            .lock()
            .expect("never held across a panic")
            .retain(|name, _| !name.starts_with(&own_keys));
        context.forget_all_facts();
        context.amend(|state| forget(state, node))?;
        let mut secrets = context.secrets()?.as_ref().clone();
        secrets.passwords.remove(&node.title().to_lowercase());
        context.replace_secrets(secrets)
    }
}

pub fn forget(state: &mut ClusterState, node: &Node) {
    state.note_removed(node);
    state.leaving.retain(|leaving| leaving.name != node.name);
    state.nodes.remove(&node.name);
    state.nfs.servers.retain(|host, _| host.as_str() != node.name.as_str());
}
