//! Ending pods through the Container Runtime Interface, so that their addresses and ports are given back.
//!
//! The messages have only the fields that we use, under the numbers of `runtime.v1`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;

#[derive(Debug, clap::Args)]
pub struct Settings {
    /// The runtime's socket.
    pub socket: PathBuf,
    /// Only the control plane's own pods.
    #[arg(long)]
    pub control_plane: bool,
    /// How long a container has to end by itself.
    #[arg(long)]
    pub grace: i64,
}

#[derive(Message)]
struct Pods {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Pod>,
}

#[derive(Message)]
struct Pod {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(btree_map = "string, string", tag = "5")]
    labels: BTreeMap<String, String>,
}

#[derive(Message)]
struct Containers {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    pod: String,
}

#[derive(Message)]
struct Stop {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int64, tag = "2")]
    seconds: i64,
}

pub async fn remove(Settings { socket, control_plane, grace }: Settings) -> Result<()> {
    let stream = tokio::net::UnixStream::connect(&socket).await.with_context(|| socket.display().to_string())?;
    let (runtime, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(connection);

    let pods: Pods = call(&runtime, "ListPodSandbox", &()).await?;
    let containers: Containers = call(&runtime, "ListContainers", &()).await?;
    let has = |pod: &Pod, key: &str, value: &str| pod.labels.get(key).is_some_and(|found| found == value);
    let is_meant = |pod: &&Pod| {
        !control_plane || has(pod, "tier", "control-plane") && has(pod, "io.kubernetes.pod.namespace", "kube-system")
    };
    let remove = async |pod: &Pod| {
        let own = containers.items.iter().filter(|container| container.pod == pod.id);
        try_join_all(own.map(async |container| {
            call::<()>(&runtime, "StopContainer", &Stop { id: container.id.clone(), seconds: grace }).await
        }))
        .await?;
        let named = Stop { id: pod.id.clone(), seconds: 0 };
        call::<()>(&runtime, "StopPodSandbox", &named).await?;
        call::<()>(&runtime, "RemovePodSandbox", &named).await
    };
    // An API server that has lost its etcd is slow to stop.
    let (etcd, others): (Vec<&Pod>, Vec<&Pod>) =
        pods.items.iter().filter(is_meant).partition(|pod| has(pod, "component", "etcd"));
    for group in [others, etcd] {
        try_join_all(group.into_iter().map(&remove)).await?;
    }
    Ok(())
}

/// One gRPC call. Each message follows a flag and its length, and the outcome follows the answer.
async fn call<T: Message + Default>(
    runtime: &SendRequest<Full<Bytes>>,
    method: &str,
    message: &impl Message,
) -> Result<T> {
    let message = message.encode_to_vec();
    let framed = [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat();
    let request = http::Request::post(format!("http://localhost/runtime.v1.RuntimeService/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(Full::from(framed))?;
    let (head, body) = runtime.clone().send_request(request).await?.into_parts();
    let body = body.collect().await?;
    let outcome = body.trailers().unwrap_or(&head.headers);
    let said = |name| outcome.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if said("grpc-status") != "0" {
        bail!("the runtime refused {method}: {}", said("grpc-message"));
    }
    Ok(T::decode(body.to_bytes().get(5..).unwrap_or_default())?)
}
