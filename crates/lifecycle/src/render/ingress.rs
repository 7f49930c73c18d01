//! The ingress add-on: Traefik on its nodes' own ports, which also serves Ingresses that were written for ingress-nginx.

use kw_packages::{Digest, ingress_image};
use kw_spec::{Node, Role};
use serde_json::json;

use super::{PROXY_PORT, addons, registration, template};
use crate::Record;
use crate::api::Object;

pub const PORTS: [u16; 2] = [80, 443];
/// What our IngressClass `nginx` names as its controller.
pub const NGINX_CONTROLLER: &str = "kubewright/ingress-nginx";

fn publishes(node: &Node) -> bool {
    node.ports.iter().any(|port| PORTS.contains(&port.node_port.get()))
}

fn publishers(record: &Record) -> Vec<&Node> {
    record.spec.nodes.iter().filter(|node| publishes(node)).collect()
}

/// Where it runs, as far as the record tells. A label that was set with kubectl is not known here.
pub fn runs_on(record: &Record) -> impl Fn(&Node) -> bool {
    let selector = record.spec.addons.ingress.as_ref().map(|addon| &addon.node_selector);
    let is_published = selector.is_some() && record.spec.nodes.iter().any(publishes);
    move |node| match selector {
        None => false,
        Some(selector) if !selector.is_empty() => {
            let mut labels = registration::labels(record, node);
            labels.insert("kubernetes.io/hostname".to_owned(), node.name.to_string());
            selector.iter().all(|(key, value)| labels.get(key.as_str()).is_some_and(|own| own == value.as_str()))
        }
        Some(_) if is_published => publishes(node),
        Some(_) => node.role == Role::Worker || record.spec.control_planes_take_workloads(),
    }
}

pub fn nodes(record: &Record) -> Vec<&Node> {
    let runs_on = runs_on(record);
    record.spec.nodes.iter().filter(|node| runs_on(node)).collect()
}

/// None, where the cluster has no such add-on.
pub fn objects(record: &Record, serves_nginx: bool) -> Vec<Object> {
    let Some(addon) = &record.spec.addons.ingress else { return Vec::new() };
    let (name, pinned) = (ingress_image(record.architecture), publishers(record));
    let pinned: Vec<_> = pinned.iter().filter(|_| addon.node_selector.is_empty()).map(|node| &node.name).collect();
    let address = nodes(record).first().filter(|node| node.host.is_some()).map(|node| record.placement(node).address);
    let mut arguments = vec![
        "--global.checknewversion=false".to_owned(),
        format!("--entrypoints.web.address=:{}", PORTS[0]),
        format!("--entrypoints.websecure.address=:{}", PORTS[1]),
        "--entrypoints.websecure.http.tls=true".to_owned(),
        "--entrypoints.web.asdefault=true".to_owned(),
        "--entrypoints.websecure.asdefault=true".to_owned(),
        "--entrypoints.ping.address=127.0.0.1:10254".to_owned(),
        "--ping.entrypoint=ping".to_owned(),
        "--providers.providersthrottleduration=200ms".to_owned(),
        "--providers.kubernetesingress.ingressclass=traefik".to_owned(),
        "--providers.kubernetesingress.allowexternalnameservices=true".to_owned(),
        address.map_or("--providers.kubernetesingress.ingressendpoint.hostname=localhost".to_owned(), |address| {
            format!("--providers.kubernetesingress.ingressendpoint.ip={address}")
        }),
    ];
    let of_nginx = [
        format!("controllerclass={NGINX_CONTROLLER}"),
        "watchingresswithoutclass=true".to_owned(),
        "httpentrypoint=web".to_owned(),
        "httpsentrypoint=websecure".to_owned(),
        format!("publishstatusaddress={}", address.map_or("localhost".to_owned(), |address| address.to_string())),
    ];
    arguments.extend(
        of_nginx.iter().filter(|_| serves_nginx).map(|own| format!("--providers.kubernetesingressnginx.{own}")),
    );
    let values = json!({
        "image": record.registries.site.as_ref().map_or(name.clone(), |site| site.copy_of(&name)),
        "arguments": arguments,
        "selector": addon.node_selector,
        "pinned": pinned,
        "proxyPort": PROXY_PORT.to_string(),
        "nginxController": serves_nginx.then_some(NGINX_CONTROLLER),
    });
    addons::parse(&template!("ingress.yaml", &values))
}

/// The key and the value that record it as installed.
pub fn mark(record: &Record) -> Option<(String, String)> {
    let digests: Vec<String> = objects(record, true).iter().map(|object| object.digest().clone()).collect();
    (!digests.is_empty()).then(|| ("ingress".to_owned(), Digest::of_value(&digests).short()))
}
