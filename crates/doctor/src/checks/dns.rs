//! The cluster's DNS, and the Service rules that lead to it.

use crate::fields::{Fields, short_list};
use crate::finding::{Finding, Fix};
use crate::k8s::services;
use crate::{Facts, Report, Subject};

pub fn check(facts: &Facts, report: &mut Report) {
    let (subject, objects, commands) = (Subject::component("dns"), &facts.objects, &facts.commands);
    let service = services::dns(objects).filter(|_| !facts.is_of_files());
    let failing = Vec::from_iter(facts.connectivity.iter().filter(|(_, probe)| probe.dns_service_fails));
    let has_other_dns = !facts.connectivity.is_empty() && failing.is_empty();
    let workloads = Vec::from_iter(service.iter().flat_map(|service| services::workloads(objects, service)));
    let is_off = workloads.iter().all(|workload| workload.number("spec.replicas") == Some(0));
    if let Some(workload) = workloads.first().filter(|_| is_off && !has_other_dns) {
        let finding = Finding::proved("dns-off", &subject, "no name can be resolved, since the DNS server has no pods")
            .seen(format!("{} is scaled to 0", workload.subject));
        report.add(finding.suggest("scale it up", commands.on_object("scale", &workload.subject, &["--replicas=2"])));
    }
    let (without_rules, others): (Vec<_>, Vec<_>) = failing.into_iter().partition(|(_, probe)| probe.dns_pod_answers);
    for (node, _) in without_rules {
        let cause = "the node's Service rules are missing or stale, so its pods' DNS queries and calls time out";
        let proxy = objects.pods().find(|pod| pod.node() == node && pod.owner().name == "kube-proxy");
        let fix = match proxy.map(|pod| commands.on_object("delete", pod.subject(), &["--now"])) {
            Some(delete) => Fix::run("restart the node's kube-proxy, which writes the rules again", delete),
            None => Fix::advice("check that kube-proxy, or its replacement, runs on the node"),
        };
        let finding = Finding::proved("service-rules", &Subject::node(node), cause)
            .seen("a probe on the node gets an answer from a DNS pod's address, but none from the Service's")
            .caused_by([Subject::node(node)]);
        report.add(finding.caused_by(proxy.map(|pod| pod.subject().clone())).fix(fix).transient());
    }
    if !others.is_empty() {
        let nodes = || others.iter().map(|(node, _)| node);
        let pods = Vec::from_iter(service.iter().flat_map(|service| services::pods(objects, service)));
        let logs = commands.kubectl(&["logs", "--namespace", "kube-system", "-l", "k8s-app=kube-dns"]);
        let finding = Finding::symptom("dns-failing", &subject, format!("DNS queries fail on {}", short_list(nodes())))
            .seen(format!("{} of {} DNS pods are ready", services::dns_servers(objects).len(), pods.len()))
            .caused_by(nodes().map(Subject::node))
            .caused_by(pods.iter().flat_map(|pod| [pod.subject().clone(), Subject::node(pod.node())]));
        report.add(finding.suggest("read the DNS server's log", logs));
    }
}
