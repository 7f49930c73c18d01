//! The ClusterRoleBinding that gives admin kubeconfigs their rights.

use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::Client;

use crate::prelude::*;

pub const ADMINS: &str = "kubeadm:cluster-admins";

/// What gives the user's kubeconfig its rights. kubeadm makes it only from 1.29, and its phases race to do so.
pub fn admins_binding() -> Object {
    let (group, name) = ("rbac.authorization.k8s.io", "kubeadm:cluster-admins");
    let binding = json!({
        "apiVersion": format!("{group}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": { "name": name },
        "roleRef": { "apiGroup": group, "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "apiGroup": group, "kind": "Group", "name": name }],
    });
    Object::literal(binding)
}

/// Whether admin kubeconfigs have been shut out. Our own requests need no binding.
pub async fn admins_are_revoked(client: &Client) -> Result<bool> {
    let binding = Api::<ClusterRoleBinding>::all(client.clone()).get_opt(ADMINS).await;
    let subjects = binding.doing(format!("read ClusterRoleBinding {ADMINS}"))?.and_then(|binding| binding.subjects);
    Ok(!subjects.iter().flatten().any(|subject| subject.kind == "Group" && subject.name == ADMINS))
}

pub struct RestoreAdminAccess;

impl Step for RestoreAdminAccess {
    fn info(&self) -> Info {
        Info::destroys(
            Damage::Revocation,
            "restore-admin-access",
            format!("give every admin kubeconfig its rights again, with ClusterRoleBinding {ADMINS}"),
        )
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let client = task.context.api()?;
        // A binding's role cannot be changed.
        let deleted = Api::<ClusterRoleBinding>::all(client.clone()).delete(ADMINS, &Default::default()).await;
        unless_gone(deleted, format!("replace ClusterRoleBinding {ADMINS}"))?;
        admins_binding().apply(&client).await
    }
}
