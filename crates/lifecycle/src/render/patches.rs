//! Users' patches, applied to what we render.

use std::collections::BTreeSet;

use kw_packages::PackageSet;
use kw_spec::{Node, PROXY_PORT, PatchTarget, Runtime};
use serde_json::Value;

use super::kubeadm;
use super::node::{NodeView, proxy_config};
use crate::observe::Facts;
use crate::{ClusterState, Error, Result};

pub struct Patched {
    pub document: Value,
    /// Of the first patch that could not be applied. [`review`] refuses it before anything is rendered for a node.
    fault: Option<String>,
    /// The fields that were patched, and have our values still.
    overruled: Vec<String>,
}

/// The fields that more than the document depends on, as JSON pointers.
fn ours(target: PatchTarget) -> &'static str {
    match target {
        PatchTarget::ClusterConfiguration => {
            "/apiVersion /kind /kubernetesVersion /controlPlaneEndpoint /imageRepository /certificatesDir /networking /dns \
             /etcd/external /etcd/local/imageTag /etcd/local/imageRepository"
        }
        PatchTarget::InitConfiguration | PatchTarget::JoinConfiguration => {
            "/localAPIEndpoint /patches /skipPhases /nodeRegistration/name /nodeRegistration/criSocket"
        }
        PatchTarget::KubeletConfiguration => "/apiVersion /kind /cgroupDriver /staticPodPath",
        PatchTarget::KubeProxyConfiguration => "/apiVersion /kind /mode /conntrack/maxPerCore",
        PatchTarget::Containerd => {
            "/version /root /state /grpc/address /plugins/io.containerd.grpc.v1.cri/containerd/runtimes/runc/options/SystemdCgroup"
        }
    }
}

/// The cluster's patches of `target`, and then the node's.
pub fn apply(original: Value, target: PatchTarget, record: &ClusterState, node: Option<&Node>) -> Patched {
    let all = record.spec.patches.iter().chain(node.into_iter().flat_map(|node| &node.patches));
    let mut fitting = all.filter(|patch| patch.target == target).peekable();
    if fitting.peek().is_none() {
        return Patched { document: original, fault: None, overruled: Vec::new() };
    }
    let mut document = original.clone();
    let mut fault = None;
    for patch in fitting {
        let failure = patch.apply(&mut document).err();
        fault = fault.or(failure.map(|reason| format!("a patch of {target:?} cannot be applied: {reason}")));
    }
    let mut overruled = Vec::new();
    for pointer in ours(target).split_whitespace() {
        if document.pointer(pointer) != original.pointer(pointer) {
            set(&mut document, pointer, original.pointer(pointer).cloned());
            overruled.push(format!("{} in {target:?}", pointer[1..].replace('/', ".")));
        }
    }
    Patched { document, fault, overruled }
}

/// Makes the maps on the way, in place of whatever is there. `None` removes the field.
pub fn set(document: &mut Value, pointer: &str, value: Option<Value>) {
    let (parents, key) = pointer.rsplit_once('/').expect("a pointer starts with a slash");
    let mut map = as_map(document);
    for parent in parents.split('/').skip(1) {
        map = as_map(map.entry(parent).or_insert(Value::Null));
    }
    match value {
        Some(value) => map.insert(key.to_owned(), value),
        None => map.shift_remove(key),
    };
}

fn as_map(value: &mut Value) -> &mut serde_json::Map<String, Value> {
    if !value.is_object() {
        *value = Value::Object(Default::default());
    }
    value.as_object_mut().expect("it was just made one")
}

pub fn take(document: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, key) = pointer.rsplit_once('/')?;
    document.pointer_mut(parent)?.as_object_mut()?.shift_remove(key)
}

