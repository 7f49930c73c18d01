//! From policies and pods to one node's nftables script. Only addresses and numbers reach it, and no one's text.
//!
//! Each direction has a hook of its own, where `accept` leaves the other direction still to be asked. An isolated
//! pod's chain tries each rule of the policies that select it, and then drops.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::selectors::matches;

const CLEAR: &str = "table inet kubewright-policy\ndelete table inet kubewright-policy\n";
/// Fails if the agent's rules are gone.
pub const LOOK_UP: &str = "list chain inet kubewright-policy sources\n";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Egress,
    Ingress,
}

impl Direction {
    const BOTH: [Self; 2] = [Self::Egress, Self::Ingress];

    fn name(self) -> &'static str {
        if self == Self::Egress { "egress" } else { "ingress" }
    }

    /// The fields that hold the selected pod's address, and its peer's.
    fn ends(self, family: Family) -> (String, String) {
        let [own, peer] = if self == Self::Egress { ["saddr", "daddr"] } else { ["daddr", "saddr"] };
        (format!("{} {own}", family.word()), format!("{} {peer}", family.word()))
    }
}

/// Each IP family has its own rules. This stands for one, by the node's pod CIDR in it.
#[derive(Clone, Copy)]
struct Family(IpNet);

impl Family {
    fn word(self) -> &'static str {
        if self.0.addr().is_ipv4() { "ip" } else { "ip6" }
    }

    fn has(self, address: IpAddr) -> bool {
        address.is_ipv4() == self.0.addr().is_ipv4()
    }

    fn address(self, pod: &Pod) -> Option<IpAddr> {
        let all = pod.status.as_ref()?.pod_ips.iter().flatten();
        all.filter_map(|own| own.ip.parse().ok()).find(|address| self.has(*address))
    }
}

/// What one rule allows. No peer means any, and no port means any.
type Allowance<'a> = (&'a [NetworkPolicyPeer], &'a [NetworkPolicyPort]);

pub struct PolicyInputs<'a> {
    node: &'a str,
    policies: Vec<Arc<NetworkPolicy>>,
    /// Those that are on the pod network, or will be.
    pods: Vec<Arc<Pod>>,
    namespaces: BTreeMap<String, Arc<Namespace>>,
}

fn set(items: impl IntoIterator<Item: Display + Ord>) -> Option<String> {
    let items: Vec<String> = BTreeSet::from_iter(items).iter().map(ToString::to_string).collect();
    (!items.is_empty()).then(|| format!("{{ {} }}", items.join(", ")))
}

fn chain(name: &str, lines: impl IntoIterator<Item = String>) -> String {
    format!("chain {name} {{\n{}}}\n", lines.into_iter().map(|line| format!("    {line}\n")).collect::<String>())
}

/// `None` where the policy says nothing of that direction.
fn allowances(policy: &NetworkPolicy, direction: Direction) -> Option<Vec<Allowance<'_>>> {
    fn all<T>(list: &Option<Vec<T>>) -> &[T] {
        list.as_deref().unwrap_or_default()
    }
    let spec = policy.spec.as_ref()?;
    // The API server fills these in.
    all(&spec.policy_types).iter().find(|kind| kind.eq_ignore_ascii_case(direction.name()))?;
    Some(match direction {
        Direction::Egress => all(&spec.egress).iter().map(|rule| (all(&rule.to), all(&rule.ports))).collect(),
        Direction::Ingress => all(&spec.ingress).iter().map(|rule| (all(&rule.from), all(&rule.ports))).collect(),
    })
}

fn selects(policy: &NetworkPolicy, pod: &Pod) -> bool {
    policy.metadata.namespace == pod.metadata.namespace
        && policy.spec.as_ref().is_some_and(|spec| matches((&spec.pod_selector).into(), pod.labels()))
}

impl<'a> PolicyInputs<'a> {
    pub fn new(
        node: &'a str,
        mut policies: Vec<Arc<NetworkPolicy>>,
        mut pods: Vec<Arc<Pod>>,
        namespaces: Vec<Arc<Namespace>>,
    ) -> Self {
        // The same objects then give the same script, which is not loaded again.
        policies.sort_by_key(|policy| (policy.namespace(), policy.name_any()));
        pods.retain(|pod| {
            let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
            !matches!(phase, Some("Succeeded" | "Failed"))
                && pod.spec.as_ref().is_some_and(|spec| spec.host_network != Some(true))
        });
        let namespaces = namespaces.into_iter().map(|space| (space.name_any(), space)).collect();
        Self { node, policies, pods, namespaces }
    }

