//! The CSI driver on Kubernetes, and its StorageClasses.

use k8s_openapi::api::storage::v1::StorageClass;
use kw_spec::{ClassName, NfsClass};

use super::{SHARED_CLASS, server};
use crate::prelude::*;

pub const DRIVER: &str = "nfs.csi.kubewright";

/// Those of the file, and on hosts, `shared` on the first export.
pub fn nfs_classes(state: &ClusterState) -> Vec<NfsClass> {
    let listed = &state.spec.storage.classes;
    let has_own =
        state.profile().has_shared_directory || listed.iter().any(|class| class.name.as_str() == SHARED_CLASS);
    let shared = server::listed_exports(state).into_iter().next().filter(|_| !has_own).map(|export| NfsClass {
        name: SHARED_CLASS.parse().expect("it is a plain word"),
        server: export.server.into(),
        share: export.path,
        mount_options: Vec::new(),
        parameters: Default::default(),
    });
    shared.into_iter().chain(listed.iter().cloned()).collect()
}

/// For the agent's template.
pub fn values(state: &ClusterState) -> Option<Value> {
    let class = |class: NfsClass| {
        let mut parameters = class.parameters;
        if !parameters.keys().any(|name| name.eq_ignore_ascii_case("subDir")) {
            // The volume's name keeps a later PVC of the same name away from this one's data.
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
    let has_workers = state.spec.nodes.iter().any(|node| node.role == Role::Worker && node.taints.is_empty());
    let dir = format!("/var/lib/kubelet/plugins/{DRIVER}");
    state.nfs.has_driver.then(|| {
        json!({
            "driver": DRIVER,
            "arguments": ["csi", "--type=node", "--state=/statd", format!("--endpoint=unix://{dir}/csi.sock"), format!("--register=/registration/{DRIVER}.sock")],
            "folder": dir,
            "tolerations": if has_workers { json!([]) } else { json!([{ "operator": "Exists", "effect": "NoSchedule" }]) },
            "classes": nfs_classes(state).into_iter().map(class).collect::<Vec<_>>(),
        })
    })
}

/// Notes the StorageClasses to create, unless someone else has one of the same name.
pub fn claim_classes(state: &mut ClusterState, applied: Option<&BTreeMap<String, String>>) -> Result<()> {
    for name in nfs_classes(state).into_iter().map(|class| class.name) {
        let live = applied.and_then(|all| all.get(&format!("StorageClass {name}")));
        if live.is_some_and(String::is_empty) && !state.nfs.classes.contains(&name) {
            let message = format!("the cluster has a StorageClass {name} that kubewright did not create");
            return Err(Error::refused(
                message,
                "delete it, which harms no volume, or with `install csi`, choose another --class",
            ));
        }
        state.nfs.classes.insert(name);
    }
    Ok(())
}

pub struct RemoveClass(pub ClassName);

impl Step for RemoveClass {
    fn info(&self) -> Info {
        Info::changes("remove-class", format!("remove StorageClass {}", self.0))
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let removed = Api::<StorageClass>::all(task.context.api()?).delete(self.0.as_str(), &Default::default()).await;
        unless_gone(removed, format!("delete StorageClass {}", self.0))?;
        task.context.amend(|state| state.nfs.classes.retain(|own| *own != self.0))
    }
}
