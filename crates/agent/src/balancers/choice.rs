//! Which Service gets what. A Service keeps what it has, and of two that want one thing the older gets it.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Node, PortStatus, Service, ServicePort, ServiceSpec};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::Settings;

/// The annotation that says where a Service can be reached. It also tells this controller's work from another's.
const REACHED_AT: &str = "kubewright/reached-at";

#[derive(Debug, Default, PartialEq)]
pub struct Choice {
    pub ingress: Vec<LoadBalancerIngress>,
    pub relays: Vec<(u16, SocketAddr)>,
    pub note: String,
}

impl Choice {
    /// `None` if the Service says this already.
    pub fn status_patch(&self, service: &Service) -> Option<Value> {
        let place = |own: &LoadBalancerIngress| (own.ip.clone(), own.hostname.clone(), own.ports.clone());
        let note = (!self.ingress.is_empty()).then_some(&self.note);
        let is_written = ingress_of(service).iter().map(place).eq(self.ingress.iter().map(place));
        // With the version, so that a choice made from a stale copy is not written.
        let metadata = json!({ "resourceVersion": service.resource_version(), "annotations": { REACHED_AT: note } });
        let patch = json!({ "metadata": metadata, "status": { "loadBalancer": { "ingress": self.ingress } } });
        (!is_written || service.annotations().get(REACHED_AT) != note).then_some(patch)
    }
}

/// The error says why there is none.
type Outcome = Result<Choice, String>;

fn ingress_of(service: &Service) -> &[LoadBalancerIngress] {
    service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref()).unwrap_or_default()
}

fn protocol(port: &ServicePort) -> &str {
    port.protocol.as_deref().unwrap_or("TCP")
}

fn at(addresses: Vec<IpAddr>) -> Choice {
    let texts: Vec<String> = addresses.iter().map(ToString::to_string).collect();
    let ingress = texts.iter().map(|ip| LoadBalancerIngress { ip: Some(ip.clone()), ..Default::default() }).collect();
    Choice { ingress, relays: Vec::new(), note: texts[..texts.len().min(20)].join(", ") }
}

struct Chooser<'a> {
    settings: &'a Settings,
    nodes: Vec<IpAddr>,
    /// What any Service has, whoever gave it.
    held: HashSet<String>,
    given: HashSet<String>,
    /// On the nodes' own addresses, with the Service that has each.
    ports: BTreeMap<(String, i32), String>,
}

/// Chooses for those of `services` that this controller serves.
pub fn choose(
    settings: &Settings,
    mut services: Vec<Arc<Service>>,
    nodes: &[Arc<Node>],
) -> Vec<(Arc<Service>, Outcome)> {
    let is_serving = |node: &&Arc<Node>| {
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    };
    let mut nodes: Vec<IpAddr> =
        nodes.iter().filter(is_serving).flat_map(|node| crate::network::addresses(node)).collect();
    nodes.sort();
    let held = services.iter().flat_map(|service| addresses_and_ports(service)).collect();
    let mut chooser = Chooser { settings, nodes, held, given: HashSet::new(), ports: BTreeMap::new() };
    services.sort_by_key(|own| (ingress_of(own).is_empty(), own.creation_timestamp(), own.namespace(), own.name_any()));
    let choose = |service: Arc<Service>| {
        let spec = service.spec.as_ref().filter(|spec| spec.type_.as_deref() == Some("LoadBalancer"))?;
        // Once another controller has written its own address there, the Service is that controller's.
        let first = ingress_of(&service).first().and_then(|first| first.ip.as_ref().or(first.hostname.as_ref()));
        // A Service that is replaced keeps its status, and loses the annotation.
        let is_ours = first.is_none_or(|first| match service.annotations().get(REACHED_AT) {
            Some(note) => note.starts_with(first),
            None => chooser.could_give(first),
        });
        (is_ours && spec.load_balancer_class.is_none()).then(|| (service.clone(), chooser.choose(&service, spec)))
    };
    services.into_iter().filter_map(choose).collect()
}

/// Its addresses and its published ports.
fn addresses_and_ports(service: &Service) -> Vec<String> {
    let ports = ingress_of(service).iter().flat_map(|own| own.ports.iter().flatten()).map(|own| own.port.to_string());
    ingress_of(service).iter().filter_map(|own| own.ip.clone()).chain(ports).collect()
}

