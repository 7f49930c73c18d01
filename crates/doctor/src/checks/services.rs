//! Services that lead to no pod.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::fields::{Fields, labels_text, nearest};
use crate::finding::{Finding, Fix};
use crate::k8s::services::{has_selector, pods, target_port, workloads};
use crate::k8s::{Kind, Object, Pod, ingress};
use crate::{Facts, Report};

pub fn check(facts: &Facts, report: &mut Report) {
    let (objects, commands) = (&facts.objects, &facts.commands);
    let faulty: HashSet<_> = report.findings.iter().map(|finding| finding.subject.clone()).collect();
    for service in objects.all(Kind::Service).iter().filter(|service| has_selector(service) && !facts.is_of_files()) {
        let is_listed = |kind| objects.is_listed(kind, service.namespace());
        if service.is_terminating() || !is_listed(Kind::Pod) || !is_listed(Kind::Deployment) {
            continue;
        }
        let (subject, ports, selected) = (&service.subject, service.list("spec.ports"), || pods(objects, service));
        let Some(first) = selected().next() else {
            // A workload that is scaled to zero is not a fault.
            if workloads(objects, service).next().is_none() {
                unmatched_selector(facts, service, report);
            }
            continue;
        };
        let no_port_leads_anywhere = ports.iter().all(|port| selected().all(|pod| target_port(port, pod).is_none()));
        if let Some(port) = ports.first().filter(|_| no_port_leads_anywhere) {
            let declared: Vec<&Value> = first.ports().collect();
            let fix = declared.first().map_or(Fix::advice("use the port's number"), |target| {
                commands.set_target_port("use the pods' first port", subject, port, &target["containerPort"])
            });
            let cause = format!("its pods have no port with the name of its targetPort, {}", port["targetPort"]);
            let finding = Finding::proved("service-port-name", subject, cause);
            report.add(finding.seen(format!("the pods declare {}", json!(declared))).fix(fix));
        } else if !selected().any(|pod| pod.is_ready())
            && let Some(pod) = selected().map(Pod::subject).find(|pod| faulty.contains(pod))
        {
            let finding = Finding::symptom("service-no-endpoints", subject, "none of its pods is ready");
            report.add(finding.fix(commands.describe(pod)).caused_by([pod.clone()]));
        }
    }
}

/// Many Services select nothing on purpose, so a finding needs a sign that this one does not.
fn unmatched_selector(facts: &Facts, service: &Object, report: &mut Report) {
    let (subject, workloads) = (&service.subject, || facts.objects.workloads(service.namespace()));
    let similar_labels = |workload: &Object| {
        let labels = workload.at("spec.template.metadata.labels");
        let similar = |(key, value): (&String, &Value)| {
            let key = nearest(key, labels.as_object()?.keys().map(String::as_str))?;
            Some((key.to_owned(), Value::from(nearest(value.as_str()?, labels[key].as_str())?)))
        };
        service.pairs("spec.selector").map(similar).collect::<Option<Map<_, _>>>().map(Value::from)
    };
    let same_name = workloads().find(|workload| workload.name() == service.name());
    let meant = same_name.map(|workload| workload.at("spec.selector.matchLabels").clone()).filter(Value::is_object);
    let cause = format!("its selector {} matches no pod and no workload", labels_text(service.at("spec.selector")));
    let has_ingress = ingress::routes(&facts.objects).any(|(_, target)| target.subject == *subject);
    let finding = if has_ingress { Finding::proved } else { Finding::suspected }("service-selector", subject, &cause);
    if let Some(labels) = meant.or_else(|| workloads().find_map(similar_labels)) {
        let finding = finding.seen(format!("a workload's pods have {}", labels_text(&labels)));
        let advice = "if you meant those pods, select them";
        report.add(finding.fix(facts.commands.replace(advice, subject, "/spec/selector", labels)));
    } else if has_ingress {
        let list = facts.commands.kubectl(&["get", "pods", "--namespace", service.namespace(), "--show-labels"]);
        report.add(finding.seen("an Ingress leads to it").suggest("compare the selector with the pods' labels", list));
    } else {
        report.note(format!("{subject}: {cause}"));
    }
}
