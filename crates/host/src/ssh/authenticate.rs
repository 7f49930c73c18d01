//! Logging in: by password if there is one, then by key files, then by the agent's keys. A key's
//! certificates go before the key itself.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kw_spec::Secret;
use russh::client::{AuthResult, Handle, KeyboardInteractiveAuthResponse as Reply};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{
    Algorithm, Certificate, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, load_openssh_certificate,
    load_public_key, load_secret_key,
};
use russh::{AgentAuthError, Error, MethodKind, Signer};
use tokio::net::UnixStream;

use super::Keyring;
use super::host_key::KeyCheck;
use super::route::Hop;

/// Long enough to touch a security key.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The error says what was tried.
pub async fn log_in(
    handle: &mut Handle<KeyCheck>,
    hop: &Hop,
    password: Option<&Secret>,
    keyring: &Keyring,
) -> Result<(), String> {
    let mut attempt = Attempt { handle, user: &hop.settings.user, certificates: certificates(hop), tried: Vec::new() };
    let mut locked = Vec::new();
    let without_asking = async {
        if let Some(password) = password
            && attempt.password(password).await?
        {
            return Ok(true);
        }
        for path in hop.key_files.iter().filter(|path| path.exists() && !needs_an_agent(path)) {
            match load_secret_key(path, None) {
                Ok(key) => {
                    if attempt.key(key, path).await? {
                        return Ok(true);
                    }
                }
                Err(russh::keys::Error::KeyIsEncrypted) => locked.push(path),
                Err(error) => attempt.tried.push(format!("{} (unreadable: {error})", path.display())),
            }
        }
        attempt.agent(hop).await
    };
    let mut outcome = tokio::time::timeout(TIMEOUT, without_asking).await.unwrap_or(Err(Error::ConnectionTimeout));
    // The agent may hold these very keys, so their passphrases are asked for last.
    for path in locked {
        if matches!(outcome, Ok(false)) {
            let passphrase = match std::env::var("KUBEWRIGHT_SSH_PASSPHRASE") {
                Ok(given) => Some(Secret::new(given)),
                Err(_) => keyring.ask(&format!("passphrase of {}", path.display())).await,
            };
            match passphrase.and_then(|passphrase| load_secret_key(path, Some(passphrase.expose())).ok()) {
                Some(key) => outcome = attempt.key(key, path).await,
                None => attempt.tried.push(format!(
                    "{} (it needs its passphrase: type it, or set KUBEWRIGHT_SSH_PASSPHRASE)",
                    path.display()
                )),
            }
        }
    }
    match outcome {
        Ok(true) => Ok(()),
        Ok(false) if attempt.tried.is_empty() => Err(format!("there is no password or key for {}", hop.settings.user)),
        Ok(false) => Err(format!("{} was refused, with {}", hop.settings.user, attempt.tried.join(", "))),
        Err(error) => Err(format!("{error}, after trying {}", attempt.tried.join(", "))),
    }
}

/// The public half of a key file, which needs no passphrase.
fn public_key(path: &Path) -> Option<PublicKey> {
    let inside = || Some(PrivateKey::from_openssh(std::fs::read(path).ok()?).ok()?.public_key().clone());
    inside().or_else(|| load_public_key(path.with_added_extension("pub")).or_else(|_| load_public_key(path)).ok())
}

/// A security key's file is only a handle to the device.
fn needs_an_agent(path: &Path) -> bool {
    public_key(path).is_some_and(|key| matches!(key.algorithm(), Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256))
}

/// Those that `CertificateFile` names, and each key's `KEY-cert.pub`.
fn certificates(hop: &Hop) -> Vec<Certificate> {
    let beside = hop.key_files.iter().map(|key| {
        let mut path = key.clone().into_os_string();
        path.push("-cert.pub");
        path.into()
    });
    let mut found = Vec::new();
    for certificate in hop.certificate_files.iter().cloned().chain(beside).flat_map(load_openssh_certificate) {
        if !found.contains(&certificate) {
            found.push(certificate);
        }
    }
    found
}

/// Signs for a certificate with the agent's bare key, since the agent does not know a certificate that is only a file.
struct BareKey<'a>(&'a mut AgentClient<UnixStream>, &'a AgentIdentity);

