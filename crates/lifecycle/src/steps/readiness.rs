//! Waiting until a cluster is seen to work.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{select_ok, try_join_all};
use k8s_openapi::api::core::v1::{Node as NodeObject, Pod, ServiceAccount};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use kw_host::Command;
use kw_spec::{Node, Plugin};

use crate::api;
use crate::observe::node_settled;
use crate::render::addons;
use crate::wait::Sighting;
use crate::{ClusterState, Context, Error, Result};

/// Any member will do.
pub async fn api(context: &Context) -> Result<()> {
    let record = context.record();
    let members = record.spec.control_planes().filter(|node| record.is_etcd_member(node));
    let (node, _others) = select_ok(
        members.map(|node| control_plane(context, node).map(move |ready| ready.map(|()| node)).boxed_local()),
    )
    .await?;
    context.set_serving(node);
    Ok(())
}

pub async fn control_plane(context: &Context, node: &Node) -> Result<()> {
    let wait = context.env.wait(format!("the API server on {}", node.name), 180);
    let client = context.api_on(node)?;
    // Knocking from the node itself is far cheaper than opening a tunnel for each try.
    const KNOCK: &str = r#"until (: <>"/dev/tcp/$1/$2") 2>/dev/null || ((SECONDS > $3)); do sleep 0.05; done"#;
    let knock = Command::new("bash")
        .args(["-c", KNOCK, "knock"])
        .arg(context.record().placement(node).address)
        .arg(context.record().spec.api_server_port());
    let listening = async {
        let _ = context.host(node).run(&knock.arg(wait.seconds() / 2)).await;
    };
    let ready = wait.poll_after(listening, Duration::from_millis(50), || api::readiness(&client)).await;
    if ready.is_ok() {
        context.set_serving_if_none(node);
    }
    with_evidence(context, node, ready).await
}

/// Taking one control plane down while another is unwell could cost etcd its quorum.
pub async fn others(context: &Context, node: &Node) -> Result<()> {
    let record = context.record();
    let others = record.spec.control_planes().filter(|other| other.name != node.name && record.is_etcd_member(other));
    try_join_all(others.map(|other| control_plane(context, other))).await.map(drop)
}

pub async fn addons(context: &Context) -> Result<()> {
    let record = context.record();
    let mut workloads = addons::workloads(&record, record.payload()?);
    // Without a pod network no node is Ready, and only DaemonSets run.
    workloads.retain(|workload| record.spec.network.is_complete() || workload.title().starts_with("DaemonSet"));
    rolled_out(context, "the add-ons", &workloads).await
}

pub async fn rolled_out(context: &Context, what: &str, workloads: &[api::Object]) -> Result<()> {
    // A DaemonSet updates one node at a time.
    let (wait, client) = (context.env.wait(what, 180 + 30 * context.record().spec.nodes.len() as u64), context.api()?);
    let check = async || {
        let found = try_join_all(workloads.iter().map(|workload| workload.shortfall(&client, true))).await;
        found.map_err(|error| error.to_string())?.into_iter().flatten().next().map_or(Ok(()), Err)
    };
    wait.poll(Duration::from_millis(500), check).await
}

/// A Node goes on saying Ready while its kubelet restarts, so one that is moving must also name its new programs.
fn runs_its_payload(record: &ClusterState, node: &Node, live: Option<&NodeObject>) -> Sighting<()> {
    let (true, Ok(payload)) = (record.placement(node).moving, record.payload_of(node)) else { return Ok(()) };
    let info =
        live.and_then(|live| live.status.as_ref()?.node_info.as_ref()).ok_or("its kubelet has not reported yet")?;
    let version = info.kubelet_version.split(['-', '+']).next().and_then(|version| version.parse().ok());
    if version == Some(payload.kubernetes)
        && info.container_runtime_version.starts_with("cri-o") == payload.crio.is_some()
    {
        return Ok(());
    }
    Err(format!("it still reports kubelet {} on {}", info.kubelet_version, info.container_runtime_version))
}

pub async fn node(context: &Context, node: &Node) -> Result<()> {
    let wait = context.env.wait(format!("{} to be Ready", node.name), 180);
    let ready = wait
        .object(Api::<NodeObject>::all(context.api()?), node.name.as_str(), |live| {
            node_settled(&context.record(), live).and_then(|()| runs_its_payload(&context.record(), node, live))
        })
        .await;
    let works =
        if ready.is_ok() && context.record().placement(node).moving { daemons(context, node).await } else { ready };
    with_evidence(context, node, works).await
}

