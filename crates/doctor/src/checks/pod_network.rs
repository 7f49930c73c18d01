//! What probe pods on different nodes could fetch from each other.

use std::collections::BTreeMap;

use crate::facts::Connectivity;
use crate::fields::{Fields, short_list};
use crate::finding::{Finding, Fix};
use crate::{Facts, Report, Subject};

const CNI_DAEMON_SETS: [&str; 7] =
    ["kubewright-network", "calico-node", "cilium", "kindnet", "kube-flannel-ds", "weave-net", "canal"];

/// Calls that failed in the same way.
struct Failures<'a> {
    /// The node that most of them were from or to.
    worst: &'a str,
    nodes: Vec<&'a str>,
    text: String,
}

fn failures(facts: &Facts, targets: fn(&Connectivity) -> &Vec<String>) -> Option<Failures<'_>> {
    let calls = || facts.connectivity.iter().flat_map(|(from, probe)| targets(probe).iter().map(move |to| [from, to]));
    let mut counts = BTreeMap::<&str, usize>::new();
    calls().flatten().for_each(|node| *counts.entry(node).or_default() += 1);
    let worst = counts.iter().max_by_key(|(_, count)| **count)?.0;
    let nodes = counts.keys().copied().filter(|node| node == worst || facts.connectivity.contains_key(*node)).collect();
    Some(Failures { worst, nodes, text: short_list(calls().map(|[from, to]| format!("{from} to {to}"))) })
}

pub fn check(facts: &Facts, report: &mut Report) {
    if let Some(Failures { worst, nodes, text }) = failures(facts, |probe| &probe.unreachable) {
        let cni_pods = facts.objects.pods().filter(|pod| CNI_DAEMON_SETS.contains(&&*pod.owner().name));
        let cni_pods = cni_pods.filter(|pod| nodes.contains(&pod.node()));
        let deletes = Vec::from_iter(cni_pods.map(|pod| facts.commands.on_object("delete", pod.subject(), &["--now"])));
        let restart =
            Fix::run("restart the CNI plugin's pods there, which set up the routes again", deletes.join(" && "));
        // Routes play no part within one node, but a CNI plugin's own kind of policy does.
        let is_within_node = facts.connectivity.iter().any(|(node, probe)| probe.unreachable.contains(node));
        let graded = if is_within_node { Finding::suspected } else { Finding::proved };
        let finding = graded("pod-network", &Subject::node(worst), format!("pods cannot reach each other: {text}"))
            .seen("a probe on each node called a probe on every other")
            .fix((!is_within_node && !deletes.is_empty()).then_some(restart))
            .advise("allow pod traffic in the firewalls between those nodes, and in the CNI plugin's own policies");
        report.add(finding.caused_by([Subject::node(worst)]).affects(nodes.iter().map(Subject::node)).transient());
    }
    if let Some(Failures { worst, text, .. }) = failures(facts, |probe| &probe.only_small) {
        let cause =
            format!("large packets between pods are lost, as when a link's MTU is lower than the pods': {text}");
        let address = facts.objects.node(worst).and_then(|node| node.list("status.addresses").first());
        let ping = format!("ping -c 1 -M do -s 1472 {}", address.map_or("ADDRESS", |address| address.text("address")));
        let advice = "from another node, find the largest size that passes; then set the nodes' MTU to that plus 28";
        let finding = Finding::suspected("mtu", &Subject::new("link", worst), cause);
        report.add(finding.seen("3 bytes arrive, but 256 KiB do not").suggest(advice, ping).transient());
    }
}
