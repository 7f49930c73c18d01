//! Finding the engine as the docker client does, and saying why it cannot be used.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Engine, own_words};
use crate::{Error, Result};

const DEFAULT_ENDPOINT: &str = "unix:///var/run/docker.sock";
/// Committing or exporting a large image answers only when it is done.
const REQUEST_SECONDS: u64 = 1800;
const FIRST_ANSWER: Duration = Duration::from_secs(20);

impl Engine {
    /// The engine that `DOCKER_HOST` or the current docker context names, or else the usual one.
    pub async fn from_env() -> Result<Self> {
        let endpoint = setting("DOCKER_HOST").or_else(context_endpoint).unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned());
        let refuse = |reason: String| {
            let hint = if reason.to_lowercase().contains("permission denied") {
                "let this user use the socket: `sudo usermod -aG docker $USER`, and log in again"
            } else {
                "start the engine (`sudo systemctl start docker`, or `colima start`), or point DOCKER_HOST at a running one"
            };
            Error::NoEngine { endpoint: endpoint.clone(), reason, hint: hint.to_owned() }
        };
        let api = match endpoint.split_once("://") {
            Some(("unix", path)) => {
                // Connecting by hand tells a missing socket from one in a folder that we may not enter.
                std::os::unix::net::UnixStream::connect(path).map_err(|error| refuse(error.to_string()))?;
                Docker::connect_with_unix(path, REQUEST_SECONDS, API_DEFAULT_VERSION)
            }
            Some(("tcp", _)) if setting("DOCKER_TLS_VERIFY").is_some() => {
                let folder = setting("DOCKER_CERT_PATH").map_or_else(config_folder, PathBuf::from);
                let [key, certificate, authority] = ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
                Docker::connect_with_ssl(
                    &endpoint,
                    &key,
                    &certificate,
                    &authority,
                    REQUEST_SECONDS,
                    API_DEFAULT_VERSION,
                )
            }
            Some(("tcp", _)) => Docker::connect_with_http(&endpoint, REQUEST_SECONDS, API_DEFAULT_VERSION),
            _ => {
                return Err(Error::NoEngine {
                    endpoint,
                    reason: "only unix:// and tcp:// addresses are supported".to_owned(),
                    hint: "for a remote engine, forward its socket with `ssh -NL SOCKET:/var/run/docker.sock HOST`, \
                           and set DOCKER_HOST=unix://SOCKET"
                        .to_owned(),
                });
            }
        }
        .map_err(|error| refuse(own_words(&error)))?;
        tokio::time::timeout(FIRST_ANSWER, api.ping())
            .await
            .map_err(|_| refuse(format!("it did not answer in {} s", FIRST_ANSWER.as_secs())))?
            .map_err(|error| refuse(own_words(&error)))?;
        Ok(Self { api, endpoint })
    }
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn config_folder() -> PathBuf {
    setting("DOCKER_CONFIG").map_or_else(|| env::home_dir().unwrap_or_default().join(".docker"), PathBuf::from)
}

fn context_endpoint() -> Option<String> {
    let field = |file: &Path, pointer: &str| {
        let document: Value = serde_json::from_slice(&std::fs::read(config_folder().join(file)).ok()?).ok()?;
        Some(document.pointer(pointer)?.as_str()?.to_owned())
    };
    let context = setting("DOCKER_CONTEXT").or_else(|| field(Path::new("config.json"), "/currentContext"))?;
    let folder = Path::new("contexts/meta").join(hex::encode(Sha256::digest(context)));
    field(&folder.join("meta.json"), "/Endpoints/docker/Host")
}
