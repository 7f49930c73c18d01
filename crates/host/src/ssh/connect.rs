//! Making a connection, hop by hop, and checking each host's key.

use std::sync::Arc;
use std::time::Duration;

use kw_spec::Secret;
use russh::client::{self, Config, Handle};
use russh::keys::{Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{Preferred, cipher};
use tokio::sync::Semaphore;

use super::known_hosts::{self, Listed};
use super::route::{self, Hop};
use super::{Keyring, Target, authenticate};
use crate::{Connection, Error, Result};

/// Many hosts share a jump host, and sshd starts to drop connections when ten have yet to log in.
static AT_JUMP_HOSTS: Semaphore = Semaphore::const_new(8);

pub struct Session {
    pub handle: Handle<KeyCheck>,
    pub user: String,
    pub password: Option<Secret>,
    /// The jump hosts' connections, which carry this one.
    _jumps: Vec<Handle<KeyCheck>>,
}

pub struct KeyCheck {
    name: String,
    /// It has no keys on first use.
    expected: Listed,
    keyring: Arc<Keyring>,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("its host key has changed to {0}")]
    KeyChanged(String),
    #[error("{0}")]
    KnownHosts(String),
    #[error(transparent)]
    Ssh(#[from] russh::Error),
}

impl client::Handler for KeyCheck {
    type Error = Failure;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> std::result::Result<bool, Failure> {
        let key = match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => key.key_data(),
            PublicKeyOrCertificate::Certificate(certificate) => certificate.public_key(),
        };
        let (is_it, fingerprint) = (|known: &PublicKey| known.key_data() == key, key.fingerprint(HashAlg::Sha256));
        if self.expected.revoked.iter().any(is_it) {
            return Err(Failure::KnownHosts(format!("known_hosts marks its key {fingerprint} as revoked")));
        }
        if !self.expected.keys.is_empty() && !self.expected.keys.iter().any(is_it) {
            return Err(Failure::KeyChanged(fingerprint.to_string()));
        }
        let text = PublicKey::from(key.clone()).to_openssh().map_err(russh::Error::from)?;
        self.keyring.host_keys.lock().expect("never held across a panic").insert(self.name.clone(), text);
        Ok(true)
    }
}

pub async fn connect(target: &Target, keyring: &Arc<Keyring>) -> Result<Session> {
    let refused = |reason: String, hint: String| Error::Login { host: target.host.clone(), reason, hint };
    let hops = route::hops(target).map_err(|reason| refused(reason, "correct that line".to_owned()))?;
    let last = hops.last().expect("the target is a hop");
    let password = match &target.password {
        None if target.ask_password => keyring.ask(&format!("SSH password of {}", last.user)),
        given => given.clone(),
    };

    let mut handles: Vec<Handle<KeyCheck>> = Vec::new();
    for (index, hop) in hops.iter().enumerate() {
        let is_target = index + 1 == hops.len();
        let _turn = if is_target { None } else { AT_JUMP_HOSTS.acquire().await.ok() };
        let at = if is_target { String::new() } else { format!("at the jump host {}, ", hop.host) };
        // A jump host that is down says nothing of whether the host behind it is dead.
        let unreachable = |reason: String| match is_target {
            true => Error::Unreachable { host: target.host.clone(), reason },
            false => refused(format!("{at}{reason}"), format!("check that `ssh {}` works from here", hop.host)),
        };
        let greeted = tokio::time::timeout(keyring.connect_timeout, greet(hop, handles.last(), keyring)).await;
        let mut handle = match greeted.map_err(|_| {
            unreachable(format!("no answer on port {} in {} s", hop.port, keyring.connect_timeout.as_secs()))
        })? {
            Ok(handle) => handle,
            Err(Failure::Ssh(russh::Error::IO(error))) => return Err(unreachable(error.to_string())),
            Err(Failure::Ssh(error @ russh::Error::ChannelOpenFailure(_))) => {
                return Err(unreachable(error.to_string()));
            }
            Err(error @ (Failure::Ssh(_) | Failure::KnownHosts(_))) => {
                return Err(refused(format!("{at}{error}"), format!("check that `ssh {}` works from here", hop.host)));
            }
            Err(changed) => {
                let hint = format!(
                    "someone may be posing as it. If you changed the key yourself, add `--accept-host-key {0}`, after `ssh-keygen -R {0}` if ssh knows it too",
                    hop.host
                );
                return Err(refused(format!("{at}{changed}"), hint));
            }
        };
        // The host's password is never shown to a jump host.
        let logged_in = authenticate::log_in(&mut handle, hop, password.as_ref().filter(|_| is_target), keyring).await;
        logged_in.map_err(|reason| {
            refused(
                format!("{at}{reason}"),
                format!("check the user, and the password or key, with `ssh {}@{}`", hop.user, hop.host),
            )
        })?;
        handles.push(handle);
    }
    let handle = handles.pop().expect("the target is a hop");
    Ok(Session { handle, user: last.user.clone(), password, _jumps: handles })
}

async fn greet(
    hop: &Hop,
    through: Option<&Handle<KeyCheck>>,
    keyring: &Arc<Keyring>,
) -> std::result::Result<Handle<KeyCheck>, Failure> {
    let stream: Box<dyn Connection> = match through {
        Some(jump) => {
            Box::new(jump.channel_open_direct_tcpip(&hop.host, hop.port.into(), "127.0.0.1", 0).await?.into_stream())
        }
        None => {
            let stream =
                tokio::net::TcpStream::connect((hop.host.as_str(), hop.port)).await.map_err(russh::Error::IO)?;
            let _ = stream.set_nodelay(true);
            Box::new(stream)
        }
    };
    // Before we have a key of our own for it, the user's `known_hosts` is the authority.
    let expected = match keyring.known().get(&hop.key_name()) {
        Some(text) => {
            Listed { keys: vec![PublicKey::from_openssh(text).map_err(russh::Error::from)?], revoked: Vec::new() }
        }
        None => known_hosts::listed(&hop.host, hop.port).map_err(Failure::KnownHosts)?,
    };
    let check = KeyCheck { name: hop.key_name(), expected, keyring: keyring.clone() };
    client::connect_stream(Arc::new(config(&check.expected.keys)), stream, check).await
}

fn config(known: &[PublicKey]) -> Config {
    let mut preferred = Preferred::default();
    // A host with several keys must show the one that we know.
    let family = |algorithm: &Algorithm| {
        if let Algorithm::Rsa { .. } = algorithm { Algorithm::Rsa { hash: None } } else { algorithm.clone() }
    };
    preferred
        .key
        .to_mut()
        .sort_by_key(|algorithm| known.iter().all(|key| family(&key.algorithm()) != family(algorithm)));
    // Processors do this one in hardware, and a payload is hundreds of megabytes.
    preferred.cipher.to_mut().sort_by_key(|name| *name != cipher::AES_256_GCM);
    Config { preferred, keepalive_interval: Some(Duration::from_secs(10)), keepalive_max: 3, ..Config::default() }
}
