//! What Node objects say: their versions and conditions.

use kw_spec::Plugin;

use crate::fields::{Fields, mentions};
use crate::finding::{Finding, Fix};
use crate::k8s::{Kind, Object, minor_of};
use crate::{Facts, Report, Subject};

pub fn check(facts: &Facts, report: &mut Report) {
    for node in facts.objects.all(Kind::Node).iter().filter(|node| !node.is_terminating() && !facts.is_of_files()) {
        report.add(version_skew(facts, node));
        for (name, what) in [("DiskPressure", "disk"), ("MemoryPressure", "memory"), ("PIDPressure", "process ids")] {
            if node.condition(name)["status"] == "True" {
                let cause = format!("the node is short of {what}, so the kubelet evicts pods");
                let finding = Finding::proved("node-pressure", &node.subject, cause)
                    .seen(format!("{name}: {}", node.condition(name).text("message")));
                report.add(finding.fix(facts.commands.describe(&node.subject)).caused_by([node.subject.clone()]));
            }
        }
        report.add(facts.is_node_down(node).then(|| not_ready(facts, node)));
    }
}

fn version_skew(facts: &Facts, node: &Object) -> Option<Finding> {
    let version = node.text("status.nodeInfo.kubeletVersion");
    let (server, kubelet) = facts.version.zip(minor_of(version))?;
    let allowed = if server.minor >= 28 { 3 } else { 2 };
    (!(0..=allowed).contains(&server.minors_past(kubelet))).then(|| {
        let cause = format!("kubelet {} is not supported with API server {}", kubelet.line(), server.line());
        Finding::proved("version-skew", &Subject::new("kubelet", node.name()), cause)
            .seen(format!("the kubelet is {version}; it may be up to {allowed} minor versions older, and never newer"))
            .advise("upgrade the older of the two")
            .affects([node.subject.clone()])
    })
}

fn not_ready(facts: &Facts, node: &Object) -> Finding {
    let (subject, message) = (&node.subject, node.condition("Ready").text("message"));
    if !mentions(message, &["networkpluginnotready"]) {
        let finding = Finding::symptom("node-not-ready", subject, "the node is not Ready");
        return finding.seen(message).fix(facts.commands.describe(subject));
    }
    let fix = match facts.spec().filter(|spec| spec.network.plugin == Plugin::None) {
        Some(spec) => Fix::run("install a CNI plugin", format!("kubewright install overlay {} -c builtin", spec.name)),
        None => Fix::run("check the CNI plugin's pods", facts.commands.kubectl(&["get", "pods", "-A", "-o", "wide"])),
    };
    let network = Subject::component("pod-network");
    let finding = Finding::proved("no-pod-network", subject, "the node has no working CNI plugin, so it is NotReady");
    finding.seen(message).fix(fix).caused_by([subject.clone(), network.clone()]).affects([network]).transient()
}
