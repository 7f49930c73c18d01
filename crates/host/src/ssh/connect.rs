//! Making a connection, hop by hop.

use std::sync::Arc;
use std::time::Duration;

use kw_spec::Secret;
use russh::client::{self, Config, Handle};
use russh::keys::Algorithm;
use russh::{Preferred, cipher, kex};
use tokio::sync::Semaphore;

use super::config::Fault;
use super::host_key::{Failure, HostKey, KeyCheck};
use super::known_hosts::KnownKeys;
use super::proxy::Proxy;
use super::route::{self, Hop};
use super::{Keyring, Target, authenticate};
use crate::{Connection, Error, Result};

/// Many hosts share a jump host, and sshd starts to drop connections when ten have yet to log in.
static AT_JUMP_HOSTS: Semaphore = Semaphore::const_new(8);
/// A `ProxyCommand` may log in to a jump host too. It has done so by then, even if the host behind is dead.
const PROXY_TURN: Duration = Duration::from_secs(1);

pub struct Session {
    pub handle: Handle<KeyCheck>,
    pub user: String,
    pub password: Option<Secret>,
    /// Not recorded yet, since sudo may want a password that the user will not send.
    pub host_key: HostKey,
    /// The jump hosts' connections and the `ProxyCommand`, which carry this one.
    _jumps: Vec<Link>,
    _proxy: Option<Proxy>,
}

/// A connection to a host whose key has passed.
struct Link {
    handle: Handle<KeyCheck>,
    host_key: HostKey,
    proxy: Option<Proxy>,
}

pub async fn connect(target: &Target, keyring: &Arc<Keyring>) -> Result<Session> {
    let refuse = |Fault { reason, hint }| Error::Login { host: target.host.clone(), reason, hint };
    let mut hops = route::hops(target).await.map_err(refuse)?;
    let last = hops.pop().expect("the target is a hop");
    let password = match &target.password {
        None if target.ask_password => keyring.ask(&format!("SSH password of {}", last.settings.user)).await,
        given => given.clone(),
    };

    let mut jumps: Vec<Link> = Vec::new();
    for hop in &hops {
        let _turn = AT_JUMP_HOSTS.acquire().await;
        let connector = HopConnector { target: &target.host, hop, is_jump: true, keyring };
        let mut link = connector.handshake(jumps.last()).await?;
        link.host_key.record(keyring);
        // The host's password is never shown to a jump host.
        connector.log_in(&mut link, None).await?;
        jumps.push(link);
    }
    let connector = HopConnector { target: &target.host, hop: &last, is_jump: false, keyring };
    let mut link = connector.handshake(jumps.last()).await?;
    if password.is_some() {
        link.host_key.confirm(&target.host, keyring).await?;
        // sshd waits only so long for a login, and the user may have taken longer.
        if link.handle.is_closed() {
            link.host_key.record(keyring);
            link = connector.handshake(jumps.last()).await?;
        }
    }
    connector.log_in(&mut link, password.as_ref()).await?;
    let Link { handle, host_key, proxy } = link;
    Ok(Session { handle, user: last.settings.user, password, host_key, _jumps: jumps, _proxy: proxy })
}

/// One hop of the way to `target`.
struct HopConnector<'a> {
    target: &'a str,
    hop: &'a Hop,
    is_jump: bool,
    keyring: &'a Keyring,
}

