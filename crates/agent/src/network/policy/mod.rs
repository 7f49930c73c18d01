//! NetworkPolicy, enforced with nftables where this node forwards its pods' packets.
//!
//! Traffic between a pod and its own node is not forwarded, and so is always allowed, as Kubernetes demands.

mod rules;
mod selectors;

use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::runtime::reflector::Store;
use tokio::io::AsyncWriteExt;

use self::rules::World;
use crate::watch::Watches;

/// The node loads this at boot, so that isolated pods do not start open while we are still on our way.
const BOOT_RULES: &str = "/policy/boot.nft";

pub async fn enforce(own_name: &str, own_ranges: impl Fn() -> Vec<IpNet>, watches: Watches) -> Result<()> {
    let policies = watches.all::<NetworkPolicy>().await?;
    // Every node would hold every pod, so a cluster without policies is spared that.
    let mut subjects: Option<(Store<Pod>, Store<Namespace>)> = None;
    let mut loaded = None;
    loop {
        if subjects.is_none() && !policies.is_empty() {
            subjects = Some(futures::try_join!(watches.slimmed(slim), watches.all())?);
        }
        let (pods, namespaces) = subjects.as_ref().map(|(pods, spaces)| (pods.state(), spaces.state())).unzip();
        let world = World::new(own_name, policies.state(), pods.unwrap_or_default(), namespaces.unwrap_or_default());
        let round = async {
            let ranges = own_ranges();
            ensure!(!ranges.is_empty(), "this node has no pod range yet");
            let wanted = (world.rules(&ranges), world.boot_rules(&ranges));
            // Others flush the whole rule set, as nftables.service does when it restarts.
            if loaded.as_ref() != Some(&wanted) || world.has_rules() && nft(rules::LOOK_UP).await.is_err() {
                nft(&wanted.0).await?;
                keep(Path::new(BOOT_RULES), wanted.1.as_deref()).context(BOOT_RULES)?;
                loaded = Some(wanted);
            }
            anyhow::Ok(())
        };
        let outcome = round.await.inspect_err(|error| tracing::warn!("enforcing NetworkPolicy: {error:#}"));
        // Where there are rules, the next round comes soon, to see that they are still there.
        watches.next_round(outcome.is_ok() && !world.has_rules()).await;
    }
}

/// Only what a policy can ask about.
fn slim(pod: &mut Pod) {
    use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus};
    pod.metadata.annotations = None;
    pod.spec = pod.spec.take().map(|spec| {
        // A sidecar is an init container.
        let all = spec.containers.into_iter().chain(spec.init_containers.into_iter().flatten());
        let containers = all.map(|container| Container { ports: container.ports, ..Default::default() }).collect();
        PodSpec { node_name: spec.node_name, host_network: spec.host_network, containers, ..Default::default() }
    });
    pod.status = pod.status.take().map(|status| PodStatus {
        phase: status.phase,
        pod_ips: status.pod_ips,
        ..Default::default()
    });
}

/// A script is one transaction, so no packet meets half of it.
async fn nft(script: &str) -> Result<()> {
    let mut nft = tokio::process::Command::new("nft");
    nft.args(["-f", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut nft = nft.spawn().context("running nft")?;
    nft.stdin.take().expect("it was piped").write_all(script.as_bytes()).await?;
    let ended = nft.wait_with_output().await?;
    ensure!(ended.status.success(), "nft said: {}", String::from_utf8_lossy(&ended.stderr));
    Ok(())
}

fn keep(path: &Path, content: Option<&str>) -> std::io::Result<()> {
    match (content, std::fs::read_to_string(path)) {
        (None, Err(error)) if error.kind() == ErrorKind::NotFound => Ok(()),
        (None, _) => std::fs::remove_file(path),
        (Some(content), Ok(kept)) if kept == content => Ok(()),
        (Some(content), _) => crate::files::replace(path, content.as_bytes(), None),
    }
}
