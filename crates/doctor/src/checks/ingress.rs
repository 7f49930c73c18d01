//! Each hop from a port of this machine, through the ingress controller and a Service, to a pod.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{Check, services};
use crate::fields::{Fields, bare, nearest, some_of};
use crate::finding::{Finding, Fix};
use crate::objects::{Kind, Object};
use crate::pods::Pod;
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check {
    ids: &[
        "ingress-host-port",
        "ingress-class",
        "ingress-refused",
        "ingress-certificate",
        "ingress-service",
        "ingress-port",
        "service-target-port",
        "ingress-down",
    ],
    run,
};

/// Each with the JSON pointer to it.
fn backends(ingress: &Object) -> Vec<(String, &Value)> {
    let paths = ingress.list("spec.rules").iter().enumerate().flat_map(|(rule, own)| {
        let paths = own.list("http.paths").iter().enumerate();
        paths.map(move |(path, own)| {
            (format!("/spec/rules/{rule}/http/paths/{path}/backend/service"), own.at("backend.service"))
        })
    });
    let default = ("/spec/defaultBackend/service".to_owned(), ingress.at("spec.defaultBackend.service"));
    // AWS's controller takes this port's name to mean a rule of its own.
    paths
        .chain([default])
        .filter(|(_, service)| !service.is_null() && service.text("port.name") != "use-annotation")
        .collect()
}

/// The Service that is meant in the end, through an ExternalName that names one. `Err` is one that does not exist.
fn resolve<'a>(case: &'a Case, namespace: &str, name: &str) -> Result<Option<&'a Object>, Subject> {
    let get = |namespace: &str, name: &str| match case.objects.get(Kind::Service, namespace, name) {
        None if case.objects.sees(Kind::Service, namespace) => Err(Kind::Service.subject(namespace, name)),
        found => Ok(found),
    };
    let Some(service) = get(namespace, name)? else { return Ok(None) };
    match service.text("spec.externalName").split('.').collect::<Vec<_>>()[..] {
        [""] => Ok(Some(service)),
        [name, namespace, "svc", ..] => get(namespace, name),
        _ => Ok(None),
    }
}

pub fn leads_to(case: &Case, service: &Object) -> bool {
    case.objects.all(Kind::Ingress).iter().any(|ingress| {
        let mut ends = backends(ingress)
            .into_iter()
            .filter_map(|(_, own)| resolve(case, ingress.namespace(), own.text("name")).ok()?);
        ends.any(|end| end.subject == service.subject)
    })
}

fn port_of<'a>(service: &'a Object, backend: &Value) -> Option<&'a Value> {
    let is_meant = |own: &&Value| {
        if backend.has("port.name") {
            own["name"] == backend["port"]["name"]
        } else {
            own.number("port") == backend.number("port.number")
        }
    };
    service.list("spec.ports").iter().find(is_meant)
}

fn endpoint<'a>(case: &'a Case, service: &'a Object, port: &Value) -> Option<(Pod<'a>, SocketAddr)> {
    let mut ready = services::pods(case, service).filter(|pod| pod.is_ready());
    ready.find_map(|pod| {
        Some((pod, SocketAddr::new(pod.text("status.podIP").parse().ok()?, services::target(port, pod)?)))
    })
}

/// One for each back end. A policy's refusal would look like the pod's own.
pub fn pod_ports(case: &Case) -> BTreeSet<SocketAddr> {
    let of_backend = |ingress: &Object, backend: &Value| {
        let service = resolve(case, ingress.namespace(), backend.text("name")).ok()??;
        let is_open = case.objects.within(Kind::NetworkPolicy, service.namespace()).is_empty();
        Some(endpoint(case, service, port_of(service, backend)?).filter(|_| is_open)?.1)
    };
    let all = case.objects.all(Kind::Ingress).iter();
    all.flat_map(|ingress| backends(ingress).into_iter().filter_map(|(_, backend)| of_backend(ingress, backend)))
        .collect()
}

