//! A port that answers on its own node, but not to another node that needs it.

use std::collections::BTreeSet;

use crate::fields::short_list;
use crate::finding::Finding;
use crate::{Facts, Report, Subject};

pub fn check(facts: &Facts, report: &mut Report) {
    let nodes = || facts.running_nodes().map(|(node, _)| (node.node.name.as_str(), node.address));
    let attempts = facts.health.values().flat_map(|health| &health.ports);
    for address in BTreeSet::from_iter(attempts.filter(|(_, is_open)| !**is_open).map(|(address, _)| address)) {
        let connects = |node: &str| facts.health.get(node)?.ports.get(address).copied();
        let target = nodes().find(|(name, ip)| *ip == address.ip() && connects(name) == Some(true));
        let Some((name, running)) = target.and_then(|(name, _)| Some((name, facts.running(name)?))) else { continue };
        let blocked = nodes().filter(|(caller, _)| connects(caller) == Some(false));
        let (callers, sources): (Vec<_>, Vec<_>) = blocked.map(|(caller, ip)| (caller, ip.to_string())).unzip();
        let (port, names) = (address.port(), short_list(&callers));
        let path =
            format!("command -v iptables || export PATH={0}/bin XTABLES_LIBDIR={0}/lib/xtables", running.packages);
        let rule = format!("{path}; iptables -I INPUT -p tcp -s {} --dport {port} -j ACCEPT", sources.join(","));
        let open = facts.commands.on_node("if the node's own iptables blocks the port, open it", name, &rule);
        let cause = format!("port {port} of {name} is blocked for {names}");
        let finding = Finding::proved("port-blocked", &Subject::new("port", format!("{name}:{port}")), cause)
            .seen(format!("{name} itself can connect to {address}, but {names} could not within 3 s"))
            .fix(open.loosens("those nodes can reach that port; save the rule, or it is lost at the next boot"))
            .advise("open the port in the firewall between the nodes");
        report.add(finding.affects(callers.into_iter().chain([name]).map(Subject::node)).transient());
    }
}
