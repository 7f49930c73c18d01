//! Ending pods through the Container Runtime Interface, so that their addresses and ports are given back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use futures::future::try_join_all;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tonic::body::Body;
use tonic_prost::ProstCodec;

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

// The messages of `runtime.v1`, with only the fields that are used here.
crate::protobuf::messages! {
    ListPodSandboxResponse {
        1 (message, repeated) items: Vec<PodSandbox>,
    }
    PodSandbox {
        1 (string) id: String,
        5 (btree_map = "string, string") labels: BTreeMap<String, String>,
    }
    ListContainersResponse {
        1 (message, repeated) containers: Vec<Container>,
    }
    Container {
        1 (string) id: String,
        2 (string) pod_sandbox_id: String,
    }
    StopContainerRequest {
        1 (string) container_id: String,
        2 (int64) timeout: i64,
    }
    /// `StopPodSandboxRequest` and `RemovePodSandboxRequest` are alike.
    PodSandboxRequest {
        1 (string) pod_sandbox_id: String,
    }
}

pub async fn remove(Settings { socket, control_plane, grace }: Settings) -> Result<()> {
    let stream = tokio::net::UnixStream::connect(&socket).await.with_context(|| socket.display().to_string())?;
    let (runtime, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(connection);

    let pods: ListPodSandboxResponse = call(&runtime, "ListPodSandbox", ()).await?;
    let ListContainersResponse { containers } = call(&runtime, "ListContainers", ()).await?;
    let has = |pod: &PodSandbox, key: &str, value: &str| pod.labels.get(key).is_some_and(|found| found == value);
    let is_meant = |pod: &&PodSandbox| {
        !control_plane || has(pod, "tier", "control-plane") && has(pod, "io.kubernetes.pod.namespace", "kube-system")
    };
    let remove = async |pod: &PodSandbox| {
        let own = containers.iter().filter(|container| container.pod_sandbox_id == pod.id);
        let stops = own.map(|container| StopContainerRequest { container_id: container.id.clone(), timeout: grace });
        try_join_all(stops.map(|stop| call::<()>(&runtime, "StopContainer", stop))).await?;
        let request = PodSandboxRequest { pod_sandbox_id: pod.id.clone() };
        call::<()>(&runtime, "StopPodSandbox", request.clone()).await?;
        call::<()>(&runtime, "RemovePodSandbox", request).await
    };
    // An API server that has lost its etcd is slow to stop.
    let (etcd, others): (Vec<_>, Vec<_>) =
        pods.items.iter().filter(is_meant).partition(|pod| has(pod, "component", "etcd"));
    for group in [others, etcd] {
        try_join_all(group.into_iter().map(&remove)).await?;
    }
    Ok(())
}

async fn call<T>(runtime: &SendRequest<Body>, method: &str, message: impl Message + 'static) -> Result<T>
where
    T: Message + Default + 'static,
{
    let connection = tower::service_fn(|request| runtime.clone().send_request(request));
    let mut client =
        tonic::client::Grpc::with_origin(connection, "http://localhost".parse()?).max_decoding_message_size(usize::MAX);
    let path = format!("/runtime.v1.RuntimeService/{method}").parse()?;
    let answer = client.unary(tonic::Request::new(message), path, ProstCodec::new()).await;
    Ok(answer.map_err(|status| anyhow!("the runtime refused {method}: {}", status.message()))?.into_inner())
}
