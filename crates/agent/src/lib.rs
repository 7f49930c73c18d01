//! What runs inside a cluster. Internal to kubewright: no stable interface.
//!
//! One program with several roles. Each runs as its own process, under its own identity.

mod dns;
mod files;
mod network;
mod pods;
mod registry;
mod volumes;
mod watch;

use std::net::SocketAddr;
use std::time::Duration;

#[derive(Debug, clap::Parser)]
#[command(name = "kubewright-agent", version, about = "Runs inside clusters that kubewright made")]
pub enum Role {
    /// Keeps this node's routes to the other nodes' pods, and enforces NetworkPolicy.
    Network {
        #[arg(long, env = "NODE_NAME")]
        node: String,
    },
    /// Makes and removes the folders behind volume claims.
    Volumes(volumes::Settings),
    /// Guards the cluster's registry, and keeps its images on every control plane.
    Registry(registry::Settings),
    /// Passes pods' DNS queries to a resolver that only the node can reach.
    DnsRelay {
        #[arg(long)]
        listen: SocketAddr,
    },
    /// Stops and removes pods through the runtime itself, while the kubelet is not running.
    RemovePods(pods::Settings),
    /// Waits until a DNS server gives an address for a name.
    AwaitDns {
        server: SocketAddr,
        name: String,
        #[arg(long)]
        seconds: u64,
    },
}

impl Role {
    pub async fn run(self) -> anyhow::Result<()> {
        // As process 1 of a container, we would otherwise ignore the request to stop.
        let mut stop = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
        let work = async {
            match self {
                Self::Network { node } => network::run(&node).await,
                Self::Volumes(settings) => volumes::run(settings).await,
                Self::Registry(settings) => registry::run(settings).await,
                Self::RemovePods(settings) => pods::remove(settings).await,
                Self::DnsRelay { listen } => dns::relay(listen).await,
                Self::AwaitDns { server, name, seconds } => {
                    dns::await_answer(server, &name, Duration::from_secs(seconds)).await
                }
            }
        };
        tokio::select! {
            ended = work => ended,
            _ = stop.recv() => anyhow::bail!("told to stop"),
        }
    }
}
