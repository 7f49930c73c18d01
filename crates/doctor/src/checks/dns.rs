//! The cluster's DNS, and the Service rules that lead to it.

use std::net::IpAddr;

use super::{Check, services};
use crate::fields::{Fields, some_of};
use crate::finding::{Finding, Fix};
use crate::objects::{Kind, Object};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["dns-off", "service-rules", "dns-failing"], run };

fn service(case: &Case) -> Option<&Object> {
    case.objects.get(Kind::Service, "kube-system", "kube-dns").filter(|_| !case.is_of_files())
}

/// The addresses of its pods that are ready.
pub fn servers(case: &Case) -> Vec<IpAddr> {
    let pods = service(case).into_iter().flat_map(|service| services::pods(case, service));
    pods.filter(|pod| pod.is_ready()).filter_map(|pod| pod.text("status.podIP").parse().ok()).collect()
}

fn run(case: &Case, report: &mut Report) {
    let (subject, commands) = (Subject::part("dns"), &case.commands);
    let workloads = Vec::from_iter(service(case).into_iter().flat_map(|service| services::workloads(case, service)));
    let has_other_dns = !case.calls.is_empty() && case.calls.values().all(|calls| !calls.dns_service_fails);
    if let Some(off) = workloads
        .first()
        .filter(|_| !has_other_dns && workloads.iter().all(|own| own.number("spec.replicas") == Some(0)))
    {
        let finding =
            Finding::proved("dns-off", &subject, "no name can be looked up, since the DNS server has no pods");
        let fix = Fix::run("give it some", commands.about("scale", &off.subject, &["--replicas=2"]));
        report.add(finding.seen(format!("{} is scaled to 0", off.subject)).fix(fix));
    }
    let (ruleless, others): (Vec<_>, Vec<_>) =
        case.calls.iter().filter(|(_, calls)| calls.dns_service_fails).partition(|(_, calls)| calls.dns_pod_answers);
    for (node, _) in ruleless {
        let cause = "its rules for Services are missing or stale, so its pods' look-ups and calls time out";
        let proxy = case.objects.pods().find(|pod| pod.node() == node && pod.owner().name == "kube-proxy");
        let fix = proxy.map_or(Fix::advice("see that kube-proxy, or what stands in for it, runs there"), |pod| {
            Fix::run(
                "restart its kube-proxy, which writes them again",
                commands.about("delete", pod.subject(), &["--now"]),
            )
        });
        let finding = Finding::proved("service-rules", &Subject::node(node), cause).fix(fix);
        let finding =
            finding.seen("a probe there gets an answer from a DNS pod's own address, and none from the Service's");
        let causes = [Subject::node(node)].into_iter().chain(proxy.map(|pod| pod.subject().clone()));
        report.add(finding.follows(causes).may_pass());
    }
    if !others.is_empty() {
        let nodes = || others.iter().map(|(node, _)| node);
        let pods = Vec::from_iter(service(case).into_iter().flat_map(|service| services::pods(case, service)));
        let finding = Finding::symptom("dns-failing", &subject, format!("look-ups fail on {}", some_of(nodes())))
            .seen(format!("{} of its {} pods are ready", servers(case).len(), pods.len()))
            .fix(Fix::run(
                "read its log",
                commands.kubectl(&["logs", "--namespace", "kube-system", "-l", "k8s-app=kube-dns"]),
            ));
        let theirs = pods.iter().flat_map(|pod| [pod.subject().clone(), Subject::node(pod.node())]);
        report.add(finding.follows(nodes().map(Subject::node)).follows(theirs));
    }
}
