//! Finding the engine as the docker client does, and saying why it cannot be used.

use std::env;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::products::{self, setting};
use super::{Engine, message_of};
use crate::{Error, Result};

/// Committing or exporting a large image answers only when it is done.
const REQUEST_SECONDS: u64 = 1800;
const FIRST_ANSWER: Duration = Duration::from_secs(20);
/// The minor version of the API of Docker 25.
const UNIQUE_NETWORKS_SINCE: u32 = 44;

impl Engine {
    /// The engine that `DOCKER_HOST` or the current docker context names, or else the first at a usual socket.
    pub async fn from_env() -> Result<Self> {
        Self::for_cluster(None, &[]).await
    }

    /// As [`Self::from_env`], but by default the engine that the cluster was `made_on`. If a virtual machine is yet
    /// to be started, the error says how to give it these directories.
    pub async fn for_cluster(made_on: Option<&str>, dirs: &[&Path]) -> Result<Self> {
        let named = setting("DOCKER_HOST").map(|endpoint| (endpoint, None)).or_else(context_endpoint);
        let (named, context_keys) = named.unzip();
        let named = named.or(made_on.filter(|endpoint| endpoint.starts_with("unix://")).map(str::to_owned));
        let endpoint = named.clone().unwrap_or_else(usual_endpoint);
        let own_keys = || setting("DOCKER_CERT_PATH").map_or_else(config_dir, PathBuf::from);
        let keys = context_keys.flatten().or_else(|| setting("DOCKER_TLS_VERIFY").map(|_| own_keys()));
        let refuse = |reason: String| {
            let hint = if reason.to_lowercase().contains("permission denied") {
                "let this user use the socket: `sudo usermod -aG docker $USER`, and log in again".to_owned()
            } else {
                products::how_to_start(named.as_deref(), dirs)
            };
            Error::NoEngine { endpoint: endpoint.clone(), reason, hint }
        };
        let api = match (endpoint.split_once("://"), keys) {
            (Some(("unix", path)), _) => {
                // Connecting by hand tells a missing socket from one in a directory that this user may not enter.
                UnixStream::connect(path).map_err(|error| refuse(error.to_string()))?;
                Docker::connect_with_unix(path, REQUEST_SECONDS, API_DEFAULT_VERSION)
            }
            (Some(("tcp", _)), Some(dir)) => {
                let [key, cert, ca] = ["key.pem", "cert.pem", "ca.pem"].map(|name| dir.join(name));
                Docker::connect_with_ssl(&endpoint, &key, &cert, &ca, REQUEST_SECONDS, API_DEFAULT_VERSION)
            }
            (Some(("tcp", _)), None) => Docker::connect_with_http(&endpoint, REQUEST_SECONDS, API_DEFAULT_VERSION),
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
        .map_err(|error| refuse(message_of(&error)))?;
        let version = tokio::time::timeout(FIRST_ANSWER, api.version())
            .await
            .map_err(|_| refuse(format!("it did not answer in {} s", FIRST_ANSWER.as_secs())))?
            .map_err(|error| refuse(message_of(&error)))?;
        let is_podman = version.components.iter().flatten().any(|part| part.name.contains("Podman"));
        let minor = version.api_version.and_then(|version| version.strip_prefix("1.")?.parse::<u32>().ok());
        let allows_duplicate_networks = !is_podman && minor.is_some_and(|minor| minor < UNIQUE_NETWORKS_SINCE);
        Ok(Self { api, endpoint, is_podman, allows_duplicate_networks })
    }
}

/// The first usual socket that answers. Failing that, one that this user may not use, so that the error names it.
fn usual_endpoint() -> String {
    let sockets = products::usual_sockets();
    let with =
        |outcome| sockets.iter().find(|path| UnixStream::connect(path).err().map(|error| error.kind()) == outcome);
    format!(
        "unix://{}",
        with(None).or_else(|| with(Some(ErrorKind::PermissionDenied))).unwrap_or(&sockets[0]).display()
    )
}

fn config_dir() -> PathBuf {
    setting("DOCKER_CONFIG").map_or_else(|| env::home_dir().unwrap_or_default().join(".docker"), PathBuf::from)
}

/// With the directory of its TLS keys, if it has one.
fn context_endpoint() -> Option<(String, Option<PathBuf>)> {
    let field = |file: &Path, pointer: &str| {
        let document: Value = serde_json::from_slice(&std::fs::read(config_dir().join(file)).ok()?).ok()?;
        Some(document.pointer(pointer)?.as_str()?.to_owned())
    };
    let context = setting("DOCKER_CONTEXT").or_else(|| field(Path::new("config.json"), "/currentContext"))?;
    let id = hex::encode(Sha256::digest(context));
    let endpoint = field(&Path::new("contexts/meta").join(&id).join("meta.json"), "/Endpoints/docker/Host")?;
    Some((endpoint, Some(config_dir().join("contexts/tls").join(id).join("docker")).filter(|keys| keys.is_dir())))
}
