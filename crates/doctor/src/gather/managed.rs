//! What only a cluster that kubewright manages can show: its nodes from within, and the machine that they run on.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use futures::StreamExt;
use kw_cluster::{Context, Environment, Error, with_causes};
use kw_features::kubeconfig::{Reach, document};
use kw_host::Command;
use kw_spec::ClusterName;
use kw_workflows::reports::{NodeDiagnostics, Presence, Running};
use serde_json::Value;
use time::OffsetDateTime;

use super::kubeconfig;
use crate::facts::{Facts, NodeHealth};

const KUBELET_PORT: u16 = 10250;
const ETCD_PEER_PORT: u16 = 2380;
const CONCURRENCY: usize = 64;

pub fn engine_error(error: &kw_host::Error) -> Option<[String; 3]> {
    let kw_host::Error::NoEngine { endpoint, reason, hint } = error else { return None };
    Some([endpoint, reason, hint].map(String::clone))
}

pub async fn open(facts: &mut Facts, env: &Environment, name: &ClusterName, timeout: Duration) -> Result<(), Error> {
    let context = match Context::open(env.clone(), name).await {
        Err(Error::Host(error)) if engine_error(&error).is_some() => {
            facts.machine.engine_error = engine_error(&error);
            return Ok(());
        }
        opened => opened?,
    };
    let managed = kw_workflows::reports::diagnostics(&context).await?;
    (facts.client, facts.api_error) = (managed.api.clone().ok(), managed.api.clone().err());
    managed.certificates.faults.iter().for_each(|fault| facts.skip("certificates", fault));
    if managed.subnet.is_some() {
        facts.machine.routes = kw_host::local_subnets().unwrap_or_default();
    }
    for node in managed.nodes.iter().filter(|node| matches!(node.presence, Presence::Stopped)) {
        for address in &node.published {
            if TcpListener::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
                facts.machine.taken_ports.push((node.node.name.to_string(), *address));
            }
        }
    }
    // kubewright reaches the API server through a node, but kubectl goes through the proxy.
    if managed.api.is_ok() && kubeconfig::proxy_setting().is_some() {
        let file = serde_json::from_value(document(env, &managed.record, Reach::FromHere).await?);
        let file = file.expect("kubewright writes valid kubeconfigs");
        if let Ok(config) = kube::Config::from_custom_kubeconfig(file, &Default::default()).await {
            let _ = kubeconfig::connect(facts, config, timeout).await;
        }
    }
    facts.managed = Some(managed);
    Ok(())
}

/// The ports that `node` must reach, and its own, which show whether anything listens on them.
fn ports(facts: &Facts, node: &NodeDiagnostics, api_port: u16) -> Vec<SocketAddr> {
    let mut all = Vec::new();
    for (other, _) in facts.running_nodes() {
        let ports = [
            other.is_etcd_member.then_some(api_port),
            (other.is_etcd_member && node.is_etcd_member).then_some(ETCD_PEER_PORT),
            (node.is_etcd_member || other.address == node.address).then_some(KUBELET_PORT),
        ];
        all.extend(ports.into_iter().flatten().map(|port| SocketAddr::from((other.address, port))));
    }
    all
}

pub async fn examine_nodes(facts: &mut Facts, timeout: Duration) {
    let Some(managed) = &facts.managed else { return };
    let examine = async |(node, running): (&NodeDiagnostics, &Running)| {
        let health = health(running, ports(facts, node, managed.api_port));
        let etcd = async { if node.is_etcd_member { etcd_status(running).await } else { None } };
        let both = tokio::time::timeout(timeout, futures::future::join(health, etcd)).await;
        (node.node.name.to_string(), both.unwrap_or((Err("the node did not answer in time".to_owned()), None)))
    };
    let answers = futures::stream::iter(Vec::from_iter(facts.running_nodes().map(examine))).buffered(CONCURRENCY);
    for (node, (health, etcd)) in answers.collect::<Vec<_>>().await {
        let Some(health) = facts.or_skip(format!("the clock, disk and ports of {node}"), health) else { continue };
        facts.etcd.extend(etcd.map(|status| (node.clone(), status)));
        facts.health.insert(node, health);
    }
}

async fn etcd_status(running: &Running) -> Option<Value> {
    let status = ["--command-timeout=3s", "-w=json", "endpoint", "status"];
    let command = Command::new("env").args(&running.etcdctl).args(status);
    let output = running.host.output(&command, &mut tokio::io::empty()).await.ok()?;
    serde_json::from_slice::<Value>(&output.stdout).ok()?.get(0)?.get("Status").cloned()
}

async fn health(running: &Running, ports: Vec<SocketAddr>) -> Result<NodeHealth, String> {
    let before = OffsetDateTime::now_utc().unix_timestamp();
    let command = Command::script("examine-node", include_str!("node.sh")).args(ports);
    let text = running.host.run(&command).await.map_err(|error| with_causes(&error))?;
    let after = OffsetDateTime::now_utc().unix_timestamp().max(before);
    let mut health = NodeHealth::default();
    for (key, value) in text.lines().filter_map(|line| line.split_once(' ')) {
        let product = || value.split_whitespace().map(|word| word.parse::<u64>().ok()).product::<Option<u64>>();
        match key {
            // The node read its clock at some time between `before` and `after`.
            "now" => health.seconds_ahead = value.parse().map_or(0, |now: i64| now - now.clamp(before, after)),
            "up" => health.seconds_up = value.parse().ok(),
            "disk" => health.free_disk = product(),
            "memory" => health.free_memory = product(),
            "inotify-limit" => health.inotify_limit = product(),
            "inotify-used" => health.inotify_used = product().unwrap_or_default(),
            "forwarding" => health.has_forwarding_off = value == "0",
            "open" | "shut" => health.ports.extend(value.parse().map(|address| (address, key == "open"))),
            "etcd" | "kube-apiserver" => health.log_tails.entry(key.to_owned()).or_default().push(value.to_owned()),
            _ => {}
        }
    }
    Ok(health)
}
