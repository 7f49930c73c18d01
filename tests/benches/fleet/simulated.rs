//! Hosts on the loopback that speak real SSH, TLS and HTTP/2, a round trip of 50 ms away, and give
//! the answers of a healthy cluster.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{CertificateParams, Issuer, KeyPair};
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session};
use russh::{Channel, ChannelId};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::Instant;

const ONE_WAY: Duration = Duration::from_millis(25);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Manner {
    Well,
    /// It accepts a connection, and never says a word.
    Silent,
    /// It lets us log in, and no command ever ends.
    Stuck,
}

pub struct Hosts(HashMap<(usize, Manner), SocketAddr>);

#[derive(Clone)]
struct Host {
    manner: Manner,
    answers: Arc<Answers>,
}

struct Answers {
    certificates: String,
    nodes: String,
    tls: tokio_rustls::TlsAcceptor,
}

impl Hosts {
    pub async fn start(state: &Value, secrets: &Value) -> Result<Self> {
        let nodes = state["spec"]["nodes"].as_array().context("the sample has no nodes")?;
        let answers = Arc::new(Answers::new(nodes, &secrets["clusterAuthority"])?);
        let keys = vec![Ed25519Keypair::from_seed(&[1; 32]).into()];
        let config = Arc::new(Config { keys, auth_rejection_time: Duration::ZERO, ..Config::default() });
        let mut addresses = HashMap::new();
        for (index, manner) in (0..nodes.len())
            .flat_map(|index| [Manner::Well, Manner::Silent, Manner::Stuck].map(|manner| (index, manner)))
        {
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::new(127, 0, 0, 1 + index as u8), 0).into())?;
            addresses.insert((index, manner), socket.local_addr()?);
            tokio::spawn(serve(socket.listen(4096)?, config.clone(), Host { manner, answers: answers.clone() }));
        }
        Ok(Self(addresses))
    }

    pub fn address(&self, node: usize, manner: Manner) -> SocketAddr {
        self.0[&(node, manner)]
    }
}

impl Answers {
    fn new(nodes: &[Value], ca: &Value) -> Result<Self> {
        let pem = |part: &str| ca[part].as_str().context("the sample has no authority");
        let (issuer, key) =
            (Issuer::from_ca_cert_pem(pem("certificate")?, KeyPair::from_pem(pem("key")?)?)?, KeyPair::generate()?);
        let certificate = CertificateParams::new(["kubernetes".to_owned()])?.signed_by(&key, &issuer)?;
        let mut tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        tls.alpn_protocols = vec![b"h2".to_vec()];

        let body: String = certificate.pem().lines().filter(|line| !line.starts_with('-')).collect();
        let ready = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
        let items: Vec<Value> =
            nodes.iter().map(|node| json!({ "metadata": { "name": node["name"] }, "status": ready })).collect();
        Ok(Self {
            // As many as a control plane has.
            certificates: format!("apiserver {body}\n").repeat(15),
            nodes: json!({ "metadata": {}, "items": items }).to_string(),
            tls: Arc::new(tls).into(),
        })
    }
}

async fn serve(listener: TcpListener, config: Arc<Config>, host: Host) {
    while let Ok((mut stream, _)) = listener.accept().await {
        let (config, host) = (config.clone(), host.clone());
        tokio::spawn(async move {
            if host.manner == Manner::Silent {
                return drop(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await);
            }
            let _ = stream.set_nodelay(true);
            // The loopback's own handshake took no time.
            tokio::time::sleep(2 * ONE_WAY).await;
            let (near, far) = tokio::io::duplex(64 << 10);
            let ((from_client, to_client), (from_host, to_host)) = (stream.into_split(), tokio::io::split(near));
            tokio::spawn(delay(from_client, to_host));
            tokio::spawn(delay(from_host, to_client));
            if let Ok(session) = russh::server::run_stream(config, far, host).await {
                let _ = session.await;
            }
        });
    }
}

async fn delay(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let (sender, mut under_way) = tokio::sync::mpsc::unbounded_channel();
    let send = async move {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer).await {
            let _ = sender.send((Instant::now() + ONE_WAY, buffer[..count].to_vec()));
        }
    };
    let arrive = async move {
        while let Some((due, bytes)) = under_way.recv().await {
            tokio::time::sleep_until(due).await;
            let _ = to.write_all(&bytes).await;
        }
        let _ = to.shutdown().await;
    };
    tokio::join!(send, arrive);
}

impl Handler for Host {
    type Error = russh::Error;

    async fn auth_password(&mut self, _: &str, _: &str) -> Result<Auth, Self::Error> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        _: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        Ok(())
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        line: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(channel)?;
        if self.manner == Manner::Stuck {
            return Ok(());
        }
        let line = String::from_utf8_lossy(line);
        let answer = match &line {
            line if line.contains("read-certificates") => self.answers.certificates.clone(),
            _ => {
                "active containerd\nactive kubelet\nactive kubewright-api-proxy\n".to_owned()
                    + &"file /etc/kubernetes/a/file\n".repeat(120)
            }
        };
        // The markers that the line has a shell print around the command.
        let nonce = line.split(' ').skip_while(|word| *word != "kubewright-frame").nth(1).unwrap_or_default();
        session.data(channel, format!("\x1e{nonce}o{answer}\x1e{nonce}o000").into_bytes())?;
        session.exit_status_request(channel, 0)?;
        session.close(channel)
    }

    /// Whatever the address, this is the host's API server.
    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        _: &str,
        _: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        let answers = self.answers.clone();
        tokio::spawn(async move {
            let Ok(stream) = answers.tls.accept(channel.into_stream()).await else { return };
            let api = hyper::service::service_fn(move |request: http::Request<_>| {
                let body = match request.uri().path() {
                    "/api/v1/nodes" => answers.nodes.clone(),
                    list if list.ends_with("/daemonsets") || list.ends_with("/deployments") => {
                        json!({ "metadata": {}, "items": [] }).to_string()
                    }
                    binding if binding.contains("/clusterrolebindings/") => {
                        json!({ "metadata": {}, "subjects": [{ "kind": "Group", "name": "kubeadm:cluster-admins" }] })
                            .to_string()
                    }
                    _ => json!({ "metadata": {}, "spec": { "replicas": 2 }, "status": { "readyReplicas": 2 } })
                        .to_string(),
                };
                std::future::ready(Ok::<_, std::convert::Infallible>(http::Response::new(body)))
            });
            let _ = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), api)
                .await;
        });
        Ok(())
    }
}
