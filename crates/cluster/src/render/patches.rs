//! Users' patches, applied to what we render.

use kw_spec::{Node, PatchTarget};
use serde_json::Value;

use crate::state::ClusterState;

pub struct Patched {
    pub document: Value,
    /// Of the first patch that could not be applied. It is refused before anything is rendered for a node.
    pub fault: Option<String>,
    /// The fields that were patched, and have our values still.
    pub overruled: Vec<String>,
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
pub fn apply(original: Value, target: PatchTarget, state: &ClusterState, node: Option<&Node>) -> Patched {
    let all = state.spec.patches.iter().chain(node.into_iter().flat_map(|node| &node.patches));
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
