//! From a pod's volumes to PVCs, PVs and directories on nodes.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use super::matching::{node_matches, pv_node_terms};
use super::{Kind, Object, Objects, Pod};
use crate::fields::{Fields, mentions};
use crate::finding::Subject;

/// One of a pod's `volumes`, with the objects behind it.
pub struct Volume<'a> {
    pub pvc: Option<&'a Object>,
    pub pv: Option<&'a Object>,
    /// The PV's spec, or else the entry of `volumes`.
    pub source: &'a Value,
}

impl<'a> Volume<'a> {
    pub fn of(objects: &'a Objects, pod: Pod, volume: &'a Value) -> Self {
        let pvc = objects.get(Kind::Pvc, pod.0.namespace(), volume.text("persistentVolumeClaim.claimName"));
        let pv = pvc.and_then(|pvc| objects.pv_of(pvc));
        Self { pvc, pv, source: pv.map_or(volume, |pv| pv.at("spec")) }
    }

    pub fn node_path(&self) -> Option<&'a str> {
        node_path(self.source)
    }
}

fn node_path(source: &Value) -> Option<&str> {
    source.at("hostPath.path").as_str().or(source.at("local.path").as_str())
}

pub fn unbound_pvcs(objects: &Objects) -> impl Iterator<Item = &Object> {
    objects.all(Kind::Pvc).iter().filter(|pvc| ["", "Pending"].contains(&pvc.phase()) && !pvc.is_terminating())
}

/// Probes write nothing in a node's system directories, and no fix changes their owner or moves them.
pub fn is_system_directory(path: &str) -> bool {
    const ROOTS: &str = "/boot /dev /etc /lib /opt/cni /proc /root /run /sys /usr /var/log /var/run \
        /var/lib/containerd /var/lib/docker /var/lib/etcd /var/lib/kubelet /home/kubernetes";
    ROOTS.split(' ').any(|root| Path::new(path).starts_with(root) || Path::new(root).starts_with(path))
}

/// Whether a directory holds none of the node's own files, so that it can be moved.
pub fn is_user_directory(path: &str) -> bool {
    let within = |root: &str| path.strip_prefix(root).is_some_and(|rest| !rest.is_empty() && !rest.starts_with('.'));
    let is_shared = Path::new(path) == Path::new("/tmp") || Path::new(path).starts_with("/opt/kubewright");
    // Docker Desktop has the drives of Windows in /run/desktop.
    within("/root/") || within("/run/desktop/") || !is_system_directory(path) && !is_shared
}

/// A directory on one node in which a volume keeps its data.
pub struct DataDirectory<'a> {
    pub node: &'a str,
    pub path: &'a str,
    /// A PV, or the workload that has a `hostPath`.
    pub subject: Subject,
    /// Pods and their PVCs.
    pub users: Vec<Subject>,
    /// A pod uses it on this node, or the PV's affinity names the node. A `hostPath` PV is on any node that has files.
    pub belongs_here: bool,
}

pub fn data_directories(objects: &Objects) -> Vec<DataDirectory<'_>> {
    let (mut all, mut users) = (Vec::new(), HashMap::<(&str, &str), Vec<Subject>>::new());
    for pod in objects.pods().filter(|pod| !pod.node().is_empty()) {
        let (node, subject) = (pod.node(), || pod.subject().clone());
        for volume in pod.volumes() {
            if let Volume { pvc: Some(pvc), pv: Some(pv), .. } = Volume::of(objects, pod, volume) {
                users.entry((pv.name(), node)).or_default().extend([pvc.subject.clone(), subject()]);
            } else if let Some(path) = node_path(volume).filter(|path| holds_data(pod, volume, path)) {
                all.push(DataDirectory {
                    node,
                    path,
                    subject: pod.owner(),
                    users: vec![subject()],
                    belongs_here: true,
                });
            }
        }
    }
    for pv in objects.all(Kind::Pv).iter().filter(|pv| !pv.is_terminating()) {
        let (Some(path), terms) = (node_path(pv.at("spec")), pv_node_terms(pv)) else { continue };
        for node in objects.all(Kind::Node).iter().filter(|node| node_matches(terms, node)) {
            let users = users.remove(&(pv.name(), node.name())).unwrap_or_default();
            let belongs_here = !users.is_empty() || !terms.is_empty();
            all.push(DataDirectory { node: node.name(), path, subject: pv.subject.clone(), users, belongs_here });
        }
    }
    all
}

/// DaemonSets and static pods use `hostPath` for the node's own files, which they can write again.
fn holds_data(pod: Pod, volume: &Value, path: &str) -> bool {
    let mut mounts = pod.containers().flat_map(|container| container.mounts());
    mounts.any(|mount| mount["name"] == volume["name"] && mount["readOnly"] != true)
        && !["daemonset", "static-pod"].contains(&pod.owner().kind.as_str())
        && is_user_directory(path)
}

/// Each pod that waits for a path that its node lacks, with that path and the kubelet's message.
pub fn missing_paths(objects: &Objects) -> impl Iterator<Item = (Pod<'_>, &str, &str)> {
    objects.unready_pods().filter(|pod| pod.is_being_set_up()).filter_map(|pod| {
        let paths = || pod.volumes().filter_map(|volume| Volume::of(objects, pod, volume).node_path());
        let named = |message: &str| paths().filter(|path| message.contains(path)).max_by_key(|path| path.len());
        let failures = objects.warnings(pod.0, &["FailedMount"]);
        let is_missing = |message: &&str| mentions(message, &["is not a directory", "does not exist"]);
        failures.filter(is_missing).find_map(|message| Some((pod, named(message)?, message)))
    })
}
