//! The last words of a command that has changed a cluster.

use std::time::Duration;

use kw_lifecycle::{ClusterState, Intent};
use kw_spec::Plugin;

use crate::ui::count;

const NGINX: &str = "it serves the classes traefik and nginx. An Ingress whose access control it cannot apply is not served, and \
    `kubewright doctor` says why. ingress-nginx's annotations for mirroring, tracing, ciphers, bandwidth limits and rewriting \
    back ends' cookies and redirects have no effect: docs/ingress.md lists them";

pub fn of(intent: Intent, record: &ClusterState, took: Duration) -> String {
    let (name, took) = (&record.spec.name, format!("{:.1} s", took.as_secs_f64()));
    let done = |what: &str| format!("{what} ({took})");
    match intent {
        Intent::Stop => done(&format!("cluster {name} is stopped")),
        Intent::Delete { forget: true, .. } => format!("cluster {name} is forgotten"),
        Intent::Delete { .. } => done(&format!("cluster {name} is deleted")),
        Intent::Load { .. } => done("the images are loaded"),
        Intent::RemoveNode { node, .. } => done(&format!("{node} is out of cluster {name}")),
        Intent::Upgrade { version, .. } => done(&format!("cluster {name} runs Kubernetes {version}")),
        Intent::ChangeRuntime(runtime) => done(&format!("cluster {name} runs on {runtime}")),
        Intent::ChangeAuditLog(on) => done(&format!("the audit log of {name} is {}", if on { "on" } else { "off" })),
        Intent::RenewCertificates => done(&format!("the certificates of {name} are renewed")),
        Intent::Update(_) => done(&format!("cluster {name} is updated")),
        Intent::Backup { .. } => done(&format!("cluster {name} is backed up")),
        Intent::InstallClass(class) => {
            done(&format!("claims of class {} get a folder in {}:{}", class.name, class.server, class.share))
        }
        Intent::DeleteExport { export, .. } => {
            done(&format!("{} is no longer exported, and its data is still there", export.path))
        }
        Intent::InstallIngress(_) => {
            format!("{}\n{NGINX}", done("the ingress controller is on ports 80 and 443 of its nodes"))
        }
        _ => state_of(record, &took),
    }
}

fn state_of(record: &ClusterState, took: &str) -> String {
    let (spec, name) = (&record.spec, &record.spec.name);
    let (state, nodes) =
        (if spec.network.plugin == Plugin::None { "up" } else { "ready" }, count(spec.nodes.len(), "node"));
    let mut lines = vec![format!(
        "cluster {name} is {state} ({took}): Kubernetes {}, {nodes}, kubectl context {}",
        spec.kubernetes_version,
        record.context_name()
    )];
    if !spec.is_local() {
        let capacity = spec.pod_capacity();
        lines.push(format!(
            "its pod subnet has room for {} nodes of {} pods",
            capacity.nodes(),
            capacity.pods_per_node()
        ));
    }
    if spec.network.plugin == Plugin::None {
        lines.push(format!("it has no pod network, so its nodes are NotReady: `kubewright install overlay {name} -c builtin` installs ours, and `get overlay` lists others"));
    }
    if let Some(address) = record.registry_address() {
        let login = if spec.is_local() {
            ""
        } else {
            "; its login and its authority are in Secret kubewright-registry of kube-system"
        };
        lines.push(format!("push images to {address}/NAME, and pods can use the same name{login}"));
    }
    lines.join("\n")
}
