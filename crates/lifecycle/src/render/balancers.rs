//! The settings of the controller that gives Services of type LoadBalancer their addresses.

use serde_json::{Value, json};

use super::PROXY_PORT;
use crate::ClusterState;

pub fn values(record: &ClusterState) -> Value {
    let spec = &record.spec;
    let listed = |ports: &[u16]| ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",");
    // A Service on a node's own address would take the port from whatever listens there.
    let mut reserved = vec![22, 2049, 2379, 2380, PROXY_PORT, 10250, spec.api_server_port()];
    reserved.extend(spec.nodes.iter().filter_map(|node| node.ssh.port).map(u16::from));
    reserved.extend(record.registries.own.as_ref().map(|own| own.port));
    reserved.extend(spec.addons.ingress.iter().flat_map(|_| super::ingress::PORTS));
    reserved.sort_unstable();
    reserved.dedup();
    let (source, node) = match &record.local {
        Some(local) if local.is_apart => {
            (format!("--published={}", listed(&local.balancer_ports)), Some(&record.registry_node().name))
        }
        Some(local) => (format!("--pool={}", local.balancer_pool()), None),
        None => (String::new(), None),
    };
    let mut arguments = vec!["balancers".to_owned(), format!("--reserved={}", listed(&reserved)), source];
    arguments.extend((spec.network.kube_proxy_mode == kw_spec::ProxyMode::Ipvs).then(|| "--ipvs".to_owned()));
    arguments.retain(|argument| !argument.is_empty());
    let replicas = u8::from(spec.network.load_balancers);
    json!({ "arguments": arguments, "node": node, "replicas": replicas })
}
