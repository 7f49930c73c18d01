//! The ways to an engine, a host and an API server. The simulation puts its own in their place.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use kw_host::docker::Engine;
use kw_host::ssh::{Keyring, SshHost, Target};
use kw_host::{Host, Provider};
use kw_spec::{HostName, Secret};

use crate::secrets::Secrets;
use crate::{Result, api};

#[async_trait(?Send)]
pub trait Connector: Send + Sync {
    /// The engine that a cluster was `made_on`, or else the user's, for nodes that mount these directories.
    async fn engine(&self, made_on: Option<&str>, mounted: &[&Path]) -> Result<ContainerEngine>;
    fn host(&self, target: Target, keyring: Arc<Keyring>) -> Arc<dyn Host>;
    fn api(&self, through: Arc<dyn Host>, address: SocketAddr, secrets: &Secrets) -> Result<kube::Client>;

    /// Whether this machine reaches `HOST:PORT` directly, as kubectl must.
    async fn can_connect(&self, server: &str) -> bool;
}

pub struct ContainerEngine {
    pub provider: Arc<dyn Provider>,
    /// The same, where it can also build and save images.
    pub builder: Option<Engine>,
}

/// Docker's API, SSH and HTTPS.
pub struct RealConnector;

#[async_trait(?Send)]
impl Connector for RealConnector {
    async fn engine(&self, made_on: Option<&str>, mounted: &[&Path]) -> Result<ContainerEngine> {
        let engine = Engine::for_cluster(made_on, mounted).await?;
        Ok(ContainerEngine { provider: Arc::new(engine.clone()), builder: Some(engine) })
    }

    fn host(&self, target: Target, keyring: Arc<Keyring>) -> Arc<dyn Host> {
        Arc::new(SshHost::new(target, keyring))
    }

    fn api(&self, through: Arc<dyn Host>, address: SocketAddr, secrets: &Secrets) -> Result<kube::Client> {
        api::client(through, address, secrets)
    }

    async fn can_connect(&self, server: &str) -> bool {
        let connect = tokio::net::TcpStream::connect(server);
        matches!(tokio::time::timeout(std::time::Duration::from_secs(2), connect).await, Ok(Ok(_)))
    }
}

pub fn ssh_target(host: &HostName, login: &kw_spec::Login, kept_password: Option<Secret>) -> Target {
    let password = match &login.password_env {
        Some(variable) => std::env::var(variable).ok().map(Secret::new),
        None if login.ask_password == Some(true) => None,
        None => kept_password,
    };
    Target {
        host: host.to_string(),
        user: login.user.as_ref().map(ToString::to_string),
        port: login.port.map(u16::from),
        key_file: login.key_file.clone(),
        jump: login.jump.clone(),
        password,
        sudo_password: None,
        ask_password: login.ask_password == Some(true),
    }
}
