//! What the API says of nodes.

use super::{Check, mentions};
use crate::fields::Fields;
use crate::finding::{Finding, Fix};
use crate::gather::api::minor_of;
use crate::objects::Kind;
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["version-skew", "node-pressure", "no-pod-network", "node-not-ready"], run };

fn run(case: &Case, report: &mut Report) {
    for node in case.objects.all(Kind::Node).iter().filter(|node| !node.is_leaving() && !case.is_of_files()) {
        let (subject, written) = (&node.subject, node.text("status.nodeInfo.kubeletVersion"));
        if let Some((server, kubelet)) = case.version.zip(minor_of(written)) {
            let allowed = if server.minor >= 28 { 3 } else { 2 };
            if !(0..=allowed).contains(&server.minors_past(kubelet)) {
                let cause = format!("a kubelet of {} may not serve an API of {}", kubelet.line(), server.line());
                let finding = Finding::proved("version-skew", &Subject::new("kubelet", node.name()), cause);
                let finding =
                    finding.seen(format!("it is {written}, and may be up to {allowed} minors older, and never newer"));
                report.add(finding.fix(Fix::advice("upgrade the older of the two")).breaks([subject.clone()]));
            }
        }
        for (name, what) in [("DiskPressure", "disk"), ("MemoryPressure", "memory"), ("PIDPressure", "process ids")] {
            if node.condition(name)["status"] == "True" {
                let finding =
                    Finding::proved("node-pressure", subject, format!("it is short of {what}, so it evicts pods"));
                let finding = finding.seen(format!("{name}: {}", node.condition(name).text("message")));
                report.add(finding.fix(case.commands.describe(subject)).follows([subject.clone()]));
            }
        }
        let (ready, network) = (node.condition("Ready"), Subject::part("pod-network"));
        if ready["status"] == "True" || case.is_coming_or_going(node) {
            continue;
        }
        let finding = if mentions(ready.text("message"), &["networkpluginnotready"]) {
            let fix = match &case.own {
                Some(own) if own.record.spec.network.plugin == kw_spec::Plugin::None => {
                    Fix::run("install one", format!("kubewright install overlay {} -c builtin", own.record.spec.name))
                }
                _ => {
                    Fix::run("see the network's own pods", case.commands.kubectl(&["get", "pods", "-A", "-o", "wide"]))
                }
            };
            let finding =
                Finding::proved("no-pod-network", subject, "no pod network is set up on it, so it is NotReady");
            finding.fix(fix).follows([subject.clone(), network.clone()]).breaks([network]).may_pass()
        } else {
            Finding::symptom("node-not-ready", subject, "it is not Ready").fix(case.commands.describe(subject))
        };
        report.add(finding.seen(ready.text("message")));
    }
}
