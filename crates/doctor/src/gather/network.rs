//! Probes that call each other across nodes, ask the cluster's DNS, and knock at Ingresses' pods.

use std::net::SocketAddr;

use futures::future::join_all;
use serde_json::{Value, json};

use super::api::Refusal;
use super::probes::{Prober, harmless};
use crate::Case;
use crate::case::Calls;
use crate::checks::{dns, ingress};
use crate::fields::Fields;
use crate::objects::Kind;

/// Of a larger cluster, so many are tried.
const NODES: usize = 8;
const PORT: u16 = 8080;
const SERVE: &str = "cd /tmp; echo ok >small; head -c 262144 /dev/zero >large; exec httpd -f -p 8080";

/// For each node that was tried, what its probe printed. `Err` is for probes that could not be tried at all.
type Outcome = Result<Vec<(String, Result<String, Refusal>)>, &'static str>;

fn spec(prober: &Prober, command: Vec<String>) -> Value {
    json!({
        "volumes": [{ "name": "tmp", "emptyDir": {} }],
        "containers": [{
            "name": "probe",
            "image": prober.image,
            "command": command,
            "securityContext": harmless(),
            "volumeMounts": [{ "name": "tmp", "mountPath": "/tmp" }],
        }],
    })
}

pub async fn probe(prober: &Prober<'_>, case: &Case) -> Outcome {
    let objects = &case.objects;
    if case.focus.first().is_some_and(|focus| focus.kind == "pvc") {
        return Ok(Vec::new());
    }
    let is_open = |namespace: &&str| {
        objects.sees(Kind::NetworkPolicy, namespace) && objects.within(Kind::NetworkPolicy, namespace).is_empty()
    };
    let namespace = ["default", "kube-system", "kube-public"].into_iter().find(is_open);
    let namespace =
        namespace.ok_or("no namespace is known to be free of NetworkPolicies, which would stop the probes")?;
    let mut nodes: Vec<_> =
        objects.all(Kind::Node).iter().filter(|node| node.condition("Ready")["status"] == "True").collect();
    let is_down = |name: &str| {
        case.own.is_some()
            && !case
                .running()
                .any(|(node, running)| node.node.name.as_str() == name && running.stopped_units.is_empty())
    };
    nodes.retain(|node| node.labels()["kubernetes.io/os"] != "windows" && !is_down(node.name()));
    nodes.sort_by_key(|node| !case.focus.contains(&node.subject));
    nodes.truncate(NODES);
    if nodes.is_empty() {
        return Err("no node is known to be Ready");
    }

    let shell = |script: &str| ["sh", "-c", script, "probe"].map(str::to_owned).to_vec();
    let serve =
        async |node: &str| prober.address(&prober.start(namespace, node, spec(prober, shell(SERVE))).await?).await;
    let servers = join_all(nodes.iter().map(|node| serve(node.name()))).await;
    let peers = nodes.iter().zip(&servers).filter_map(|(node, address)| {
        Some(format!("peer {} {}", SocketAddr::new(*address.as_ref().ok()?, PORT), node.name()))
    });
    let resolvers = dns::servers(case).into_iter().take(3).map(|address| format!("dns {address}"));
    let ports = ingress::pod_ports(case).into_iter().take(50).map(|address| format!("port {address}"));
    let command: Vec<String> =
        shell(include_str!("network.sh")).into_iter().chain(peers).chain(resolvers).chain(ports).collect();
    let call = async |node: &str, server: Result<_, Refusal>| {
        server?;
        prober.outcome(&prober.start(namespace, node, spec(prober, command.clone())).await?).await
    };
    let printed = join_all(nodes.iter().zip(servers).map(|(node, server)| call(node.name(), server))).await;
    Ok(nodes.iter().map(|node| node.name().to_owned()).zip(printed).collect())
}

pub fn keep(case: &mut Case, outcome: Outcome) {
    let tried = outcome.inspect_err(|why| case.skip("the network from within pods", why)).unwrap_or_default();
    let others = case.objects.all(Kind::Node).len() - tried.len();
    if others > 0 && !tried.is_empty() {
        case.skip(format!("the pod network on {others} more nodes"), format!("probes go to at most {NODES} that work"));
    }
    for (node, printed) in tried {
        match printed {
            Ok(printed) => drop(case.calls.insert(node, parse(&printed))),
            Err(refusal) => case.skip(format!("the network from a pod on {node}"), refusal),
        }
    }
}

fn parse(printed: &str) -> Calls {
    let mut calls = Calls::default();
    for (key, value) in printed.lines().map(|line| line.split_once(' ').unwrap_or((line, ""))) {
        match key {
            "silent" => calls.silent.push(value.to_owned()),
            "only-small" => calls.only_small.push(value.to_owned()),
            "dns-service-fails" => calls.dns_service_fails = true,
            "dns-pod-answers" => calls.dns_pod_answers = true,
            "refused" => calls.refused.extend(value.parse::<SocketAddr>()),
            _ => {}
        }
    }
    calls
}
