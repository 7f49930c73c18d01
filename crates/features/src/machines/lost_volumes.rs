//! What a prune has taken. Containers and networks are simply made again, but volumes held data.

use kw_host::Inventory;

use crate::prelude::*;
use crate::storage;

/// Marks the nodes whose volumes are gone as new again, and returns what to tell the user.
pub fn account_for_losses(state: &mut ClusterState, inventory: &Inventory) -> Result<Vec<String>> {
    let name = state.spec.name.clone();
    let volume = |node: &kw_spec::Node| volume_name(&name, &node.name);
    let members = state.spec.nodes.iter().filter(|node| state.placement(node).phase >= Phase::Voting);
    let (lost, kept): (Vec<_>, Vec<_>) = members.partition(|node| !inventory.volumes.contains(&volume(node)));

    let lost_etcd: Vec<_> =
        lost.iter().filter(|node| node.role == Role::ControlPlane).map(|node| volume(node)).collect();
    if !lost_etcd.is_empty() && lost_etcd.len() >= kept.iter().filter(|node| node.role == Role::ControlPlane).count() {
        return Err(Error::failed(
            format!(
                "the engine no longer has volume {}, and with it cluster {name} has lost etcd and all its objects",
                lost_etcd.join(", ")
            ),
            format!(
                "with a backup, run `kubewright restore --from FILE`. Without one, run `kubewright delete cluster {name}`, and \
                 create it again; a shared directory keeps its files"
            ),
        ));
    }

    let mut notices = Vec::new();
    for node in lost {
        notices.push(format!(
            "volume {} is gone: {} is made anew, without its `standard` volumes and the images loaded into it",
            volume(node),
            node.name
        ));
        state.nodes.entry(node.name.clone()).and_modify(|placed| placed.phase = Phase::New);
    }
    if let Some(shared) = storage::shared_volume_name(&state.spec)
        .filter(|shared| state.stage == Stage::Created && !inventory.volumes.contains(shared))
    {
        notices.push(format!("volume {shared} is gone, and with it the data of every `shared` PVC"));
    }
    Ok(notices)
}