fn run(case: &Case, report: &mut Report) {
    let ingresses = if case.is_of_files() { &[] } else { case.objects.all(Kind::Ingress) };
    report.add(host_port(case).filter(|_| !ingresses.is_empty()));
    for ingress in ingresses {
        report.add(refusal(case, ingress).or_else(|| class(case, ingress)));
        for secret in ingress
            .list("spec.tls")
            .iter()
            .map(|tls| Subject::within("secret", ingress.namespace(), tls.text("secretName")))
        {
            let is_issued = ingress.pairs("metadata.annotations").any(|(key, _)| key.starts_with("cert-manager.io/"));
            if case.missing_secrets.contains(&secret)
                && (!is_issued || case.has_lasted(ingress.time("metadata.creationTimestamp")))
            {
                let words = [
                    "create",
                    "secret",
                    "tls",
                    &secret.name,
                    "--namespace",
                    &secret.namespace,
                    "--cert",
                    "tls.crt",
                    "--key",
                    "tls.key",
                ];
                let finding = Finding::proved(
                    "ingress-certificate",
                    &ingress.subject,
                    format!("its certificate's {secret} does not exist"),
                );
                report.add(
                    finding
                        .seen("it must be in the Ingress's own namespace")
                        .fix(Fix::run("make it from your files", case.commands.kubectl(&words))),
                );
            }
        }
        report.add(
            backends(ingress).into_iter().find_map(|(pointer, backend)| hop(case, ingress, &pointer, backend, report)),
        );
    }
}

/// In a local cluster, the controller is reached only through ports that its node publishes.
fn host_port(case: &Case) -> Option<Finding> {
    let is_controller = |pod: &Pod| {
        let has_port = pod
            .containers()
            .flat_map(|own| own.spec.list("ports"))
            .any(|port| [80, 443].map(Some).contains(&port.number("hostPort")));
        !pod.node().is_empty() && (has_port || pod.owner().name == "kubewright-ingress")
    };
    let controllers: Vec<Pod> = case.objects.pods().filter(is_controller).collect();
    let publishes = |node: &&kw_lifecycle::NodeDiagnostics| {
        node.node.ports.iter().any(|port| [80, 443].contains(&port.node_port.get()))
    };
    let publishers: Vec<&str> = case.own_nodes().filter(publishes).map(|node| node.node.name.as_str()).collect();
    let (pod, node) = (*controllers.first()?, *publishers.first()?);
    let selector = format!("kubernetes.io/hostname={node}");
    let fix = match pod.owner().name == "kubewright-ingress" {
        true => Fix::run(
            "move it there",
            format!("kubewright install addon ingress --name {} --node-selector {selector}", case.cluster().name),
        ),
        false => {
            case.commands.patch_pod("move it there", pod, json!({ "nodeSelector": { "kubernetes.io/hostname": node } }))
        }
    };
    let cause = format!(
        "this machine's ports lead to {node}, and the ingress controller is on {}",
        some_of(controllers.iter().map(|pod| pod.node()))
    );
    let finding = Finding::proved("ingress-host-port", &pod.owner(), cause)
        .seen(format!("ports 80 or 443 are published by {}", some_of(&publishers)));
    controllers.iter().all(|pod| !publishers.contains(&pod.node())).then(|| finding.fix(fix))
}

/// Our add-on leaves its reason on the Ingress.
fn refusal(case: &Case, ingress: &Object) -> Option<Finding> {
    let reason = ingress.annotation(kw_agent::NOT_SERVED)?;
    let finding = Finding::proved("ingress-refused", &ingress.subject, format!("it is not served: {reason}"));
    let advice = "supply what it lacks; or enforce that rule elsewhere, and remove the annotation";
    let finding = finding.seen("the ingress add-on answers 503 rather than serve it unprotected");
    Some(finding.fix(Fix::run(advice, case.commands.about("edit", &ingress.subject, &[]))))
}

fn class(case: &Case, ingress: &Object) -> Option<Finding> {
    let (known, name) = (case.objects.all(Kind::IngressClass), ingress.text("spec.ingressClassName"));
    let is_served = !ingress.list("status.loadBalancer.ingress").is_empty()
        || known.iter().any(|class| name.is_empty() || class.name() == name);
    if is_served
        || ingress.annotation("kubernetes.io/ingress.class").is_some()
        || !case.objects.sees(Kind::IngressClass, "")
    {
        return None;
    }
    let fix = match (nearest(name, known.iter().map(Object::name)).or(known.first().map(Object::name)), &case.own) {
        (Some(other), _) => case.commands.patch(
            &format!("use the class {other}"),
            &ingress.subject,
            &json!({ "spec": { "ingressClassName": other } }),
        ),
        (None, Some(own)) => {
            Fix::run("install one", format!("kubewright install addon ingress --name {}", own.record.spec.name))
        }
        (None, None) => Fix::advice("install an ingress controller"),
    };
    let finding =
        Finding::proved("ingress-class", &ingress.subject, format!("no controller serves its class {name:?}"));
    Some(finding.seen(format!("the classes are {}", some_of(known.iter().map(Object::name)))).fix(fix))
}