/// kube-proxy's rules and the agent's routes outlast them, so a working network does not show that they run.
async fn daemons(context: &Context, node: &Node) -> Result<()> {
    let (record, pods) = (context.record(), Api::<Pod>::namespaced(context.api()?, "kube-system"));
    let is_crio = record.payload_of(node)?.crio.is_some();
    let ours = ListParams::default()
        .fields(&format!("spec.nodeName={}", node.name))
        .labels("k8s-app in (kube-proxy,kubewright-network,kubewright-local-volumes)");
    let runs = |pod: &Pod| {
        let first = pod.status.as_ref().and_then(|status| status.container_statuses.as_ref()?.first());
        first.is_some_and(|first| {
            first.ready && first.container_id.as_ref().is_some_and(|id| id.starts_with("cri-o") == is_crio)
        })
    };
    let check = async || {
        let found = pods.list(&ours).await.map_err(|error| error.to_string())?;
        found.iter().find(|pod| !runs(pod)).map_or(Ok(()), |pod| Err(format!("{} is not running", pod.name_any())))
    };
    context.env.wait(format!("the system's pods on {}", node.name), 180).poll(Duration::from_millis(500), check).await
}

/// An answer shows that kube-proxy and CoreDNS work, and the routes show that the pod network does.
pub async fn network(context: &Context, node: &Node) -> Result<()> {
    let record = context.record();
    let wait = context.env.wait(format!("DNS and the pod network on {}", node.name), 180);
    // A worker that is down may be unknown to a backup, and then has no route.
    let peers =
        record.spec.nodes.iter().filter(|node| context.restoring.is_none() || context.has_reached(node)).count() - 1;
    // Only our own network's routes can be told from others.
    let peers = if record.spec.network.plugin == Plugin::Builtin { peers } else { 0 };
    let command = Command::script("await-network", include_str!("await-network.sh"))
        .arg(record.payload_of(node)?.folder())
        .arg(std::net::SocketAddr::new(record.spec.network.dns_address(), 53))
        .arg(peers)
        .arg(wait.seconds())
        .arg(record.spec.network.domain())
        .args(record.spec.network.ip_family.pick::<&str>("-4", "-6"));
    let output = context.host(node).output(&command, &mut tokio::io::empty()).await?;
    let answered = if output.status == 0 { Ok(()) } else { Err(wait.expired(output.last_words())) };
    with_evidence(context, node, answered).await?;
    if record.spec.network.plugin == Plugin::Builtin { enforcement(context, node).await } else { Ok(()) }
}

async fn enforcement(context: &Context, node: &Node) -> Result<()> {
    let check = async || {
        let client = context.api().map_err(|error| error.to_string())?;
        let faults = api::enforcement_faults(&client, Some(&node.name)).await.map_err(|error| error.to_string())?;
        faults.into_iter().next().map_or(Ok(()), Err)
    };
    context.env.wait(format!("NetworkPolicy on {}", node.name), 180).poll(Duration::from_millis(200), check).await
}

/// No pod can be made in a namespace until it has this account.
pub async fn account(context: &Context) -> Result<()> {
    let accounts = Api::<ServiceAccount>::namespaced(context.api()?, "default");
    let exists = |account: Option<&ServiceAccount>| {
        account.map(drop).ok_or_else(|| "the controller manager has not made it".to_owned())
    };
    context.env.wait("the default service account", 120).object(accounts, "default", exists).await
}

/// Adds to a time-out what the node's own logs say.
pub async fn with_evidence<T>(context: &Context, node: &Node, outcome: Result<T>) -> Result<T> {
    let Err(Error::Timeout { what, seconds, mut seen }) = outcome else { return outcome };
    let (host, command) = (context.host(node), Command::script("gather-evidence", include_str!("evidence.sh")));
    if let Ok(Ok(evidence)) = tokio::time::timeout(Duration::from_secs(10), host.run(&command)).await {
        seen = format!("{seen}\n{evidence}").trim_end().to_owned();
    }
    Err(Error::Timeout { what, seconds, seen })
}

/// Our own checks go through a node, so they pass even where kubectl will find no way in.
pub async fn from_here(context: &Context, warn: impl Fn(String)) {
    let server = context.record().server();
    if !crate::kubeconfig::answers(&context.record().servers()[0]).await {
        let ours = if context.record().local.is_some() { "; `kubewright kubectl` works without" } else { "" };
        warn(format!("this machine cannot reach {server}, so kubectl needs that port forwarded{ours}"));
    }
}