/// Tries every patch and the HAProxy template before anything is changed, and returns what to tell the user.
pub fn review(record: &ClusterState) -> Result<Vec<String>> {
    review_template(record)?;
    let patches = || record.spec.patches.iter().chain(record.spec.nodes.iter().flat_map(|node| &node.patches));
    let payload = &PackageSet::stand_in(record.spec.kubernetes_version, record.architecture);
    let facts = &Facts { shares_kernel: record.local.is_some(), ..Facts::default() };
    let mut overruled = BTreeSet::new();
    let mut judge = |patched: Patched| {
        overruled.extend(patched.overruled);
        patched.fault.map_or(Ok(()), |fault| Err(Error::usage(fault, "correct that patch, or leave it out")))
    };
    judge(kubeadm::patched_cluster(record, payload))?;
    judge(kubeadm::patched_proxy(record))?;
    for node in &record.spec.nodes {
        let view = NodeView { record, payload, node, facts };
        judge(kubeadm::patched_registration(record, node))?;
        judge(kubeadm::patched_kubelet(&view))?;
        judge(view.patched_containerd())?;
        let flags = kubeadm::Registration::of(record, node).flags;
        if let Some(name) = flags.iter().find_map(|(name, value)| value.contains(char::is_whitespace).then_some(name)) {
            return Err(Error::usage(format!("the kubelet's flag {name} has white space in it"), "correct the patch"));
        }
    }
    let mut notices = Vec::from_iter(
        overruled.iter().map(|field| format!("kubewright sets {field} itself, so a patch of it has no effect")),
    );
    if record.spec.runtime == Runtime::Crio && patches().any(|patch| patch.target == PatchTarget::Containerd) {
        notices.push("the runtime is CRI-O, so containerd's patches have no effect".to_owned());
    }
    Ok(notices)
}

/// With all the control planes, since a template may take another branch for several.
fn review_template(record: &ClusterState) -> Result<()> {
    let Some(template) = &record.spec.api.proxy_template else { return Ok(()) };
    let addresses = Vec::from_iter(record.spec.control_planes().map(|node| record.placement(node).address));
    let reason = match proxy_config(Some(template), &addresses, record.spec.api_server_port()) {
        Ok(config) if config.contains(&format!(":{PROXY_PORT}")) => return Ok(()),
        Ok(_) => format!("it does not listen on port {PROXY_PORT}"),
        Err(reason) => reason,
    };
    Err(Error::usage(format!("the HAProxy template cannot be used: {reason}"), "correct the template"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    fn with(patch: Value) -> ClusterState {
        let mut record = testing::record(1, 1);
        record.spec.patches.push(serde_json::from_value(patch).unwrap());
        record
    }

    #[test]
    fn our_own_fields_stay_and_the_user_is_told() {
        let merge =
            json!({ "controlPlaneEndpoint": "elsewhere:1", "etcd": null, "apiServer": { "certSANs": ["Docker"] } });
        let record = with(json!({ "target": "ClusterConfiguration", "merge": merge }));
        let document = kubeadm::cluster(&record, &testing::payload());
        assert_eq!(
            [&document["controlPlaneEndpoint"], &document["etcd"]["local"]["imageTag"]],
            ["127.0.0.1:7443", "1"]
        );
        let names = kubeadm::certificate_names(&record);
        assert!(["docker", "localhost", "dev-cp1"].iter().all(|name| names.contains(*name)));
        assert!(review(&record).unwrap()[0].contains("controlPlaneEndpoint in ClusterConfiguration"));
    }

    #[test]
    fn an_operation_that_cannot_be_applied_is_refused_up_front() {
        let record =
            with(json!({ "target": "JoinConfiguration", "operations": [{ "op": "remove", "path": "/no/such" }] }));
        assert!(review(&record).unwrap_err().to_string().contains("JoinConfiguration cannot be applied"));
    }

    #[test]
    fn a_patch_of_any_shape_renders() {
        for target in [
            "ClusterConfiguration",
            "InitConfiguration",
            "KubeletConfiguration",
            "KubeProxyConfiguration",
            "containerd",
        ] {
            for path in ["", "/apiServer", "/etcd", "/nodeRegistration", "/plugins"] {
                for value in [json!(7), json!([1]), json!("text"), Value::Null] {
                    let record = with(
                        json!({ "target": target, "operations": [{ "op": "add", "path": path, "value": value }] }),
                    );
                    let (payload, facts) = (&testing::payload(), &Facts::default());
                    let view = NodeView { record: &record, payload, node: &record.spec.nodes[0], facts };
                    assert!(review(&record).is_ok() && !view.foundations().is_empty());
                }
            }
        }
    }
}
