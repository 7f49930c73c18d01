//! Credentials and CAs for a registry: from the cluster file, and otherwise from Docker's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;

use docker_credential::{CredentialRetrievalError as Fault, DockerCredential};
use kw_spec::{RegistryName, RegistryPath, Secret};
use reqwest::Certificate;

use crate::{Error, Result};

pub const DOCKER_HUB: &str = "registry-1.docker.io";

/// Settings for registries, in addition to Docker's own.
#[derive(Debug, Clone, Default)]
pub struct Registries {
    /// The cluster's `imageRegistry`, which is asked in place of every other.
    pub image_registry: Option<RegistryPath>,
    pub access: BTreeMap<RegistryName, Access>,
}

#[derive(Debug, Clone, Default)]
pub struct Access {
    /// Allows plain HTTP, and any certificate.
    pub insecure: bool,
    /// A CA certificate, in PEM.
    pub ca: Option<String>,
    pub login: Option<(String, Secret)>,
}

pub(crate) enum Credential {
    Password(String, Secret),
    /// An OAuth refresh token.
    Refresh(Secret),
}

impl Access {
    pub(crate) fn ca_certificates(&self, host: &str) -> Result<Vec<Certificate>> {
        let own = std::env::var_os("DOCKER_CONFIG")
            .map(PathBuf::from)
            .or(std::env::home_dir().map(|home| home.join(".docker")));
        let dirs = own.into_iter().chain(["/etc/docker".into()]).map(|dir| dir.join("certs.d").join(host));
        let files = dirs.flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let mut texts: Vec<_> =
            self.ca.iter().map(|pem| (format!("the CA of {host}"), pem.clone().into_bytes())).collect();
        for path in files.filter(|path| path.extension().is_some_and(|end| end == "crt")) {
            texts.push((path.display().to_string(), std::fs::read(&path).map_err(Error::io("read", &path))?));
        }
        let parse = |(what, pem): &(String, Vec<u8>)| {
            Certificate::from_pem_bundle(pem).map_err(|error| Error::unusable(what, error))
        };
        Ok(texts.iter().map(parse).collect::<Result<Vec<_>>>()?.concat())
    }

    /// `Err` says why there is none. A helper may be slow, or ask the user, so this waits until a registry demands it.
    pub(crate) fn credential(&self, host: &str) -> std::result::Result<Credential, String> {
        if let Some((user, password)) = self.login.clone() {
            return Ok(Credential::Password(user, password));
        }
        let server = if host == DOCKER_HUB { "https://index.docker.io/v1/" } else { host };
        match docker_credential::get_credential(server) {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                Ok(Credential::Password(user, Secret::new(password)))
            }
            Ok(DockerCredential::IdentityToken(token)) => Ok(Credential::Refresh(Secret::new(token))),
            // What it printed may hold a secret.
            Err(Fault::HelperFailure { helper, .. }) => Err(format!("the credential helper {helper} gave none")),
            Err(Fault::HelperCommunicationError) => Err("Docker's credential helper could not be run".to_owned()),
            Err(_) => Err("Docker's settings have none".to_owned()),
        }
    }
}