impl Chooser<'_> {
    fn could_give(&self, place: &str) -> bool {
        match place.parse::<IpAddr>() {
            Ok(IpAddr::V4(address)) if self.settings.pool.is_some_and(|pool| pool.contains(&address)) => true,
            Ok(address) => self.nodes.contains(&address),
            Err(_) => place == "localhost" && !self.settings.published.is_empty(),
        }
    }

    fn choose(&mut self, service: &Service, spec: &ServiceSpec) -> Outcome {
        let own: Vec<IpAddr> = spec.cluster_ips.iter().flatten().filter_map(|address| address.parse().ok()).collect();
        // An address of the pool leads to any node, and with this policy only some would serve it.
        let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
        match self.settings.pool {
            _ if !self.settings.published.is_empty() => self.on_published_ports(service, spec, &own),
            Some(pool) if !is_local && own.iter().any(IpAddr::is_ipv4) => self.in_pool(service, spec, pool),
            _ if self.settings.ipvs => {
                Err("with IPVS, a Service at the nodes' own addresses would cut them off: use its nodePort".to_owned())
            }
            _ => self.on_nodes(service, spec, &own),
        }
    }

    /// Takes the first of `preferred` that is offered and may be had, or else any that is free.
    fn take<T: ToString + Copy>(&mut self, service: &Service, preferred: &[String], offered: &[T]) -> Option<T> {
        let own = addresses_and_ports(service);
        let is_free = |text: &String| !self.given.contains(text) && (own.contains(text) || !self.held.contains(text));
        let find = |text: &String| offered.iter().find(|offer| offer.to_string() == *text).filter(|_| is_free(text));
        let any = || offered.iter().find(|offer| is_free(&offer.to_string()) && !own.contains(&offer.to_string()));
        let taken = *preferred.iter().find_map(find).or_else(any)?;
        self.given.insert(taken.to_string());
        Some(taken)
    }

    fn in_pool(&mut self, service: &Service, spec: &ServiceSpec, pool: Ipv4Net) -> Outcome {
        let asked = spec.load_balancer_ip.clone().filter(|address| !address.is_empty());
        let offered: Vec<Ipv4Addr> =
            pool.hosts().filter(|address| asked.as_ref().is_none_or(|asked| *asked == address.to_string())).collect();
        let address = self.take(service, &addresses_and_ports(service), &offered).ok_or_else(|| match asked {
            Some(asked) => format!("loadBalancerIP {asked} is taken, or is not in {pool}"),
            None => format!("every address of {pool} is taken"),
        })?;
        Ok(at(vec![address.into()]))
    }

    fn on_nodes(&mut self, service: &Service, spec: &ServiceSpec, own: &[IpAddr]) -> Outcome {
        let ports: Vec<_> = spec.ports.iter().flatten().map(|port| (protocol(port).to_owned(), port.port)).collect();
        for key @ (_, port) in &ports {
            if self.settings.reserved.contains(port) {
                return Err(format!("the nodes need port {port} themselves: give the Service another"));
            }
            if let Some(other) = self.ports.get(key) {
                return Err(format!("Service {other} has port {port} of the nodes' addresses: give this one another"));
            }
        }
        let title = format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any());
        self.ports.extend(ports.into_iter().map(|key| (key, title.clone())));
        let suits = |node: &&IpAddr| own.iter().any(|own| own.is_ipv4() == node.is_ipv4());
        let addresses: Vec<IpAddr> = self.nodes.iter().filter(suits).copied().collect();
        if addresses.is_empty() { Err("no node is Ready".to_owned()) } else { Ok(at(addresses)) }
    }

    fn on_published_ports(&mut self, service: &Service, spec: &ServiceSpec, own: &[IpAddr]) -> Outcome {
        let (address, before) = (*own.first().ok_or("it has no cluster address")?, self.given.clone());
        let (mut relays, had) = (Vec::new(), addresses_and_ports(service));
        for (index, port) in spec.ports.iter().flatten().filter(|port| protocol(port) == "TCP").enumerate() {
            let Some(published) =
                self.take(service, had.get(index..=index).unwrap_or_default(), &self.settings.published)
            else {
                self.given = before;
                let count = self.settings.published.len();
                return Err(format!(
                    "the {count} ports on localhost are taken: publish a nodePort in the cluster's file"
                ));
            };
            relays.push((published, SocketAddr::new(address, port.port as u16)));
        }
        if relays.is_empty() {
            return Err("only TCP is passed on from localhost: publish a nodePort in the cluster's file".to_owned());
        }
        let status =
            |(port, _): &(u16, _)| PortStatus { port: (*port).into(), protocol: "TCP".to_owned(), error: None };
        let (hostname, ports) = (Some("localhost".to_owned()), Some(relays.iter().map(status).collect()));
        let notes = Vec::from_iter(relays.iter().map(|(port, to)| format!("localhost:{port} for port {}", to.port())));
        let ingress = vec![LoadBalancerIngress { hostname, ports, ..Default::default() }];
        Ok(Choice { ingress, relays, note: notes.join(", ") })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    fn service(name: impl ToString, port: u16, ingress: &[LoadBalancerIngress]) -> Arc<Service> {
        let note = ingress.first().and_then(|first| first.ip.as_ref().or(first.hostname.as_ref()));
        let service = json!({
            "metadata": { "name": name.to_string(), "annotations": { REACHED_AT: note.cloned().unwrap_or_default() } },
            "spec": { "type": "LoadBalancer", "clusterIPs": ["10.96.0.9"], "ports": [{ "port": port }] },
            "status": { "loadBalancer": { "ingress": ingress } },
        });
        Arc::new(serde_json::from_value(service).unwrap())
    }

    #[test]
    fn a_port_of_the_nodes_goes_to_one_service_and_never_cuts_off_the_node() {
        let status = json!({ "addresses": [{ "type": "InternalIP", "address": "192.0.2.1" }], "conditions": [{ "type": "Ready", "status": "True" }] });
        let node = Arc::new(serde_json::from_value(json!({ "status": status })).unwrap());
        let services = vec![service("a", 22, &[]), service("b", 80, &[]), service("c", 80, &[])];
        let choices = choose(&Settings { reserved: vec![22], ..Settings::default() }, services, &[node]);
        insta::assert_snapshot!(choices[0].1.as_ref().unwrap_err(), @"the nodes need port 22 themselves: give the Service another");
        assert_eq!(choices[1].1.as_ref().unwrap().note, "192.0.2.1");
        insta::assert_snapshot!(choices[2].1.as_ref().unwrap_err(), @"Service /b has port 80 of the nodes' addresses: give this one another");
    }

    #[test]
    fn a_service_that_another_controller_has_taken_over_is_left_to_it() {
        let mut taken = Service::clone(&service("a", 80, &at(vec![[192, 0, 2, 77].into()]).ingress));
        taken.annotations_mut().insert(REACHED_AT.to_owned(), "192.0.2.1".to_owned());
        let settings = Settings { pool: "192.0.2.0/29".parse().ok(), ..Settings::default() };
        assert!(choose(&settings, vec![taken.into()], &[]).is_empty());
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn services_keep_what_they_have_and_share_nothing(
            rounds in prop::collection::vec(prop::collection::btree_set(0..9u8, 0..9), 1..6),
            published in prop::sample::select(vec![vec![], vec![1, 2, 3, 4, 5, 6]]),
        ) {
            let settings = Settings { pool: "192.0.2.0/29".parse().ok(), published, ..Settings::default() };
            let mut had = BTreeMap::<String, Vec<LoadBalancerIngress>>::new();
            for names in rounds {
                let services = names.iter().map(|name| service(name, 80, had.get(&name.to_string()).map_or(&[], Vec::as_slice)));
                let choices = choose(&settings, services.collect(), &[]).into_iter();
                let now: BTreeMap<_, _> = choices.filter_map(|(own, choice)| Some((own.name_any(), choice.ok()?.ingress))).collect();
                prop_assert!(names.iter().map(u8::to_string).all(|name| had.get(&name).is_none_or(|old| now.get(&name) == Some(old))));
                prop_assert_eq!(HashSet::<String>::from_iter(now.values().map(|own| format!("{own:?}"))).len(), names.len().min(6));
                had = now;
            }
        }
    }
}
