//! What only one of our own clusters shows: its nodes from within, and the machine that they are on.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use futures::StreamExt;
use kw_host::Command;
use kw_lifecycle::kubeconfig::{Reach, document};
use kw_lifecycle::{Context, Diagnostics, Environment, Error, NodeDiagnostics, Presence, Result, Running, with_causes};
use kw_spec::ClusterName;
use time::OffsetDateTime;

use super::{kubeconfig, patience};
use crate::Case;
use crate::case::Vitals;

const KUBELET_PORT: u16 = 10250;
const ETCD_PEER_PORT: u16 = 2380;
const AT_ONCE: usize = 64;

pub fn engine_fault(error: &kw_host::Error) -> Option<[String; 3]> {
    let kw_host::Error::NoEngine { endpoint, reason, hint } = error else { return None };
    Some([endpoint, reason, hint].map(String::clone))
}

pub async fn open(case: &mut Case, env: &Environment, name: &ClusterName) -> Result<()> {
    let context = match Context::open(env.clone(), name).await {
        Err(Error::Host(error)) if engine_fault(&error).is_some() => {
            case.machine.engine_fault = engine_fault(&error);
            return Ok(());
        }
        opened => opened?,
    };
    let own = context.insight().await?;
    (case.client, case.api_fault) = (own.api.clone().ok(), own.api.clone().err());
    own.certificates.faults.iter().for_each(|fault| case.skip("certificates", fault));
    if own.subnet.is_some() {
        case.machine.routes = kw_host::local_subnets().unwrap_or_default();
    }
    for node in own.nodes.iter().filter(|node| matches!(node.presence, Presence::Stopped)) {
        let is_taken =
            |address: &&SocketAddr| TcpListener::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
        case.machine
            .taken_ports
            .extend(node.published.iter().filter(is_taken).map(|address| (node.node.name.to_string(), *address)));
    }
    // We go in through a node, but kubectl does not.
    if own.api.is_ok() && kubeconfig::proxy_setting().is_some() {
        let file = serde_json::from_value(document(env, &own.record, Reach::FromHere).await?).expect("it is our own");
        if let Ok(config) = kube::Config::from_custom_kubeconfig(file, &Default::default()).await {
            let _ = kubeconfig::connect(case, config, patience(env, 5)).await;
        }
    }
    case.own = Some(own);
    Ok(())
}

/// The ports that `node` must reach, and its own, which show whether anything listens there.
fn ports(own: &Diagnostics, node: &NodeDiagnostics) -> Vec<SocketAddr> {
    let mut all = Vec::new();
    for other in own.nodes.iter().filter(|other| matches!(other.presence, Presence::Running(_))) {
        let needed = [
            (own.api_port, other.is_etcd_member),
            (ETCD_PEER_PORT, other.is_etcd_member && node.is_etcd_member),
            (KUBELET_PORT, node.is_etcd_member || other.address == node.address),
        ];
        all.extend(
            needed
                .into_iter()
                .filter(|(_, is_needed)| *is_needed)
                .map(|(port, _)| SocketAddr::from((other.address, port))),
        );
    }
    all
}

pub async fn vitals(case: &Case, patience: Duration) -> Vec<(String, std::result::Result<Vitals, String>)> {
    let Some(own) = &case.own else { return Vec::new() };
    let of_node = async |(node, running): (&NodeDiagnostics, &Running)| {
        let look = Command::script("examine-node", include_str!("node.sh")).args(ports(own, node));
        let status =
            Command::new("env").args(&running.etcdctl).args(["--command-timeout=3s", "-w=json", "endpoint", "status"]);
        let etcd = async {
            if node.is_etcd_member { running.host.output(&status, &mut tokio::io::empty()).await.ok() } else { None }
        };
        let both = async {
            let before = OffsetDateTime::now_utc().unix_timestamp();
            let (text, etcd) = futures::join!(running.host.run(&look), etcd);
            let vitals = parse(
                &text.map_err(|error| with_causes(&error))?,
                [before, OffsetDateTime::now_utc().unix_timestamp()],
            );
            let etcd = etcd.and_then(|output| serde_json::from_slice::<serde_json::Value>(&output.stdout).ok());
            Ok(Vitals { etcd: etcd.and_then(|all| all.get(0)?.get("Status").cloned()), ..vitals })
        };
        let vitals = tokio::time::timeout(patience, both).await.unwrap_or(Err("it did not answer in time".to_owned()));
        (node.node.name.to_string(), vitals)
    };
    futures::stream::iter(case.running().map(of_node).collect::<Vec<_>>()).buffered(AT_ONCE).collect().await
}

/// The node read its clock at some time between these two of ours.
fn parse(text: &str, [before, after]: [i64; 2]) -> Vitals {
    let mut vitals = Vitals::default();
    for (key, value) in text.lines().filter_map(|line| line.split_once(' ')) {
        let product = || value.split_whitespace().map(|word| word.parse::<u64>().ok()).product::<Option<u64>>();
        match key {
            "now" => {
                vitals.seconds_ahead = value.parse().map_or(0, |now: i64| now - now.clamp(before, after.max(before)))
            }
            "up" => vitals.seconds_up = value.parse().ok(),
            "disk" => vitals.free_disk = product(),
            "memory" => vitals.free_memory = product(),
            "inotify-limit" => vitals.inotify_limit = product(),
            "inotify-used" => vitals.inotify_used = product().unwrap_or_default(),
            "forwarding" => vitals.has_forwarding_off = value == "0",
            "open" | "shut" => vitals.ports.extend(value.parse().map(|address| (address, key == "open"))),
            "etcd" | "kube-apiserver" => vitals.last_words.entry(key.to_owned()).or_default().push(value.to_owned()),
            _ => {}
        }
    }
    vitals
}
