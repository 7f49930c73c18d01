//! A port that answers on its own node, and not from another that needs it.

use std::collections::BTreeMap;

use super::Check;
use crate::fields::some_of;
use crate::finding::{Finding, Fix};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["port-blocked"], run };

fn run(case: &Case, report: &mut Report) {
    let mut callers = BTreeMap::<_, Vec<_>>::new();
    for (from, _) in case.running() {
        let ports = case.vitals.get(from.node.name.as_str()).into_iter().flat_map(|vitals| &vitals.ports);
        ports
            .filter(|(_, is_open)| !**is_open)
            .for_each(|(address, _)| callers.entry(*address).or_default().push(from));
    }
    for (address, callers) in callers {
        let Some((target, running)) = case.running().find(|(node, _)| node.address == address.ip()) else { continue };
        let (name, port) = (target.node.name.as_str(), address.port());
        if case.vitals.get(name).and_then(|vitals| vitals.ports.get(&address)) != Some(&true) {
            continue;
        }
        let names = some_of(callers.iter().map(|node| &node.node.name));
        let cause = format!("port {port} of {name} is blocked for {names}");
        let sources: Vec<String> = callers.iter().map(|node| node.address.to_string()).collect();
        let ours =
            format!("command -v iptables || export PATH={0}/bin XTABLES_LIBDIR={0}/lib/xtables", running.payload);
        let rule = format!("{ours}; iptables -I INPUT -p tcp -s {} --dport {port} -j ACCEPT", sources.join(","));
        let open = case.commands.on_node("if the node's own iptables does it, open the port", name, &rule);
        let finding = Finding::proved("port-blocked", &Subject::new("port", format!("{name}:{port}")), cause)
            .seen(format!("{name} itself connects to {address}; from {names} there is no connection in 3 s"))
            .fix(open.loosens(
                "those nodes can reach that port; add the rule to the node's saved ones, or it ends at the next boot",
            ))
            .fix(Fix::advice("open it in the firewall that lies between them"));
        let broken = callers.iter().map(|node| Subject::node(&node.node.name)).chain([Subject::node(name)]);
        report.add(finding.breaks(broken).may_pass());
    }
}
