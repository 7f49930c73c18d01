//! Plans, and parts of plans, that concern a local cluster's containers as a whole.

use std::collections::HashSet;
use std::path::Path;

use kw_host::Inventory;
use kw_spec::{Node, NodeName};

use super::converge::view_of;
use super::repair::{etcd_must_move, move_etcd_data};
use super::{Action, After, ImageSource, Plan, Reset, Scope};
use crate::ClusterState;
use crate::observe::Observed;
use crate::render::machines::{container_name, machine, network_name, shared_volume_name};

/// Makes what the nodes' containers need, and clears away those that are wrong.
pub(super) fn make_room(plan: &mut Plan, record: &ClusterState, observed: &Observed, scope: Scope) -> Machines {
    let concerned = |node: &&Node| !scope.passes_by(record, node);
    let Some(local) = &record.local else {
        let lacks = |node| {
            !observed.is_down(node)
                && view_of(record, observed, node).is_none_or(|view| !view.has_programs() || view.lacks_images())
        };
        let needed = record.spec.nodes.iter().filter(concerned).any(lacks);
        return Machines { packages: plan.add_if(needed, Action::FetchPackages, None, &[]), ..Machines::default() };
    };
    if scope == Scope::Bystanders {
        return Machines::default();
    }
    let (spec, inventory) = (&record.spec, &observed.inventory);
    let has_network = inventory.networks.contains(&network_name(&spec.name));
    let kept = |node: &Node| {
        let name = container_name(&spec.name, &node.name);
        if !concerned(&node) {
            return Some(name);
        }
        let found = inventory.machines.get(&name).filter(|found| has_network && !found.stranded)?;
        let wanted = machine(record, node, local.node_image.as_ref()?);
        (found.fingerprint == wanted.fingerprint()).then_some(name)
    };
    let kept: Vec<Option<String>> = spec.nodes.iter().map(kept).collect();
    let needs_image = !observed.has_node_image && kept.contains(&None);
    let beyond_image = record.payload.as_ref().is_some_and(|payload| {
        record.needs_more_than_its_node_image(payload) || Some(payload.node_image()) != local.node_image
    });
    let needs_store = beyond_image && spec.nodes.iter().any(|node| !record.placement(node).joined);

    let leaving = record.leaving.iter().map(|node| container_name(&spec.name, &node.name));
    let keep: HashSet<String> = kept.iter().flatten().cloned().chain(leaving).collect();
    let doomed = inventory.machines.iter().filter(|(name, _)| !keep.contains(*name));
    // A workbench that an interrupted build left behind is in the way of the next. A node's container goes only once
    // there is an image for its successor.
    let (workbenches, replaced): (Vec<_>, Vec<_>) = doomed.partition(|(_, found)| found.fingerprint.is_empty());
    let cleared: After = workbenches
        .into_iter()
        .flat_map(|(name, _)| plan.add(Action::RemoveMachine(name.clone()), None, &[]))
        .collect();
    let supplied = plan.add_if(needs_image || needs_store, Action::FetchPackages, None, &[&cleared]);
    // They all go before any is made, since a port may move from one to another.
    let mut ready = supplied.clone();
    for (name, found) in replaced {
        let node = spec.nodes.iter().find(|node| container_name(&spec.name, &node.name) == *name);
        let moves = node.is_some_and(|node| etcd_must_move(record, observed, node));
        let safe = plan.add_if(moves, Action::MoveEtcdData, node, &[&supplied]);
        let stopped = plan.add_if(found.running, Action::StopMachine(name.clone()), None, &[&safe]);
        ready.extend(plan.add(Action::RemoveMachine(name.clone()), None, &[&stopped]));
    }
    // The network goes first, since it decides between two state directories that want one name.
    let network = plan.add_if(!has_network, Action::CreateNetwork, None, &[]);
    ready.extend(network.clone());
    if let Some(shared) = shared_volume_name(spec).filter(|name| !inventory.volumes.contains(name)) {
        ready.extend(plan.add(Action::CreateVolume(shared), None, &[&network]));
    }

    Machines {
        packages: After::new(),
        ready,
        kept: spec.nodes.iter().zip(kept).filter_map(|(node, kept)| kept.map(|_| node.name.clone())).collect(),
    }
}

/// What a node's container can count on.
#[derive(Default)]
pub(super) struct Machines {
    /// For hosts: the store has all that they are to be given.
    pub packages: After,
    ready: After,
    /// The nodes whose containers are there, and right.
    kept: HashSet<NodeName>,
}

impl Machines {
    /// Gets a node's machine fit to work on, a container no sooner than `after`. Returns no step if it is already.
    pub fn boot(
        &self,
        plan: &mut Plan,
        record: &ClusterState,
        observed: &Observed,
        node: &Node,
        after: &After,
    ) -> After {
        if node.host.is_some() {
            return plan.add_if(
                record.placement(node).needs_reset,
                Action::ResetHost(Reset::ToRejoin),
                Some(node),
                &[],
            );
        }
        let kept = self.kept.contains(&node.name);
        let made = if kept { After::new() } else { plan.add(Action::CreateMachine, Some(node), &[&self.ready, after]) };
        plan.add_if(!kept || observed.facts(node).is_none(), Action::StartMachine, Some(node), &[&made])
    }
}

pub fn stop(record: &ClusterState, observed: &Observed) -> Plan {
    let mut plan = Plan::default();
    for (name, found) in &observed.inventory.machines {
        plan.add_if(found.running, Action::StopMachine(name.clone()), None, &[]);
    }
    plan.begin_with(move_etcd_data(record, observed, &Vec::from_iter(record.spec.control_planes()), false));
    plan
}

/// Removes what the provider has of a cluster, whether or not the record knows of it. A shared
/// folder is only ever mounted, so nothing here can reach into it.
pub fn delete(inventory: &Inventory) -> Plan {
    let mut plan = Plan::default();
    let machines: After =
        inventory.machines.keys().flat_map(|name| plan.add(Action::RemoveMachine(name.clone()), None, &[])).collect();
    let volumes = inventory.volumes.iter().cloned().map(Action::RemoveVolume);
    let networks = inventory.networks.iter().cloned().map(Action::RemoveNetwork);
    let rest: After = volumes.chain(networks).flat_map(|action| plan.add(action, None, &[&machines])).collect();
    let unlisted = plan.add(Action::RemoveKubeconfig, None, &[&machines, &rest]);
    plan.add(Action::RemoveRecord, None, &[&unlisted]);
    plan
}

/// Images from the engine are read once, into `scratch`, for all the nodes.
pub fn load(source: &ImageSource, nodes: &[&Node], scratch: &Path) -> Plan {
    let mut plan = Plan::default();
    let (archives, saved) = match source {
        ImageSource::Archives(archives) => (archives.clone(), After::new()),
        ImageSource::Engine(images) => {
            let nodes = nodes.iter().map(|node| node.name.clone()).collect();
            let save = Action::SaveImages { images: images.clone(), nodes, to: scratch.to_owned() };
            (vec![scratch.to_owned()], plan.add(save, None, &[]))
        }
    };
    for node in nodes {
        archives
            .iter()
            .fold(saved.clone(), |after, archive| plan.add(Action::LoadImages(archive.clone()), Some(node), &[&after]));
    }
    plan
}
