//! The front of the cluster's registry. Distribution stores and serves images on each control plane. This adds what
//! it lacks: credentials, which only the cluster itself can pull without, and the same images on every control plane.

mod front;
mod replica;

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use self::front::Front;
use self::replica::Replica;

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
    /// Distribution's folder.
    #[arg(long)]
    root: PathBuf,
    /// Distribution's socket.
    #[arg(long)]
    socket: PathBuf,
    /// A folder with ca.crt, tls.crt, tls.key, username and password. Without one, all is open and in plain text.
    #[arg(long)]
    keys: Option<PathBuf>,
    /// A file with the subnets that may pull without the login, one on each line.
    #[arg(long, env = "PULLERS")]
    pullers: Option<PathBuf>,
}

pub async fn run(settings: Settings) -> Result<()> {
    let tls = settings.keys.as_deref().map(acceptor).transpose().context("reading the registry's keys")?;
    let listen = SocketAddr::from((settings.address, settings.port));
    let listener = TcpListener::bind(listen).await.context(format!("listening on {listen}"))?;
    let front = Arc::new(Front::new(&settings, Replica::new(&settings)?)?);

    let follower = front.clone();
    tokio::spawn(async move {
        loop {
            if let Err(error) = follower.catch_up().await {
                tracing::warn!("{error:#}");
            }
            tokio::time::sleep(CATCH_UP).await;
        }
    });
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (front, tls) = (front.clone(), tls.clone());
        tokio::spawn(async move {
            match tls {
                None => serve(stream, peer.ip(), &front).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = tokio::time::timeout(Duration::from_secs(20), tls.accept(stream)).await {
                        serve(stream, peer.ip(), &front).await;
                    }
                }
            }
        });
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, peer: IpAddr, front: &Arc<Front>) {
    let service = hyper::service::service_fn(|request| {
        let front = front.clone();
        async move { Ok::<_, Infallible>(front.answer(request, peer).await) }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    // A client that goes away is its own affair.
    let _ = server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await;
}

fn acceptor(keys: &std::path::Path) -> Result<TlsAcceptor> {
    let certificate = CertificateDer::from_pem_file(keys.join("tls.crt"))?;
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], PrivateKeyDer::from_pem_file(keys.join("tls.key"))?)?;
    Ok(Arc::new(config).into())
}

/// Read each time, so that a new password counts without a restart.
fn login(keys: &std::path::Path) -> Result<(String, String)> {
    let read = |name: &str| std::fs::read_to_string(keys.join(name)).context(format!("reading the {name}"));
    Ok((read("username")?, read("password")?))
}