fn hop(case: &Case, ingress: &Object, pointer: &str, backend: &Value, report: &Report) -> Option<Finding> {
    let (subject, name) = (&ingress.subject, backend.text("name"));
    let replace = |advice: &str, field: &str, value: Value| {
        let patch = json!([{ "op": "replace", "path": format!("{pointer}/{field}"), "value": value }]).to_string();
        Fix::run(advice, case.commands.about("patch", subject, &["--type=json", "-p", &patch]))
    };
    let service = match resolve(case, ingress.namespace(), name) {
        Ok(service) => service?,
        Err(missing) => {
            let near = case.objects.within(Kind::Service, &missing.namespace).iter().map(Object::name);
            let own = Kind::Service.subject(ingress.namespace(), name);
            let fix = nearest(&missing.name, near.clone()).map(|other| match missing == own {
                true => replace(&format!("name {other}"), "name", other.into()),
                false => {
                    let written = case
                        .objects
                        .get(Kind::Service, &own.namespace, name)
                        .map_or("", |own| own.text("spec.externalName"));
                    let corrected = format!("{other}{}", &written[missing.name.len()..]);
                    case.commands.patch(
                        &format!("name {other}"),
                        &own,
                        &json!({ "spec": { "externalName": corrected } }),
                    )
                }
            });
            let finding =
                Finding::proved("ingress-service", subject, format!("it leads to {missing}, which does not exist"));
            let elsewhere = Fix::advice("a Service of another namespace is reached through one of type ExternalName");
            return Some(finding.seen(format!("that namespace has {}", some_of(near))).fix(fix.unwrap_or(elsewhere)));
        }
    };
    let Some(port) = port_of(service, backend) else {
        let numbers = service.list("spec.ports").iter().map(|port| &port["port"]);
        let written = backend.at("port").as_object()?.values().next().map(bare)?;
        let finding = Finding::proved(
            "ingress-port",
            subject,
            format!("it leads to port {written} of {}, which has no such port", service.subject),
        );
        let fix = replace("use the Service's port", "port", json!({ "number": numbers.clone().next()? }));
        return Some(finding.seen(format!("its ports are {}", some_of(numbers))).fix(fix));
    };
    if let Some((pod, address)) = endpoint(case, service, port)
        .filter(|(_, address)| case.calls.values().any(|calls| calls.refused.contains(address)))
    {
        let declared =
            pod.containers().flat_map(|own| {
                own.spec.list("ports").iter().map(|port| &port["containerPort"]).chain(
                    ["readinessProbe.httpGet.port", "readinessProbe.tcpSocket.port"].map(|path| own.spec.at(path)),
                )
            });
        let other = declared.into_iter().find(|own| own.as_u64().is_some_and(|own| own != u64::from(address.port())));
        let patch = |own| json!({ "spec": { "ports": [{ "port": port["port"], "targetPort": own }] } });
        let fix = other.map(|own| {
            case.commands.patch(&format!("lead it to port {own}, which the pod names"), &service.subject, &patch(own))
        });
        let finding = Finding::proved(
            "service-target-port",
            &service.subject,
            format!("it leads to port {} of its pods, where nothing listens", address.port()),
        );
        let finding = finding
            .seen(format!("{} refuses a probe's connection to {address}", pod.subject()))
            .breaks([subject.clone()]);
        return Some(
            finding
                .fix(fix)
                .fix(Fix::advice("have the program listen there, on 0.0.0.0 and not on localhost"))
                .may_pass(),
        );
    }
    let causes = [service.subject.clone(), Subject::part("dns")];
    let is_blamed = |cause: &&Subject| report.findings.iter().any(|finding| finding.subject == **cause);
    let cause = causes
        .iter()
        .take(if service.name() == name && service.namespace() == ingress.namespace() { 1 } else { 2 })
        .find(is_blamed)?;
    Some(
        Finding::symptom("ingress-down", subject, format!("its back end {name} cannot answer"))
            .follows([cause.clone()]),
    )
}
