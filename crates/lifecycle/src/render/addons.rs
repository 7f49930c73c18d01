//! What runs in every cluster besides the control plane: DNS, the pod network, the provisioner and load balancers.

use kw_packages::{ImageRole, PackageSet};
use kw_spec::yaml::Source;
use serde_json::json;

use super::{PROXY_PORT, balancers, ingress, machines, nfs, overlay, registry, template};
use crate::ClusterState;
use crate::api::Object;

pub const LOCAL_CLASS: &str = "standard";
pub const SHARED_CLASS: &str = "shared";
/// On each node's loopback, for the readiness probe of the network's agent.
pub const NETWORK_HEALTH_PORT: u16 = 10244;

pub fn objects(record: &ClusterState, payload: &PackageSet) -> Vec<Object> {
    let shared = machines::shared_path(&record.spec).display().to_string();
    let values = json!({
        "agentImage": record.image_name(payload.image(ImageRole::Agent)),
        "dnsImage": record.image_name(payload.image(ImageRole::CoreDns)),
        "dnsAddress": record.spec.network.dns_address(),
        "dnsReplicas": if record.local.is_some() { record.spec.control_planes().count() } else { record.spec.nodes.len() }.min(2),
        "proxyPort": PROXY_PORT.to_string(),
        "builtinNetwork": record.spec.network.plugin == kw_spec::Plugin::Builtin,
        "policyPlugin": payload.has_policy_plugin,
        "healthPort": NETWORK_HEALTH_PORT,
        "hasShared": record.local.is_some(),
        "localClass": LOCAL_CLASS,
        "sharedClass": SHARED_CLASS,
        // The kubelet expands `$(NAME)` in arguments.
        "sharedArgument": format!("--node-path={}", shared.replace('$', "$$")),
        "sharedPath": shared,
        "nfs": nfs::values(record),
        "balancers": balancers::values(record),
        // A checked name, which stands in the Corefile as it is.
        "domain": record.spec.network.domain(),
    });
    [template!("dns.yaml", &values), template!("agent.yaml", &values)].iter().flat_map(|text| parse(text)).collect()
}

/// One of our own templates, filled in.
pub(super) fn parse(manifest: &str) -> Vec<Object> {
    let parse = |text: &str| Source::new("add-on", text.as_bytes())?.parse();
    manifest.split("\n---\n").map(|text| Object::new(parse(text).expect("tests parse every add-on"))).collect()
}

pub fn workloads(record: &ClusterState, payload: &PackageSet) -> Vec<Object> {
    let ours = [objects(record, payload), registry::objects(record, payload), ingress::objects(record, true)];
    let proxy = (record.spec.network.kube_proxy_mode != kw_spec::ProxyMode::None).then_some(&"kube-proxy");
    let others = proxy.into_iter().chain(overlay::traits(record.spec.network.plugin).daemons);
    ours.into_iter().flatten().filter(Object::is_workload).chain(others.map(|name| daemon_set(name))).collect()
}

/// What gives the user's kubeconfig its rights. kubeadm makes it only from 1.29, and its phases race to do so.
pub fn admins() -> Object {
    let (group, name) = ("rbac.authorization.k8s.io", "kubeadm:cluster-admins");
    let binding = json!({
        "apiVersion": format!("{group}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": { "name": name },
        "roleRef": { "apiGroup": group, "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "apiGroup": group, "kind": "Group", "name": name }],
    });
    Object::new(serde_json::from_value(binding).expect("it has the fields of an object"))
}

/// One that is not of our making, so only its name is here.
fn daemon_set(name: &str) -> Object {
    let name = json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": { "name": name, "namespace": "kube-system" } });
    Object::new(serde_json::from_value(name).expect("an object needs no more than this"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn a_shared_folders_name_stays_text() {
        let name = "/data/a: b #c 'd' \"e\" {{ f }} $(G) \\ é\u{2028}";
        let mut record = testing::record(1, 0);
        record.spec.storage.share = Some(name.into());
        let objects = objects(&record, &testing::payload());
        let provisioner =
            objects.iter().find(|object| object.title() == "Deployment kubewright-shared-volumes").unwrap().json();
        let pod = &provisioner["spec"]["template"]["spec"];
        assert_eq!(pod["volumes"][0]["hostPath"]["path"], name);
        assert_eq!(pod["containers"][0]["args"][2], format!("--node-path={}", name.replace('$', "$$")));
    }
}