impl HopConnector<'_> {
    async fn handshake(&self, through: Option<&Link>) -> Result<Link> {
        let check = KeyCheck::new(self.hop, self.keyring).map_err(|failure| self.explain(failure, None))?;
        let line = self.hop.settings.proxy_command.as_deref();
        let turn = if line.is_some() && !self.is_jump { AT_JUMP_HOSTS.acquire().await.ok() } else { None };
        let started = line.map(Proxy::start).transpose();
        let (proxy, piped) = started.map_err(|error| self.refused(format!("its ProxyCommand: {error}"), None))?.unzip();

        let (shown, limit) = (check.shown.clone(), self.keyring.connect_timeout);
        let mut greeting = std::pin::pin!(tokio::time::timeout(limit, async {
            let stream = match piped {
                Some(stream) => stream,
                None => self.dial(through).await?,
            };
            client::connect_stream(Arc::new(config(&check.expected)), stream, check).await
        }));
        let early = tokio::time::timeout(PROXY_TURN, &mut greeting).await;
        drop(turn);
        let greeted = match early {
            Ok(greeted) => greeted,
            Err(_) => greeting.await,
        };
        let silence = |_| {
            let reason = format!("no answer on port {} in {} s", self.hop.settings.port, limit.as_secs());
            self.unreachable(reason, proxy.as_ref())
        };
        let handle = greeted.map_err(silence)?.map_err(|failure| self.explain(failure, proxy.as_ref()))?;
        let host_key = shown.get().cloned().ok_or_else(|| self.refused("it showed no host key".to_owned(), None))?;
        Ok(Link { handle, host_key, proxy })
    }

    async fn dial(&self, through: Option<&Link>) -> std::result::Result<Box<dyn Connection>, russh::Error> {
        let (host, port) = (&self.hop.settings.host_name, self.hop.settings.port);
        if let Some(jump) = through {
            let channel = jump.handle.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0).await?;
            return Ok(Box::new(channel.into_stream()));
        }
        let stream = tokio::net::TcpStream::connect((host.as_str(), port)).await?;
        let _ = stream.set_nodelay(true);
        Ok(Box::new(stream))
    }

    async fn log_in(&self, link: &mut Link, password: Option<&Secret>) -> Result<()> {
        let (user, name) = (&self.hop.settings.user, &self.hop.name);
        let hint = format!("check the user, and the password or key, with `ssh {user}@{name}`");
        let outcome = authenticate::log_in(&mut link.handle, self.hop, password, self.keyring).await;
        outcome.map_err(|reason| self.refused(reason, Some(hint)))
    }

    fn explain(&self, failure: Failure, proxy: Option<&Proxy>) -> Error {
        let host = &self.hop.settings.host_name;
        let hint = match &failure {
            Failure::Ssh(russh::Error::IO(_) | russh::Error::ChannelOpenFailure(_)) => {
                return self.unreachable(failure.to_string(), proxy);
            }
            Failure::Ssh(_) if proxy.is_some() => return self.unreachable(failure.to_string(), proxy),
            Failure::Ssh(_) | Failure::KnownHosts(_) => None,
            Failure::Uncertified(_) => Some(format!(
                "someone may be posing as it. If that is its key, have the CA sign it, or add `--accept-host-key {host}`"
            )),
            Failure::KeyChanged(_) => Some(format!(
                "someone may be posing as it. If you changed the key yourself, add `--accept-host-key {host}`, after `ssh-keygen -R {}` if ssh knows it too",
                self.hop.principal()
            )),
        };
        self.refused(failure.to_string(), hint)
    }

    /// A jump host or a `ProxyCommand` that fails says nothing of whether the host behind it is dead, unless it is
    /// `ssh -W` reporting just that.
    fn unreachable(&self, reason: String, proxy: Option<&Proxy>) -> Error {
        let said = proxy.map(Proxy::said);
        let is_dead = !self.is_jump && said.as_ref().is_none_or(|said| said.contains("open failed: connect failed"));
        let reason = match said.as_deref() {
            None => reason,
            Some("") => format!("through its ProxyCommand, {reason}"),
            Some(said) => format!("its ProxyCommand said: {said}"),
        };
        if is_dead { Error::Unreachable { host: self.target.to_owned(), reason } } else { self.refused(reason, None) }
    }

    fn refused(&self, reason: String, hint: Option<String>) -> Error {
        Error::Login {
            host: self.target.to_owned(),
            reason: if self.is_jump {
                format!("at the jump host {}, {reason}", self.hop.settings.host_name)
            } else {
                reason
            },
            hint: hint.unwrap_or_else(|| format!("check that `ssh {}` works from here", self.hop.name)),
        }
    }
}

fn config(known: &KnownKeys) -> Config {
    let mut preferred = Preferred::default();
    // A host with several keys must show the one that is known.
    let family = |algorithm: &Algorithm| {
        if let Algorithm::Rsa { .. } = algorithm { Algorithm::Rsa { hash: None } } else { algorithm.clone() }
    };
    let is_unknown = |algorithm: &Algorithm| known.keys.iter().all(|key| family(&key.algorithm()) != family(algorithm));
    preferred.key.to_mut().sort_by_key(is_unknown);
    if !known.cas.is_empty() {
        preferred.host_key_certificates = preferred.key.clone();
    }
    // Last, for the servers in FIPS mode that offer nothing else.
    let nist = [
        kex::MLKEM768NISTP256_SHA256,
        kex::MLKEM1024NISTP384_SHA384,
        kex::ECDH_SHA2_NISTP256,
        kex::ECDH_SHA2_NISTP384,
        kex::ECDH_SHA2_NISTP521,
    ];
    preferred.kex.to_mut().extend(nist);
    // Processors do this cipher in hardware, and a node's packages are hundreds of megabytes.
    preferred.cipher.to_mut().sort_by_key(|name| *name != cipher::AES_256_GCM);
    Config { preferred, keepalive_interval: Some(Duration::from_secs(10)), keepalive_max: 3, ..Config::default() }
}
