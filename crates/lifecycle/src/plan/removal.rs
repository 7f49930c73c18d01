//! Plans that take a node out of a cluster, or a cluster off its hosts.

use kw_spec::{Node, Role};

use super::{Action, After, Drain, Plan, Reset, Scope, Serving, converge};
use crate::ClusterState;
use crate::observe::{Observed, node_readiness};
use crate::render::machines::{container_name, volume_name};

/// `after` is the record as it will be without the node.
pub fn remove_node(after: &ClusterState, observed: &Observed, node: &Node, delete_data: bool) -> Plan {
    let mut plan = Plan::default();
    let (on, is_up) = (Some(node), observed.facts(node).is_some());
    let object = observed.api.as_ref().ok().and_then(|api| api.nodes.get(node.name.as_str()));
    let is_ready = node_readiness(object).is_ok();
    let has_images = after.registries.own.is_some() && node.role == Role::ControlPlane && is_up && is_ready;
    let handed_over = plan.add_if(has_images && !delete_data, Action::HandOverImages, on, &[]);
    // Pods of a node that is not Ready protect no budget, and would never be seen to end.
    let drained =
        plan.add_if(is_ready, Action::Drain(if is_up { Drain::ForGood } else { Drain::Unseen }), on, &[&handed_over]);
    let departed = plan.add(Action::Depart, on, &[&drained]);
    let out = plan.add_if(node.role == Role::ControlPlane, Action::LeaveEtcd, on, &[&departed]);

    let cleared = if after.local.is_some() {
        let removed = plan.add(Action::RemoveMachine(container_name(&after.spec.name, &node.name)), None, &[&out]);
        plan.add(Action::RemoveVolume(volume_name(&after.spec.name, &node.name)), None, &[&removed])
    } else {
        let reset = plan.add_if(is_up, Action::ResetHost(Reset::to_leave(delete_data)), on, &[&out]);
        let serving = after.nfs.servers.keys().find(|host| is_up && host.as_str() == node.name.as_str());
        serving.map_or(reset.clone(), |host| plan.add(Action::Export(host.clone(), Serving::End), None, &[&reset]))
    };
    let unregistered = plan.add(Action::UnregisterNode, on, &[&cleared]);
    let rest = plan.append(converge(after, observed, Scope::Bystanders), &out);
    // Last, so that until all is done the same command still knows the node.
    plan.add(Action::ForgetNode, on, &[&unregistered, &rest]);
    plan
}

pub fn reset_hosts(record: &ClusterState, observed: &Observed, delete_data: bool) -> Plan {
    let mut plan = Plan::default();
    let (up, down): (Vec<_>, Vec<_>) =
        record.spec.nodes.iter().chain(&record.leaving).partition(|node| observed.facts(node).is_some());
    // A failure ends a plan, so the hosts that are sure to fail come last.
    let mut reset = After::new();
    for group in [up, down] {
        let earlier = reset.clone();
        reset.extend(
            group
                .into_iter()
                .flat_map(|node| plan.add(Action::ResetHost(Reset::to_leave(delete_data)), Some(node), &[&earlier])),
        );
    }
    // Only now, since a node cannot unmount cleanly from a server that is gone.
    let ended: After = record
        .nfs
        .servers
        .keys()
        .flat_map(|host| plan.add(Action::Export(host.clone(), Serving::End), None, &[&reset]))
        .collect();
    let unlisted = plan.add(Action::RemoveKubeconfig, None, &[&reset, &ended]);
    plan.add(Action::RemoveRecord, None, &[&unlisted]);
    if !delete_data {
        plan.notices.push(
            "volumes' data, and any registry's, stays on the hosts, in /var/lib/kubewright; --delete-data removes it too".to_owned(),
        );
    }
    plan
}
