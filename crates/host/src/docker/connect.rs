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
const UNIQUE_NETWORKS_SINCE: usize = 44;
/// That of Docker 20.10, the first to give a container a cgroup namespace.
const OLDEST_API: usize = 41;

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
        let version = tokio::time::timeout(FIRST_ANSWER, speaking(api.clone(), None).version())
            .await
            .map_err(|_| refuse(format!("it did not answer in {} s", FIRST_ANSWER.as_secs())))?
            .map_err(|error| refuse(message_of(&error)))?;
        let is_podman = version.components.iter().flatten().any(|part| part.name.contains("Podman"));
        let [minor, oldest] =
            [version.api_version, version.min_api_version].map(|own| own?.strip_prefix("1.")?.parse().ok());
        if minor.is_some_and(|minor| minor < OLDEST_API) {
            return Err(Error::NoEngine {
                endpoint,
                reason: format!("its version, {}, is too old", version.version.unwrap_or_default()),
                hint: "use Docker 20.10, Podman 4, or a later one".to_owned(),
            });
        }
        let api = speaking(api, minor.map(|newest| agreed(oldest.unwrap_or(0), newest)));
        let allows_duplicate_networks = !is_podman && minor.is_some_and(|minor| minor < UNIQUE_NETWORKS_SINCE);
        Ok(Self {
            api,
            endpoint,
            is_podman,
            allows_duplicate_networks,
            runners: Default::default(),
            description: Default::default(),
        })
    }
}

/// The minor version of the API that is nearest to the one that our types describe.
fn agreed(oldest: usize, newest: usize) -> usize {
    API_DEFAULT_VERSION.minor_version.max(oldest).min(newest)
}

/// Names the version in each request, or none, which means the engine's newest. The library is meant to, and does not.
fn speaking(api: Docker, minor: Option<usize>) -> Docker {
    api.with_request_modifier(move |mut request| {
        let mut parts = request.uri().clone().into_parts();
        parts.path_and_query = parts.path_and_query.and_then(|path| versioned(path.as_str(), minor).parse().ok());
        *request.uri_mut() = parts.try_into().expect("only a prefix of its path has changed");
        request
    })
}

fn versioned(path: &str, minor: Option<usize>) -> String {
    let plain =
        path.strip_prefix("/v1.").map_or(path, |rest| rest.trim_start_matches(|own: char| own.is_ascii_digit()));
    minor.map_or(plain.to_owned(), |minor| format!("/v1.{minor}{plain}"))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_names_a_version_that_the_engine_has() {
        let own = API_DEFAULT_VERSION.minor_version;
        assert_eq!([agreed(12, 41), agreed(44, own + 3), agreed(own + 1, own + 3)], [41, own, own + 1]);
        assert_eq!(
            ["/volumes?a=1", "/v1.53/volumes?a=1"].map(|path| versioned(path, Some(41))),
            ["/v1.41/volumes?a=1"; 2]
        );
        assert_eq!(versioned("/v1.53/version", None), "/version");
    }
}
