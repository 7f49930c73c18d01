//! The controller that gives Services of type LoadBalancer their addresses.

use kw_cluster::ClusterState;
use kw_cluster::api::Object;
use kw_packages::PackageSet;
use kw_spec::PROXY_PORT;
use serde_json::json;

use crate::{addons, agent_pods};

pub fn objects(record: &ClusterState, payload: &PackageSet) -> Vec<Object> {
    let spec = &record.spec;
    let listed = |ports: &[u16]| ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",");
    // A Service on a node's own address would take the port from whatever listens there.
    let mut reserved = vec![22, 2049, 2379, 2380, PROXY_PORT, 10250, spec.api_server_port()];
    reserved.extend(spec.nodes.iter().filter_map(|node| node.ssh.port).map(u16::from));
    reserved.extend(addons::enabled(record).flat_map(|addon| addon.ports(record)));
    reserved.sort_unstable();
    reserved.dedup();
    let (source, node) = match record.containers() {
        Some(local) if local.is_apart => {
            (format!("--published={}", listed(&local.balancer_ports)), Some(&record.first_control_plane().name))
        }
        Some(local) => (format!("--pool={}", local.balancer_pool()), None),
        None => (String::new(), None),
    };
    let mut arguments = vec!["balancers".to_owned(), format!("--reserved={}", listed(&reserved)), source];
    arguments.extend((spec.network.kube_proxy_mode == kw_spec::ProxyMode::Ipvs).then(|| "--ipvs".to_owned()));
    arguments.retain(|argument| !argument.is_empty());
    let replicas = u8::from(spec.network.load_balancers);
    agent_pods::objects(
        record,
        payload,
        include_str!("agent.yaml"),
        json!({ "arguments": arguments, "node": node, "replicas": replicas }),
    )
}
