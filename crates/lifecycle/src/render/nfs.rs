//! The CSI driver on Kubernetes, and its classes.

use kw_spec::{NfsClass, Role};
use serde_json::{Value, json};

use super::addons::SHARED_CLASS;
use crate::ClusterState;

pub const DRIVER: &str = "nfs.csi.kubewright";

/// Those of the file, and on hosts, `shared` on the first export.
pub fn classes(record: &ClusterState) -> Vec<NfsClass> {
    let listed = &record.spec.storage.classes;
    let has_own = record.local.is_some() || listed.iter().any(|class| class.name.as_str() == SHARED_CLASS);
    let shared = record.listed_exports().into_iter().next().filter(|_| !has_own).map(|export| NfsClass {
        name: SHARED_CLASS.parse().expect("it is a plain word"),
        server: export.server.into(),
        share: export.path,
        mount_options: Vec::new(),
        parameters: Default::default(),
    });
    shared.into_iter().chain(listed.iter().cloned()).collect()
}

/// For the agent's template.
pub fn values(record: &ClusterState) -> Option<Value> {
    let class = |class: NfsClass| {
        let mut parameters = class.parameters;
        if !parameters.keys().any(|name| name.eq_ignore_ascii_case("subDir")) {
            // The volume's name keeps a later claim of the same name away from this one's data.
            parameters
                .insert("subDir".into(), "${pvc.metadata.namespace}/${pvc.metadata.name}-${pv.metadata.name}".into());
        }
        parameters.extend([("server".into(), class.server.to_string()), ("share".into(), class.share.to_string())]);
        json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": { "name": class.name },
            "provisioner": DRIVER,
            "parameters": parameters,
            "mountOptions": class.mount_options,
        })
    };
    let has_workers = record.spec.nodes.iter().any(|node| node.role == Role::Worker && node.taints.is_empty());
    let folder = format!("/var/lib/kubelet/plugins/{DRIVER}");
    record.nfs.has_driver.then(|| {
        json!({
            "driver": DRIVER,
            "arguments": ["csi", "--type=node", "--state=/statd", format!("--endpoint=unix://{folder}/csi.sock"), format!("--register=/registration/{DRIVER}.sock")],
            "folder": folder,
            "tolerations": if has_workers { json!([]) } else { json!([{ "operator": "Exists", "effect": "NoSchedule" }]) },
            "classes": classes(record).into_iter().map(class).collect::<Vec<_>>(),
        })
    })
}
