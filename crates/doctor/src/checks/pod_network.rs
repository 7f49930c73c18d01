//! What probes on different nodes could fetch from each other.

use std::collections::BTreeMap;

use super::Check;
use crate::case::Calls;
use crate::fields::{Fields, some_of};
use crate::finding::{Finding, Fix};
use crate::objects::Kind;
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["pod-network", "mtu"], run };

const NETWORKS: [&str; 7] =
    ["kubewright-network", "calico-node", "cilium", "kindnet", "kube-flannel-ds", "weave-net", "canal"];

/// The node that most of the failed calls were from or to, and those calls.
fn worst(case: &Case, failed: fn(&Calls) -> &Vec<String>) -> Option<(Subject, Vec<String>)> {
    let pairs =
        Vec::from_iter(case.calls.iter().flat_map(|(from, calls)| failed(calls).iter().map(move |to| [from, to])));
    let mut counts = BTreeMap::<_, usize>::new();
    pairs.iter().flatten().for_each(|node| *counts.entry(*node).or_default() += 1);
    let (node, _) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    Some((Subject::node(node), pairs.iter().map(|[from, to]| format!("{from} to {to}")).collect()))
}

fn run(case: &Case, report: &mut Report) {
    let nodes = |node: &Subject, pairs: &[String]| {
        let touched =
            case.calls.keys().filter(|name| pairs.iter().any(|pair| pair.split(' ').any(|word| word == *name)));
        Vec::from_iter([node.clone()].into_iter().chain(touched.map(Subject::node)))
    };
    if let Some((node, pairs)) = worst(case, |calls| &calls.silent) {
        let touched = nodes(&node, &pairs);
        let is_network = |pod: &crate::pods::Pod| {
            NETWORKS.contains(&&*pod.owner().name) && touched.contains(&Subject::node(pod.node()))
        };
        let restarts =
            case.objects.pods().filter(is_network).map(|pod| case.commands.about("delete", pod.subject(), &["--now"]));
        let restart = Some(restarts.collect::<Vec<_>>().join(" && ")).filter(|command| !command.is_empty());
        // Routes play no part within one node, but a network's own kind of policy does.
        let is_local_too = case.calls.iter().any(|(own, calls)| calls.silent.contains(own));
        let (make, restart) =
            (if is_local_too { Finding::suspected } else { Finding::proved }, restart.filter(|_| !is_local_too));
        let finding = make("pod-network", &node, format!("pods cannot reach each other: {}", some_of(&pairs)))
            .seen("a probe on each node called one on every other")
            .fix(
                restart
                    .map(|command| Fix::run("restart the network's pods there, which set the routes again", command)),
            )
            .fix(Fix::advice(
                "let the pod network's packets through the firewalls between those nodes, and through its own policies",
            ));
        report.add(finding.follows([node]).breaks(touched).may_pass());
    }
    if let Some((node, pairs)) = worst(case, |calls| &calls.only_small) {
        let cause = format!(
            "large packets between pods are lost, as when a link's MTU is lower than the pods': {}",
            some_of(&pairs)
        );
        let address = case
            .objects
            .get(Kind::Node, "", &node.name)
            .map(|node| node.list("status.addresses"))
            .and_then(|all| all.first());
        let ping = format!("ping -c 1 -M do -s 1472 {}", address.map_or("ADDRESS", |address| address.text("address")));
        let advice = "from another node, find the largest size that passes; then lower the MTU of the nodes' links to that plus 28";
        let finding = Finding::suspected("mtu", &Subject::new("link", &node.name), cause);
        report.add(finding.seen("3 bytes arrive, and 256 KiB do not").fix(Fix::run(advice, ping)).may_pass());
    }
}
