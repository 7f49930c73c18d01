//! Logging in: by password if there is one, then by key files, then by the agent's keys.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kw_spec::Secret;
use russh::client::{AuthResult, Handle, KeyboardInteractiveAuthResponse as Reply};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{PrivateKey, PrivateKeyWithHashAlg, load_public_key, load_secret_key};
use russh::{Error, MethodKind};

use super::Keyring;
use super::connect::KeyCheck;
use super::route::Hop;

/// Long enough to touch a security key.
const PATIENCE: Duration = Duration::from_secs(60);

/// The error says what was tried.
pub async fn log_in(
    handle: &mut Handle<KeyCheck>,
    hop: &Hop,
    password: Option<&Secret>,
    keyring: &Keyring,
) -> Result<(), String> {
    let mut attempt = Attempt { handle, user: &hop.user, tried: Vec::new() };
    let mut locked = Vec::new();
    let without_asking = async {
        if let Some(password) = password
            && attempt.password(password).await?
        {
            return Ok(true);
        }
        for path in hop.key_files.iter().filter(|path| path.exists()) {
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
        attempt.agent(&hop.key_files).await
    };
    let mut outcome = tokio::time::timeout(PATIENCE, without_asking).await.unwrap_or(Err(Error::ConnectionTimeout));
    // The agent may hold these very keys, so their passphrases are asked for last.
    for path in locked {
        if matches!(outcome, Ok(false)) {
            let given = std::env::var("KUBEWRIGHT_SSH_PASSPHRASE").ok().map(Secret::new);
            let passphrase = given.or_else(|| keyring.ask(&format!("passphrase of {}", path.display())));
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
        Ok(false) if attempt.tried.is_empty() => Err(format!("there is no password or key for {}", hop.user)),
        Ok(false) => Err(format!("{} was refused, with {}", hop.user, attempt.tried.join(", "))),
        Err(error) => Err(format!("{error}, after trying {}", attempt.tried.join(", "))),
    }
}

struct Attempt<'a> {
    handle: &'a mut Handle<KeyCheck>,
    user: &'a str,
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

    async fn key(&mut self, key: PrivateKey, path: &Path) -> Result<bool, Error> {
        self.tried.push(path.display().to_string());
        let hash = if key.algorithm().is_rsa() { self.handle.best_supported_rsa_hash().await?.flatten() } else { None };
        Ok(self
            .handle
            .authenticate_publickey(self.user, PrivateKeyWithHashAlg::new(Arc::new(key), hash))
            .await?
            .success())
    }

    /// The keys of `files` go first, as in OpenSSH, since a server allows only six tries.
    async fn agent(&mut self, files: &[PathBuf]) -> Result<bool, Error> {
        let Ok(mut agent) = AgentClient::connect_env().await else { return Ok(false) };
        self.tried.push("ssh-agent's keys".to_owned());
        let public =
            |path: &PathBuf| load_public_key(path.with_added_extension("pub")).or_else(|_| load_public_key(path));
        let named: Vec<_> = files.iter().flat_map(public).collect();
        let mut identities = agent.request_identities().await.unwrap_or_default();
        identities.sort_by_key(|own| named.iter().all(|key| key.key_data() != own.public_key().key_data()));
        for identity in identities {
            let key = identity.public_key().into_owned();
            let hash =
                if key.algorithm().is_rsa() { self.handle.best_supported_rsa_hash().await?.flatten() } else { None };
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
