//! NetworkPolicy, enforced with nftables where this node forwards its pods' packets.
//!
//! Traffic between a pod and its own node is not forwarded, and so is always allowed, as Kubernetes demands.

mod admission;
pub mod cni;
mod health;
mod rules;
mod selectors;

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::ListParams;
use kube::runtime::reflector::Store;
use kube::{Api, Client};
use tokio::io::AsyncWriteExt;

use self::admission::{Unreported, Waiting};
use self::rules::PolicyInputs;
use super::kernel::Kernel;
use crate::watch::Watches;

/// How often to check that the API still allows reading policies. A watch that is refused only falls silent.
const ACCESS_CHECK: Duration = Duration::from_secs(50);

pub async fn enforce(
    own_name: &str,
    own_ranges: impl Fn() -> Vec<IpNet>,
    kernel: &Kernel,
    watches: Watches,
    health: SocketAddr,
) -> Result<()> {
    let (health, mut arrivals) = (health::serve(health).await?, admission::listen()?);
    let policies = watches.all::<NetworkPolicy>().await?;
    // Every node would hold every pod, so a cluster without policies is spared that.
    let mut subjects: Option<(Store<Pod>, Store<Namespace>)> = None;
    let (mut waiting, mut unreported) = (Vec::<Waiting>::new(), Unreported::default());
    let (mut loaded, mut had_access) = (None, Instant::now());
    loop {
        let policies = policies.state();
        if subjects.is_none() && !policies.is_empty() {
            subjects = Some(futures::try_join!(watches.slimmed(slim), watches.all())?);
        }
        let (mut pods, namespaces) =
            subjects.as_ref().map(|(pods, spaces)| (pods.state(), spaces.state())).unwrap_or_default();
        waiting.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
        waiting.retain(|(_, reply)| !reply.is_closed());
        let covered = Vec::from_iter(waiting.extract_if(.., |(pod, _)| pod.is_covered_by(own_name, &policies, &pods)));
        covered.iter().for_each(|(pod, _)| unreported.add(pod.clone()));
        unreported.correct(&mut pods);

        let inputs = PolicyInputs::new(own_name, policies, pods, namespaces);
        let round = async {
            let ranges = own_ranges();
            ensure!(!ranges.is_empty(), "this node has no pod CIDR yet");
            let wanted = inputs.rules(&ranges, &kernel.pod_links(&ranges).await?);
            // Others flush the whole rule set, as nftables.service does when it restarts.
            if loaded.as_ref() != Some(&wanted) || inputs.has_rules() && nft(rules::LOOK_UP).await.is_err() {
                loaded = None;
                nft(&wanted).await?;
                loaded = Some(wanted);
            }
            if had_access.elapsed() > ACCESS_CHECK {
                check_access(&watches.client).await?;
                had_access = Instant::now();
            }
            anyhow::Ok(())
        };
        let verdict = round.await.map_err(|error| format!("{error:#}"));
        if let Err(reason) = &verdict {
            tracing::warn!("enforcing NetworkPolicy: {reason}");
        }
        for (_, reply) in covered {
            let _ = reply.send(verdict.clone());
        }
        // Where there are rules, the next round comes soon, to see that they are still there.
        let is_settled = verdict.is_ok() && !inputs.has_rules();
        health.send_modify(|latest| *latest = verdict);
        tokio::select! {
            () = watches.next_round(is_settled) => {}
            arrival = arrivals.recv() => waiting.extend(arrival),
        }
    }
}

/// An API that is away is no fault of this node's.
async fn check_access(client: &Client) -> Result<()> {
    let (policies, one) = (Api::<NetworkPolicy>::all(client.clone()), ListParams::default().limit(1));
    match tokio::time::timeout(Duration::from_secs(2), policies.list_metadata(&one)).await {
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 401 | 403) => bail!(status.message),
        _ => Ok(()),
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
    pod.status =
        pod.status.take().map(|PodStatus { phase, pod_ips, .. }| PodStatus { phase, pod_ips, ..Default::default() });
}

/// A script is one transaction, so no packet meets half of it.
async fn nft(script: &str) -> Result<()> {
    let mut nft = tokio::process::Command::new("nft");
    nft.args(["-f", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut nft = nft.spawn().context("running nft")?;
    nft.stdin.take().expect("it was piped").write_all(script.as_bytes()).await?;
    let ended = nft.wait_with_output().await?;
    // The first error, and the rule that it is about.
    let said = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "nft said: {}", said.lines().take(2).collect::<Vec<_>>().join(": "));
    Ok(())
}
