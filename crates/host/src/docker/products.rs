//! Where each container engine keeps its socket, and what to tell its users.

use std::path::{Path, PathBuf};

use bollard::models::SystemInfo;

use super::Engine;
use crate::Product;
use crate::product::colima;

pub(super) fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

fn colima_homes() -> Vec<PathBuf> {
    let config = setting("XDG_CONFIG_HOME").map_or_else(|| home().join(".config"), PathBuf::from);
    setting("COLIMA_HOME").map_or_else(|| vec![home().join(".colima"), config.join("colima")], |own| vec![own.into()])
}

/// In the order in which they are tried.
pub(super) fn usual_sockets() -> Vec<PathBuf> {
    let of_profile = |name: &str| Vec::from_iter(colima_homes().iter().map(|own| own.join(name).join("docker.sock")));
    if let Some(profile) = setting("COLIMA_PROFILE") {
        return of_profile(&profile);
    }
    let under = |variable, path| setting(variable).map(|dir| Path::new(&dir).join(path));
    let podman = [
        under("XDG_RUNTIME_DIR", "podman/podman.sock"),
        under("TMPDIR", "podman/podman-machine-default-api.sock"),
        Some(home().join(".local/share/containers/podman/machine/podman.sock")),
        Some("/run/podman/podman.sock".into()),
    ];
    if setting("KIND_EXPERIMENTAL_PROVIDER").is_some_and(|name| name == "podman") {
        return podman.into_iter().flatten().collect();
    }
    let mut sockets = vec![PathBuf::from("/var/run/docker.sock")];
    sockets.extend(under("XDG_RUNTIME_DIR", "docker.sock"));
    let desktops = [".docker/run", ".docker/desktop", ".rd", ".orbstack/run"];
    sockets.extend(desktops.map(|dir| home().join(dir).join("docker.sock")));
    sockets.extend(of_profile("default"));
    let profiles = colima_homes().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let mut others: Vec<PathBuf> = profiles.map(|profile| profile.path().join("docker.sock")).collect();
    others.sort();
    sockets.into_iter().chain(others).chain(podman.into_iter().flatten()).collect()
}

fn colima_profile(endpoint: &str) -> Option<String> {
    let dir = Path::new(endpoint.strip_prefix("unix://")?).parent()?;
    let profile = colima_homes().iter().find_map(|own| dir.strip_prefix(own).ok())?.to_str()?;
    Some(if profile.is_empty() { "default" } else { profile }.to_owned())
}

/// For an engine that does not answer at `endpoint`, which is `None` if nothing named one.
pub(super) fn how_to_start(endpoint: Option<&str>, dirs: &[&Path]) -> String {
    let programs = std::env::var_os("PATH").unwrap_or_default();
    let has_colima = std::env::split_paths(&programs).any(|dir| dir.join("colima").is_file());
    let installed = || has_colima.then(|| setting("COLIMA_PROFILE").unwrap_or_else(|| "default".to_owned()));
    match endpoint.map_or_else(installed, colima_profile) {
        Some(profile) => format!("Colima is not running: start it with `{}`", colima("start", &profile, dirs)),
        None => "start the engine (`sudo systemctl start docker`, `colima start` or `systemctl --user start podman.socket`), \
                 or point DOCKER_HOST at a running one"
            .to_owned(),
    }
}

impl Engine {
    pub(super) fn product(&self, info: &SystemInfo) -> Product {
        let signs = format!("{:?} {:?}", info.name, info.operating_system).to_lowercase();
        let named = info.name.as_deref().and_then(|name| name.strip_prefix("colima"));
        let named = named.map(|rest| rest.strip_prefix('-').unwrap_or("default").to_owned());
        match colima_profile(&self.endpoint).or(named) {
            Some(profile) => Product::Colima(profile),
            None if signs.contains("docker desktop") => Product::DockerDesktop,
            None if signs.contains("rancher") => Product::RancherDesktop,
            None if signs.contains("orbstack") => Product::OrbStack,
            None if self.is_podman && (self.endpoint.contains("machine") || !cfg!(target_os = "linux")) => {
                Product::PodmanMachine
            }
            None => Product::Other,
        }
    }

    /// Says which setting to change, so that the engine's virtual machine has these directories.
    pub async fn how_to_share(&self, dirs: &[&Path]) -> String {
        let listed = Vec::from_iter(dirs.iter().map(|dir| dir.display().to_string())).join(" and ");
        match self.description().await.map(|own| self.product(&own.0)).unwrap_or_default() {
            Product::Colima(profile) => {
                let (stop, start) = (colima("stop", &profile, &[]), colima("start", &profile, dirs));
                format!("run `{stop} && {start}`, with a --mount for each other directory that you share")
            }
            Product::DockerDesktop => {
                format!("in Docker Desktop, add {listed} under Settings > Resources > File sharing")
            }
            Product::RancherDesktop => {
                format!("add {listed} to `mounts` in Rancher Desktop's lima/_config/override.yaml, and restart it")
            }
            Product::PodmanMachine => {
                format!("make Podman's machine with `podman machine init --volume FOLDER:FOLDER`, for {listed}")
            }
            Product::OrbStack | Product::Other => format!(
                "share {listed} with the engine's machine, at the same path, or choose a directory that it shares"
            ),
        }
    }
}
