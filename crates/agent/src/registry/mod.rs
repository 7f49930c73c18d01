//! The proxy of the registry add-on. Distribution stores and serves images on each control plane. This adds what
//! it lacks: credentials, which only the cluster itself can pull without, and the same images on every control plane.

mod proxy;
mod replica;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use self::proxy::Proxy;
use self::replica::Replica;
use crate::server::{self, acceptor};

/// How soon a control plane that missed a push has it.
const CATCH_UP: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct Settings {
    /// This node's address.
    #[arg(long, env = "NODE_ADDRESS")]
    address: Ipv4Addr,
    #[arg(long)]
    port: u16,
    /// Every control plane's address.
    #[arg(long, value_delimiter = ',')]
    members: Vec<Ipv4Addr>,
    /// Distribution's directory.
    #[arg(long)]
    root: PathBuf,
    /// Distribution's socket.
    #[arg(long)]
    socket: PathBuf,
    /// A directory with ca.crt, tls.crt, tls.key, username and password. Without one, all is open and in plain text.
    #[arg(long)]
    keys: Option<PathBuf>,
    /// A file with the subnets that may pull without the login, one on each line.
    #[arg(long, env = "PULLERS")]
    pullers: Option<PathBuf>,
}

pub async fn run(settings: Settings) -> Result<()> {
    let tls = settings.keys.as_deref().map(acceptor).transpose().context("reading the registry's keys")?;
    let listener = server::listen((settings.address, settings.port).into()).await?;
    let proxy = Arc::new(Proxy::new(&settings, Replica::new(&settings)?)?);

    let follower = proxy.clone();
    tokio::spawn(async move {
        loop {
            if let Err(error) = follower.catch_up().await {
                tracing::warn!("{error:#}");
            }
            tokio::time::sleep(CATCH_UP).await;
        }
    });
    server::serve(listener, tls, proxy).await
}

/// Read each time, so that a new password counts without a restart.
fn login(keys: &std::path::Path) -> Result<(String, String)> {
    let read = |name: &str| std::fs::read_to_string(keys.join(name)).context(format!("reading the {name}"));
    Ok((read("username")?, read("password")?))
}
