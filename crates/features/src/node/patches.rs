//! Trying users' patches before anything is changed.

use kw_cluster::render::Patched;
use kw_spec::PatchTarget;

use crate::kubeadm::Registration;
use crate::prelude::*;
use crate::{endpoint, kubeadm, runtime};

/// Tries every patch and the HAProxy template before anything is changed, and returns what to tell the user.
pub fn review_patches(state: &ClusterState) -> Result<Vec<String>> {
    endpoint::review_template(state)?;
    let patches = || state.spec.patches.iter().chain(state.spec.nodes.iter().flat_map(|node| &node.patches));
    let packages = &PackageSet::stand_in(state.spec.kubernetes_version, state.architecture);
    let facts = &Facts { shares_kernel: state.is_local(), ..Facts::default() };
    let mut overruled = BTreeSet::new();
    let mut judge = |patched: Patched| {
        overruled.extend(patched.overruled);
        patched.fault.map_or(Ok(()), |fault| Err(Error::usage(fault, "correct that patch, or leave it out")))
    };
    judge(kubeadm::patched_cluster(state, packages))?;
    judge(kubeadm::patched_proxy(state))?;
    for node in &state.spec.nodes {
        let view = NodeView { state, packages, node, facts };
        judge(kubeadm::patched_registration(state, node))?;
        judge(kubeadm::patched_kubelet(&view))?;
        judge(runtime::patched_containerd(&view))?;
        let flags = Registration::of(state, node).flags;
        if let Some(name) = flags.iter().find_map(|(name, value)| value.contains(char::is_whitespace).then_some(name)) {
            return Err(Error::usage(format!("the kubelet's flag {name} has white space in it"), "correct the patch"));
        }
    }
    let mut notices = Vec::from_iter(
        overruled.iter().map(|field| format!("kubewright sets {field} itself, so a patch of it has no effect")),
    );
    if state.spec.runtime == Runtime::Crio && patches().any(|patch| patch.target == PatchTarget::Containerd) {
        notices.push("the runtime is CRI-O, so containerd's patches have no effect".to_owned());
    }
    Ok(notices)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing;

    fn with(patch: Value) -> ClusterState {
        let mut state = testing::state(1, 1);
        state.spec.patches.push(serde_json::from_value(patch).unwrap());
        state
    }

    #[test]
    fn our_own_fields_stay_and_the_user_is_told() {
        let merge =
            json!({ "controlPlaneEndpoint": "elsewhere:1", "etcd": null, "apiServer": { "certSANs": ["Docker"] } });
        let state = with(json!({ "target": "ClusterConfiguration", "merge": merge }));
        let document = kubeadm::cluster(&state, &testing::packages());
        assert_eq!(
            [&document["controlPlaneEndpoint"], &document["etcd"]["local"]["imageTag"]],
            ["127.0.0.1:7443", "1"]
        );
        let names = kubeadm::certificate_names(&state);
        assert!(["docker", "localhost", "dev-cp1"].iter().all(|name| names.contains(*name)));
        assert!(review_patches(&state).unwrap()[0].contains("controlPlaneEndpoint in ClusterConfiguration"));
    }

    #[test]
    fn an_operation_that_cannot_be_applied_is_refused_up_front() {
        let state =
            with(json!({ "target": "JoinConfiguration", "operations": [{ "op": "remove", "path": "/no/such" }] }));
        assert!(review_patches(&state).unwrap_err().to_string().contains("JoinConfiguration cannot be applied"));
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
                    let state = with(
                        json!({ "target": target, "operations": [{ "op": "add", "path": path, "value": value }] }),
                    );
                    let (packages, facts) = (&testing::packages(), &Facts::default());
                    let view = NodeView { state: &state, packages, node: &state.spec.nodes[0], facts };
                    assert!(review_patches(&state).is_ok() && !crate::node::foundations(&view).is_empty());
                }
            }
        }
    }
}
