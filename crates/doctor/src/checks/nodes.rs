//! Our own nodes: whether they run, and the services and settings that they cannot work without.

use kw_lifecycle::Presence;

use super::Check;
use crate::finding::{Finding, Fix, Remedy};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["node-stopped", "node-unreachable", "service-stopped", "forwarding-off"], run };

fn run(case: &Case, report: &mut Report) {
    let start = || case.commands.remedy("start what is stopped", Remedy::Start);
    if case.own.is_some() && case.own_nodes().all(|node| matches!(node.presence, Presence::Stopped)) {
        let finding = Finding::proved("node-stopped", &case.cluster(), "the cluster is stopped")
            .seen("none of its containers runs");
        return report.add(finding.fix(start()).follows([case.cluster()]).breaks(case.control_planes()));
    }
    for node in case.own_nodes() {
        let (name, subject) = (node.node.name.as_str(), Subject::node(&node.node.name));
        let finding = match &node.presence {
            Presence::Stopped => Finding::proved("node-stopped", &subject, "its container is not running")
                .seen("the engine says so")
                .fix(start()),
            Presence::Unreachable(reason) => {
                let forget = format!("if it is gone for good: `kubewright delete -n {name} {}`", case.cluster().name);
                let finding = Finding::proved("node-unreachable", &subject, "it does not let us in").seen(reason);
                finding.fix(Fix::advice("see that it is on, and that SSH reaches it")).fix(Fix::advice(forget))
            }
            Presence::Running(running) if !running.stopped_units.is_empty() => {
                let cause = format!("{} is not running on it", running.stopped_units[0]);
                let finding = Finding::proved("service-stopped", &subject, cause);
                let log = case.commands.on_node(
                    "see why it stopped",
                    name,
                    &format!("journalctl -n 30 -u {}", running.stopped_units[0]),
                );
                finding
                    .seen(format!("not active in systemd: {}", running.stopped_units.join(", ")))
                    .fix(start())
                    .fix(log)
            }
            Presence::Running(_) if case.vitals.get(name).is_some_and(|vitals| vitals.has_forwarding_off) => {
                let fix = case.commands.on_node("turn it on", name, "echo 1 >/proc/sys/net/ipv4/ip_forward");
                let finding =
                    Finding::proved("forwarding-off", &subject, "it forwards no packets, so its pods are cut off");
                finding.seen("net.ipv4.ip_forward is 0").fix(fix)
            }
            Presence::Running(_) => continue,
        };
        report.add(finding.follows([subject]));
    }
}