    fn own_pods(&self) -> impl Iterator<Item = &Pod> {
        let is_own = |pod: &&Pod| pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) == Some(self.node);
        self.pods.iter().map(Arc::as_ref).filter(is_own)
    }

    fn isolated(&self, direction: Direction) -> impl Iterator<Item = &Pod> {
        let governing: Vec<_> = self.policies.iter().filter(|policy| allowances(policy, direction).is_some()).collect();
        self.own_pods().filter(move |pod| governing.iter().any(|policy| selects(policy, pod)))
    }

    /// A node with no isolated pod needs rules too, so that its pods cannot pose as others.
    pub fn has_rules(&self) -> bool {
        !self.policies.is_empty()
    }

    /// `links` has the index of the interface that each address of this node's pods is behind.
    pub fn rules(&self, ranges: &[IpNet], links: &BTreeMap<IpAddr, u32>) -> String {
        if !self.has_rules() {
            return CLEAR.to_owned();
        }
        // A pod with raw sockets could otherwise pose as another. `fib` could tell, but not all kernels have it.
        let mut sources = vec!["type filter hook forward priority filter - 4".to_owned()];
        for family in ranges.iter().copied().map(Family) {
            let own = links.iter().filter(|(address, _)| family.has(**address));
            let pairs = set(own.map(|(address, link)| format!("{link} . {address}")));
            sources.extend(pairs.map(|pairs| format!("iif . {} saddr {pairs} accept", family.word())));
        }
        sources.extend(set(links.values()).map(|links| format!("iif {links} drop")));
        let sources = chain("sources", sources);
        let chains = ranges.iter().flat_map(|range| Direction::BOTH.map(|way| self.chains(way, Family(*range))));
        format!("{CLEAR}table inet kubewright-policy {{\n{sources}{}}}\n", chains.collect::<String>())
    }

    fn chains(&self, direction: Direction, family: Family) -> String {
        let (word, (own_end, _), address) = (family.word(), direction.ends(family), |pod| family.address(pod));
        let name = format!("{}-{word}", direction.name());
        let chain_of = |own: &IpAddr| format!("{name}-pod-{own}").replace(':', "_");
        let (mut text, mut ways) = (String::new(), BTreeMap::<IpAddr, Vec<String>>::new());
        for (number, policy) in self.policies.iter().enumerate() {
            let selected: Vec<&Pod> = self.own_pods().filter(|pod| selects(policy, pod)).collect();
            let Some(allowances) = allowances(policy, direction).filter(|_| !selected.is_empty()) else { continue };
            let mut lines = Vec::new();
            for (index, (peers, ports)) in allowances.into_iter().enumerate() {
                let rule = format!("{name}-{number}-{index}");
                let receivers = match direction {
                    Direction::Egress => self.pods.iter().map(Arc::as_ref).collect(),
                    Direction::Ingress => selected.clone(),
                };
                let (ports, peers) =
                    (port_matches(ports, &receivers, family), self.peer_matches(policy, peers, direction, family));
                text += &chain(&rule, ports.iter().map(|found| format!("{found} accept")));
                lines.extend(peers.iter().map(|peer| format!("{peer} jump {rule}")));
            }
            text += &chain(&format!("{name}-{number}"), lines);
            for own in selected.into_iter().filter_map(address) {
                ways.entry(own).or_default().push(format!("jump {name}-{number}"));
            }
        }
        for (own, jumps) in &ways {
            // A pod can always reach itself, also by way of a Service.
            let itself = format!("{word} saddr {own} {word} daddr {own} accept");
            let lines = [itself].into_iter().chain(jumps.clone()).chain(["drop".to_owned()]);
            text += &chain(&chain_of(own), lines);
        }

        let priority = if direction == Direction::Egress { 3 } else { 2 };
        let mut hook = vec![format!("type filter hook forward priority filter - {priority}")];
        hook.push("ct state established,related accept".to_owned());
        // Not a verdict map: nft up to 1.1.1, which the host or kube-proxy may have, crashes on a newer nft's.
        hook.extend(ways.keys().map(|own| format!("{own_end} {own} goto {}", chain_of(own))));
        // An unknown address may be an isolated pod's: one that an earlier run of the agent let start.
        if self.isolated(direction).next().is_some() {
            hook.extend(set(self.own_pods().filter_map(address)).map(|known| format!("{own_end} {known} accept")));
            hook.push(format!("{own_end} {} drop", family.0));
        }
        text + &chain(&name, hook)
    }

    /// Alternatives, of which a packet must match one.
    fn peer_matches(
        &self,
        policy: &NetworkPolicy,
        peers: &[NetworkPolicyPeer],
        direction: Direction,
        family: Family,
    ) -> Vec<String> {
        if peers.is_empty() {
            return vec![String::new()];
        }
        let (_, end) = direction.ends(family);
        let subnet = |text: &str| Some(text.parse::<IpNet>().ok().filter(|net| family.has(net.addr()))?.trunc());
        let is_chosen = |peer: &NetworkPolicyPeer, pod: &Pod| {
            let space = pod.metadata.namespace.as_ref().and_then(|name| self.namespaces.get(name));
            let is_within = match &peer.namespace_selector {
                None => pod.metadata.namespace == policy.metadata.namespace,
                selector => space.is_some_and(|space| matches(selector.as_ref(), space.labels())),
            };
            peer.ip_block.is_none() && is_within && matches(peer.pod_selector.as_ref(), pod.labels())
        };
        let pods = self.pods.iter().filter(|pod| peers.iter().any(|peer| is_chosen(peer, pod)));
        // An exception that cannot be parsed closes its block.
        let blocks = peers.iter().filter_map(|peer| {
            let block = peer.ip_block.as_ref()?;
            let exceptions = block.except.iter().flatten().map(|text| Some(format!(" {end} != {}", subnet(text)?)));
            Some(format!("{end} {}{}", subnet(&block.cidr)?, exceptions.collect::<Option<String>>()?))
        });
        let pods = set(pods.filter_map(|pod| family.address(pod))).map(|pods| format!("{end} {pods}"));
        pods.into_iter().chain(blocks).collect()
    }
}