impl Signer for BareKey<'_> {
    type Error = AgentAuthError;

    async fn auth_sign(
        &mut self,
        _: &AgentIdentity,
        hash: Option<HashAlg>,
        data: Vec<u8>,
    ) -> Result<Vec<u8>, AgentAuthError> {
        self.0.auth_sign(self.1, hash, data).await
    }
}

struct Attempt<'a> {
    handle: &'a mut Handle<KeyCheck>,
    user: &'a str,
    certificates: Vec<Certificate>,
    tried: Vec<String>,
}

impl Attempt<'_> {
    /// Sent one way only, since each wrong try counts towards locking the account.
    async fn password(&mut self, password: &Secret) -> Result<bool, Error> {
        let AuthResult::Failure { remaining_methods, .. } = self.handle.authenticate_none(self.user).await? else {
            return Ok(true);
        };
        self.tried.push("the password".to_owned());
        if remaining_methods.contains(&MethodKind::Password) {
            return Ok(self.handle.authenticate_password(self.user, password.expose()).await?.success());
        }
        let mut reply = self.handle.authenticate_keyboard_interactive_start(self.user, None).await?;
        for _ in 0..3 {
            let Reply::InfoRequest { prompts, .. } = reply else { break };
            let answers =
                prompts.iter().map(|prompt| if prompt.echo { String::new() } else { password.expose().to_owned() });
            reply = self.handle.authenticate_keyboard_interactive_respond(answers.collect()).await?;
        }
        Ok(matches!(reply, Reply::Success))
    }

    async fn hash_for(&self, key: &PublicKey) -> Result<Option<HashAlg>, Error> {
        Ok(if key.algorithm().is_rsa() { self.handle.best_supported_rsa_hash().await?.flatten() } else { None })
    }

    /// Each is handed out once, since a server allows only six tries.
    fn certificates_of(&mut self, key: &PublicKey) -> Vec<Certificate> {
        let own = Vec::from_iter(self.certificates.extract_if(.., |own| own.public_key() == key.key_data()));
        self.tried.extend(own.iter().map(|certificate| format!("the certificate {:?}", certificate.key_id())));
        own
    }

    async fn key(&mut self, key: PrivateKey, path: &Path) -> Result<bool, Error> {
        let (hash, certificates) = (self.hash_for(key.public_key()).await?, self.certificates_of(key.public_key()));
        let key = PrivateKeyWithHashAlg::new(Arc::new(key), hash);
        for certificate in certificates {
            if self.handle.authenticate_openssh_cert(self.user, key.clone(), certificate).await?.success() {
                return Ok(true);
            }
        }
        self.tried.push(path.display().to_string());
        Ok(self.handle.authenticate_publickey(self.user, key).await?.success())
    }

    /// The keys of the hop's own files go first, as in OpenSSH, and with `IdentitiesOnly` no others follow.
    async fn agent(&mut self, hop: &Hop) -> Result<bool, Error> {
        let Some(socket) = &hop.settings.agent else { return Ok(false) };
        let Ok(mut agent) = AgentClient::connect_uds(socket).await else { return Ok(false) };
        self.tried.push("ssh-agent's keys".to_owned());
        let certified = self.certificates.iter().map(|certificate| certificate.public_key().clone().into());
        let named: Vec<PublicKey> = hop.key_files.iter().filter_map(|path| public_key(path)).chain(certified).collect();
        let is_named = |own: &AgentIdentity| named.iter().any(|key| key.key_data() == own.public_key().key_data());
        let mut identities = agent.request_identities().await.unwrap_or_default();
        identities.retain(|own| !hop.settings.identities_only || is_named(own));
        identities.sort_by_key(|own| !is_named(own));
        for identity in identities {
            let key = identity.public_key().into_owned();
            let hash = self.hash_for(&key).await?;
            for certificate in self.certificates_of(&key) {
                let signer = &mut BareKey(&mut agent, &identity);
                let outcome = self.handle.authenticate_certificate_with(self.user, certificate, hash, signer).await;
                if outcome.is_ok_and(|result| result.success()) {
                    return Ok(true);
                }
            }
            let outcome = match identity {
                AgentIdentity::Certificate { certificate, .. } => {
                    self.handle.authenticate_certificate_with(self.user, certificate, hash, &mut agent).await
                }
                _ => self.handle.authenticate_publickey_with(self.user, key, hash, &mut agent).await,
            };
            if outcome.is_ok_and(|result| result.success()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
