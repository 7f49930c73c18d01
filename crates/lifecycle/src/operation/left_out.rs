//! What a change would take from nodes.

use std::path::Path;

use kw_spec::{Cluster, Node, Role};

use crate::plan::Action;
use crate::render::kubeadm::other_etcd_folder;
use crate::render::machines::{container_name, volume_name};
use crate::{Context, Error, Plan, Record, Result, Stage, resolve};

/// What a node writes outside its volume, and writes again at each boot.
const OURS: &str = "/.dockerenv /dev /etc/.updated /etc/hostname /etc/hosts /etc/machine-id /etc/mtab /etc/resolv.conf /etc/systemd/system \
    /opt/containerd /opt/kubewright /proc /root/.bash_history /root/.kube/cache /run /sys /tmp /usr/libexec/kubernetes \
    /usr/lib/modules /usr/local/bin/ctr /usr/local/bin/etcdctl /usr/local/bin/kubeadm /usr/local/bin/kubectl";
const MOST_LISTED: usize = 20;

/// `wanted` with the members that it leaves out, and those members.
pub fn with_left_out(record: &Record, wanted: &Cluster) -> Result<(Cluster, Vec<Node>)> {
    let mut both = wanted.clone();
    let is_comparable = record.stage == Stage::Created && record.spec.is_local() == wanted.is_local();
    if !is_comparable || record.spec.naming != wanted.naming {
        return Ok((both, Vec::new()));
    }
    let left_out = resolve::with_left_out(record, &mut both);
    let endpoint = wanted.api.endpoint.as_ref().map(|endpoint| endpoint.host.as_str());
    if let Some(node) = left_out.iter().find(|node| endpoint.is_some_and(|host| record.is_at(node, host))) {
        let message = format!("the file leaves out {}, and still has it as `api.endpoint`", node.title());
        return Err(Error::usage(message, "name another control plane there"));
    }
    Ok((both, left_out))
}

pub(super) async fn of_plan(context: &Context, plan: &Plan) -> Result<Vec<String>> {
    let (record, mut losses) = (context.record(), Vec::new());
    let is_planned = |action: Action| plan.steps.iter().any(|step| step.action == action);
    for node in record.spec.nodes.iter().filter(|node| node.host.is_none() && record.placement(node).joined) {
        let container = container_name(&record.spec.name, &node.name);
        if !is_planned(Action::RemoveMachine(container.clone())) {
            continue;
        }
        let mut files = context.provider().changed_files(&container).await?;
        files.retain(|path| {
            OURS.split_whitespace().all(|own| !path.starts_with(own) && !Path::new(own).starts_with(path))
        });
        let mut listed: Vec<String> = files.iter().take(MOST_LISTED).map(|path| path.display().to_string()).collect();
        listed.extend((files.len() > MOST_LISTED).then(|| format!("{} more files", files.len() - MOST_LISTED)));
        let etcd =
            other_etcd_folder(&record).filter(|folder| node.role == Role::ControlPlane && !folder.starts_with("/var/"));
        listed.extend(etcd.map(|folder| format!("etcd's data in {folder}, which is all the cluster's objects")));
        if is_planned(Action::RemoveVolume(volume_name(&record.spec.name, &node.name))) {
            listed.push("all that is under its /var".to_owned());
            losses.push(format!("{} is removed, with {}", node.name, listed.join(", ")));
        } else if !listed.is_empty() {
            losses.push(format!("the container of {} is made again, without {}", node.name, listed.join(", ")));
        }
    }
    Ok(losses)
}