/// Alternatives. A port's name means whatever number the receiving pod gives it.
fn port_matches(ports: &[NetworkPolicyPort], receivers: &[&Pod], family: Family) -> Vec<String> {
    if ports.is_empty() {
        return vec![String::new()];
    }
    let one = |port: &NetworkPolicyPort| {
        let protocol = port.protocol.as_deref().unwrap_or("TCP");
        let word = ["tcp", "udp", "sctp"].into_iter().find(|word| word.eq_ignore_ascii_case(protocol))?;
        let numbers = match &port.port {
            None => String::new(),
            Some(IntOrString::Int(first)) => match port.end_port.filter(|last| last > first) {
                Some(last) => format!("th dport {first}-{last}"),
                None => format!("th dport {first}"),
            },
            Some(IntOrString::String(name)) => {
                let pairs = receivers.iter().flat_map(|pod| {
                    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
                    let own = containers.flat_map(|container| container.ports.iter().flatten());
                    own.filter(|own| own.name.as_ref() == Some(name))
                        .filter(|own| own.protocol.as_deref().unwrap_or("TCP") == protocol)
                        .filter_map(|own| Some(format!("{} . {}", family.address(pod)?, own.container_port)))
                });
                format!("{} daddr . th dport {}", family.word(), set(pairs)?)
            }
        };
        Some(format!("meta l4proto {word} {numbers}"))
    };
    ports.iter().filter_map(one).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(app: &str, address: Option<&str>, phase: &str) -> Value {
        json!({
            "metadata": { "namespace": "a", "labels": { "app": app } },
            "spec": { "nodeName": "here", "containers": [] },
            "status": { "podIPs": address.map(|ip| [json!({ "ip": ip })]), "phase": phase },
        })
    }

    fn rules(pods: &[Value]) -> String {
        let spec = json!({ "podSelector": { "matchLabels": { "app": "db" } }, "policyTypes": ["Ingress"] });
        let policy = serde_json::from_value(json!({ "metadata": { "namespace": "a" }, "spec": spec })).unwrap();
        let pods = pods.iter().map(|pod| Arc::new(serde_json::from_value(pod.clone()).unwrap())).collect();
        let links = [("10.0.1.2".parse().unwrap(), 7)].into();
        PolicyInputs::new("here", vec![Arc::new(policy)], pods, Vec::new())
            .rules(&["10.0.1.0/24".parse().unwrap()], &links)
    }

    #[test]
    fn unknown_addresses_are_cut_off_only_beside_an_isolated_pod() {
        let web = pod("web", Some("10.0.1.2"), "Running");
        let starting = rules(&[web.clone(), pod("db", None, "Pending")]);
        assert!(starting.contains("ip daddr { 10.0.1.2 } accept\n    ip daddr 10.0.1.0/24 drop"), "{starting}");
        assert!(!starting.contains("ip saddr 10.0.1.0/24 drop"));

        // After a reboot, the API still has its address from before.
        let running = rules(&[pod("db", Some("10.0.1.3"), "Running")]);
        assert!(running.contains("goto ingress-ip-pod-10.0.1.3") && running.contains("/24 drop"), "{running}");
        assert!(!running.contains("vmap"), "{running}");
        // A pod that has ended still shows the address that another may have by now.
        let ended = rules(&[web, pod("db", Some("10.0.1.2"), "Succeeded")]);
        assert!(!ended.contains("daddr"), "{ended}");
    }

    #[test]
    fn sources_are_checked_without_fib() {
        let rules = rules(&[]);
        assert!(rules.contains("iif . ip saddr { 7 . 10.0.1.2 } accept\n    iif { 7 } drop"), "{rules}");
        assert!(!rules.contains("fib"), "{rules}");
    }
}
