//! Verifying SSH host keys.

use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use russh::client;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};
use wildmatch::WildMatch;

use super::Keyring;
use super::known_hosts::{self, KnownKeys};
use super::route::Hop;
use crate::{Error, Result};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("its host key has changed to {0}")]
    KeyChanged(String),
    #[error("known_hosts names a CA for it, but {0}")]
    Uncertified(String),
    #[error("{0}")]
    KnownHosts(String),
    #[error(transparent)]
    Ssh(#[from] russh::Error),
}

/// The key that a host has shown.
#[derive(Debug, Clone)]
pub struct HostKey {
    /// What it is recorded under.
    name: String,
    /// The host's name for `--accept-host-key`.
    host: String,
    key: PublicKey,
    /// Nothing vouches for it: not the cluster's state, a `known_hosts` file, a CA or a flag.
    is_new: bool,
}

impl HostKey {
    /// To be called before a password goes to the host. With no one to ask, a new key is trusted.
    pub async fn confirm(&self, host: &str, keyring: &Keyring) -> Result<()> {
        if !self.is_new {
            return Ok(());
        }
        let shown = format!("{} {}", self.key.algorithm(), self.key.fingerprint(HashAlg::Sha256));
        let question = format!("{} is a new host, with the key {shown}\nsend it the password", self.name);
        if keyring.agrees(question).await != Some(false) {
            return Ok(());
        }
        Err(Error::Login {
            host: host.to_owned(),
            reason: format!("its key {shown} is new and was not accepted, so no password was sent"),
            hint: format!(
                "compare it with `ssh-keygen -lf /etc/ssh/ssh_host_*_key.pub` on the host's console, and add `--accept-host-key {}`",
                self.host
            ),
        })
    }

    pub fn record(&self, keyring: &Keyring) {
        if let Ok(text) = self.key.to_openssh() {
            keyring.keys().insert(self.name.clone(), text);
        }
    }
}

pub struct KeyCheck {
    hop: Hop,
    pub expected: KnownKeys,
    is_accepted: bool,
    /// Set once the key has passed.
    pub shown: Arc<OnceLock<HostKey>>,
}

impl KeyCheck {
    /// Until the cluster's state has a key for the host, the keys in `known_hosts` count. Its CAs and its
    /// revocations always do.
    pub fn new(hop: &Hop, keyring: &Keyring) -> std::result::Result<Self, Failure> {
        let recorded = {
            let keys = keyring.keys();
            let plain = format!("{}:{}", hop.settings.host_name, hop.settings.port);
            let in_other_case = || keys.iter().find(|(name, _)| name.eq_ignore_ascii_case(&plain)).map(|(_, key)| key);
            keys.get(&hop.key_name()).or_else(in_other_case).map(|text| PublicKey::from_openssh(text))
        };
        let recorded = recorded.transpose().map_err(russh::Error::from)?;
        let expected = known_hosts::listed(&hop.settings.known_hosts_files, &hop.known_hosts_name(), recorded);
        Ok(Self {
            hop: hop.clone(),
            expected: expected.map_err(Failure::KnownHosts)?,
            is_accepted: keyring.accepted_hosts.contains(&hop.settings.host_name),
            shown: Arc::default(),
        })
    }

    /// Returns whether anything vouches for the key.
    fn verify(&self, key: &KeyData, certificate: Option<&Certificate>) -> std::result::Result<bool, Failure> {
        let KnownKeys { keys, cas, revoked } = &self.expected;
        let has = |list: &[PublicKey], key: &KeyData| list.iter().any(|listed| listed.key_data() == key);
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        for (what, key) in [("its key", key)].into_iter().chain(certificate.map(|own| ("its CA", own.signature_key())))
        {
            if has(revoked, key) {
                let fingerprint = key.fingerprint(HashAlg::Sha256);
                return Err(Failure::KnownHosts(format!("known_hosts marks {what} {fingerprint} as revoked")));
            }
        }
        let fault = certificate.map_or(Some("has no certificate"), |certificate| self.fault_of(certificate));
        match fault {
            None => Ok(true),
            Some(_) if has(keys, key) => Ok(true),
            Some(_) if !keys.is_empty() => Err(Failure::KeyChanged(fingerprint.to_string())),
            Some(_) if cas.is_empty() || self.is_accepted => Ok(self.is_accepted),
            Some(fault) => Err(Failure::Uncertified(format!("its key {fingerprint} {fault}"))),
        }
    }

    fn fault_of(&self, certificate: &Certificate) -> Option<&'static str> {
        let cas = Vec::from_iter(self.expected.cas.iter().map(|key| key.fingerprint(HashAlg::Sha256)));
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let (name, principals) = (self.hop.principal(), certificate.valid_principals());
        if !(certificate.valid_after()..certificate.valid_before()).contains(&now) {
            Some("has a certificate that has expired or is not valid yet")
        } else if certificate.validate_at(now, &cas).is_err() {
            Some("has a certificate from another CA")
        } else if !certificate.cert_type().is_host() || !certificate.critical_options().is_empty() {
            Some("has a certificate that is not a plain host certificate")
        } else if !principals.is_empty() && !principals.iter().any(|own| WildMatch::new(own).matches(&name)) {
            Some("has a certificate for other names")
        } else {
            None
        }
    }
}

impl client::Handler for KeyCheck {
    type Error = Failure;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> std::result::Result<bool, Failure> {
        let (key, certificate) = match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), None),
            PublicKeyOrCertificate::Certificate(certificate) => (certificate.public_key(), Some(certificate)),
        };
        let is_new = !self.verify(key, certificate)?;
        let (name, host) = (self.hop.key_name(), self.hop.settings.host_name.clone());
        let _ = self.shown.set(HostKey { name, host, key: key.clone().into(), is_new });
        Ok(true)
    }
}
