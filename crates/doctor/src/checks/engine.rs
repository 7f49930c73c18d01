//! What stands between this machine and a cluster.

use super::Check;
use crate::commands::line;
use crate::finding::{Finding, Fix};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["engine-down", "port-in-use", "subnet-overlap", "proxy-in-the-way"], run };

fn run(case: &Case, report: &mut Report) {
    let machine = &case.machine;
    if let Some([endpoint, reason, hint]) = &machine.engine_fault {
        let cause = format!("the container engine does not answer at {endpoint}");
        report.add(Finding::proved("engine-down", &Subject::part("engine"), cause).seen(reason).fix(Fix::advice(hint)));
    }
    for (node, address) in &machine.taken_ports {
        let cause = format!("something else listens on {address}, so {node} cannot start");
        let fix =
            Fix::run("find it and stop it, or give the node another port", format!("lsof -nP -i :{}", address.port()));
        let finding = Finding::proved("port-in-use", &Subject::new("port", address), cause).seen("binding it fails");
        report.add(finding.fix(fix).breaks([Subject::node(node), case.cluster()]));
    }
    if let Some(own) = &case.own {
        overlaps(case, own, report);
    }
    if let Some((host, said)) = &machine.proxied {
        let cause = format!("HTTPS_PROXY sends kubectl's calls for {host} to a proxy that does not pass them on");
        let fix = format!(
            r#"NO_PROXY=${{NO_PROXY:-$no_proxy}}; export NO_PROXY={}"${{NO_PROXY:+,$NO_PROXY}}""#,
            line(&[host])
        );
        let finding = Finding::proved("proxy-in-the-way", &Subject::part("proxy"), cause);
        let finding = finding.seen(format!("through the proxy: {said}")).seen("without it, the API answers");
        report.add(finding.fix(Fix::run("exempt that host, here and in your shell's profile", fix)));
    }
}

fn overlaps(case: &Case, own: &kw_lifecycle::Diagnostics, report: &mut Report) {
    let (Some(subnet), routes) = (own.subnet, &case.machine.routes) else { return };
    let within = routes.iter().filter(|route| subnet.contains(*route) && **route != subnet);
    for route in within.filter(|route| own.nodes.iter().any(|node| route.contains(&node.address))) {
        let cause = format!("this machine's route to {route} takes addresses of the nodes' network {subnet} elsewhere");
        let fix = Fix::run(
            "remove the route, or make the cluster again, which then avoids it",
            format!("ip route del {route}"),
        );
        let finding = Finding::proved("subnet-overlap", &Subject::new("route", route), cause);
        let finding = finding.seen("it is narrower than the engine's own route, so it wins");
        report
            .add(finding.fix(fix.on("this machine").costs("what it leads to, such as a VPN's hosts, is out of reach")));
    }
    let network = &own.record.spec.network;
    for inner in network.pod_subnets().into_iter().chain(network.service_subnets()) {
        if let Some(route) = routes.iter().find(|route| inner.contains(&ipnet::IpNet::V4(**route))) {
            report
                .note(format!("pods cannot reach this machine's network {route}, since {inner} is the cluster's own"));
        }
    }
}
