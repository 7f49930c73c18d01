//! What stands between this machine and a cluster: the container engine, ports, routes and a proxy.

use crate::commands::shell;
use crate::finding::{Finding, Fix};
use crate::{Facts, Report, Subject};

pub fn check(facts: &Facts, report: &mut Report) {
    if let Some([endpoint, reason, hint]) = &facts.machine.engine_error {
        let cause = format!("the container engine does not answer at {endpoint}");
        report.add(Finding::proved("engine-down", &Subject::component("engine"), cause).seen(reason).advise(hint));
    }
    for (node, address) in &facts.machine.taken_ports {
        let cause = format!("another program listens on {address}, so {node} cannot start");
        let finding = Finding::proved("port-in-use", &Subject::new("port", address), cause)
            .seen("binding to that address fails")
            .suggest("find and stop it, or give the node another port", format!("lsof -nP -i :{}", address.port()));
        report.add(finding.affects([Subject::node(node), facts.cluster()]));
    }
    overlaps(facts, report);
    if let Some((host, error)) = &facts.machine.proxy_error {
        let cause = format!("HTTPS_PROXY sends kubectl's requests for {host} to a proxy that does not forward them");
        let host = shell(&[host]);
        let exempt = format!(r#"NO_PROXY=${{NO_PROXY:-$no_proxy}}; export NO_PROXY={host}"${{NO_PROXY:+,$NO_PROXY}}""#);
        let finding = Finding::proved("proxy-in-the-way", &Subject::component("proxy"), cause)
            .seen(format!("through the proxy: {error}"))
            .seen("without the proxy, the API server answers");
        report.add(finding.suggest("add that host to NO_PROXY, here and in your shell's profile", exempt));
    }
}

fn overlaps(facts: &Facts, report: &mut Report) {
    let Some((subnet, spec)) = facts.managed.as_ref().and_then(|managed| managed.subnet).zip(facts.spec()) else {
        return;
    };
    let narrower = facts.machine.routes.iter().filter(|route| subnet.contains(*route) && **route != subnet);
    for route in narrower.filter(|route| facts.managed_nodes().any(|node| route.contains(&node.address))) {
        let cause = format!("this machine's route to {route} diverts addresses of the nodes' subnet {subnet}");
        let advice = "delete the route, or recreate the cluster, which then avoids it";
        let fix = Fix::run(advice, format!("ip route del {route}")).on("this machine");
        let finding = Finding::proved("subnet-overlap", &Subject::new("route", route), cause)
            .seen("the route is more specific than the container engine's, so it wins");
        report.add(finding.fix(fix.costs("what the route leads to, such as a VPN's hosts, becomes unreachable")));
    }
    for cidr in spec.network.pod_subnets().into_iter().chain(spec.network.service_subnets()) {
        if let Some(route) = facts.machine.routes.iter().find(|route| cidr.contains(&ipnet::IpNet::V4(**route))) {
            report.note(format!("pods cannot reach this machine's network {route}, since the cluster uses {cidr}"));
        }
    }
}
