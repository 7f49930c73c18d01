//! Services that lead to no pod.

use serde_json::{Value, json};

use super::Check;
use crate::fields::{Fields, labels_text, nearest};
use crate::finding::{Finding, Fix};
use crate::matching::has_labels;
use crate::objects::{Kind, Object};
use crate::pods::Pod;
use crate::{Case, Report};

pub const CHECK: Check = Check { ids: &["service-selector", "service-port-name", "service-no-endpoints"], run };

pub fn has_selector(service: &Object) -> bool {
    service.pairs("spec.selector").next().is_some() && service.text("spec.type") != "ExternalName"
}

pub fn pods<'a>(case: &'a Case, service: &'a Object) -> impl Iterator<Item = Pod<'a>> {
    let (near, selector) = (case.objects.within(Kind::Pod, service.namespace()), service.at("spec.selector"));
    let is_selected = move |pod: &&Object| has_labels(pod.labels(), selector);
    near.iter()
        .take(if has_selector(service) { usize::MAX } else { 0 })
        .filter(is_selected)
        .map(Pod)
        .filter(|pod| pod.is_wanted())
}

pub fn workloads<'a>(case: &'a Case, service: &'a Object) -> impl Iterator<Item = &'a Object> {
    let is_selected = |own: &&Object| has_labels(own.at("spec.template.metadata.labels"), service.at("spec.selector"));
    case.objects.workloads(service.namespace()).filter(is_selected)
}

/// The number on this pod that one of a Service's `ports` leads to.
pub fn target(port: &Value, pod: Pod) -> Option<u16> {
    let declared = pod.containers().flat_map(|container| container.spec.list("ports"));
    let named = || declared.filter(|own| own["name"] == port["targetPort"]).find_map(|own| own.number("containerPort"));
    u16::try_from(if port.has("targetPort") { port.number("targetPort").or_else(named) } else { port.number("port") }?)
        .ok()
}

fn run(case: &Case, report: &mut Report) {
    let blamed: std::collections::HashSet<_> = report.findings.iter().map(|finding| finding.subject.clone()).collect();
    let sees = |service: &Object| {
        [Kind::Pod, Kind::Deployment].iter().all(|kind| case.objects.sees(*kind, service.namespace()))
    };
    for service in case
        .objects
        .all(Kind::Service)
        .iter()
        .filter(|own| has_selector(own) && sees(own) && !own.is_leaving() && !case.is_of_files())
    {
        let (subject, mut selected) = (&service.subject, pods(case, service).peekable());
        let Some(first) = selected.peek().copied() else {
            // What is scaled to nothing is no fault.
            if workloads(case, service).next().is_none() {
                astray(case, service, report);
            }
            continue;
        };
        let is_lost =
            |port: &&Value| target(port, first).is_none() && pods(case, service).all(|pod| target(port, pod).is_none());
        if service.list("spec.ports").iter().all(|port| is_lost(&port))
            && let Some(port) = service.list("spec.ports").first()
        {
            let declared: Vec<&Value> = first.containers().flat_map(|container| container.spec.list("ports")).collect();
            let patch = |own: &&Value| json!({ "spec": { "ports": [{ "port": port["port"], "targetPort": own["containerPort"] }] } });
            let fix = declared
                .first()
                .map(|own| case.commands.patch("lead it to the pods' first port", subject, &patch(own)));
            let finding = Finding::proved(
                "service-port-name",
                subject,
                format!("its targetPort {} is the name of no port of its pods", port["targetPort"]),
            );
            report.add(
                finding
                    .seen(format!("they declare {}", json!(declared)))
                    .fix(fix.unwrap_or(Fix::advice("give the port's number"))),
            );
        } else if !selected.any(Pod::is_ready)
            && let Some(sick) = pods(case, service).find(|pod| blamed.contains(pod.subject()))
        {
            let finding = Finding::symptom("service-no-endpoints", subject, "none of its pods is ready");
            report.add(finding.fix(case.commands.describe(sick.subject())).follows([sick.subject().clone()]));
        }
    }
}

/// Many Services are empty on purpose, so it takes a sign that this one is not.
fn astray(case: &Case, service: &Object, report: &mut Report) {
    let (selector, namespace) = (service.at("spec.selector"), service.namespace());
    let corrected = |own: &Object| {
        let labels = own.at("spec.template.metadata.labels");
        let like = |(key, value): (&String, &Value)| {
            let key = nearest(key, labels.as_object()?.keys().map(String::as_str))?;
            Some((key.to_owned(), Value::from(nearest(value.as_str()?, labels[key].as_str())?)))
        };
        service.pairs("spec.selector").map(like).collect::<Option<serde_json::Map<_, _>>>().map(Value::from)
    };
    let namesake = case.objects.workloads(namespace).find(|own| own.name() == service.name());
    let meant = namesake.map(|own| own.at("spec.selector.matchLabels").clone()).filter(Value::is_object);
    let meant = meant.or_else(|| case.objects.workloads(namespace).find_map(corrected));
    let cause = format!("its selector {} matches no pod and no workload", labels_text(selector));
    let is_needed = super::ingress::leads_to(case, service);
    let finding =
        if is_needed { Finding::proved } else { Finding::suspected }("service-selector", &service.subject, &cause);
    match meant {
        Some(labels) => {
            let patch = json!([{ "op": "replace", "path": "/spec/selector", "value": labels }]).to_string();
            let fix = Fix::run(
                "if those are meant, select them",
                case.commands.about("patch", &service.subject, &["--type=json", "-p", &patch]),
            );
            report.add(finding.seen(format!("a workload's pods have {}", labels_text(&labels))).fix(fix));
        }
        None if is_needed => {
            let list = case.commands.kubectl(&["get", "pods", "--namespace", namespace, "--show-labels"]);
            report.add(finding.seen("an Ingress leads to it").fix(Fix::run("compare it with the pods' labels", list)));
        }
        None => report.note(format!("{}: {cause}", service.subject)),
    }
}
