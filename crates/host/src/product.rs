//! What runs a container engine, and the commands that change its settings.

use std::path::Path;

use crate::command::quote;

/// What runs the engine, as far as that decides where its settings are.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Product {
    /// With its profile.
    Colima(String),
    DockerDesktop,
    RancherDesktop,
    OrbStack,
    /// Podman in its own virtual machine.
    PodmanMachine,
    #[default]
    Other,
}

impl Product {
    pub fn how_to_raise_memory(&self, gib: u64) -> String {
        let mib = gib * 1024;
        match self {
            Self::Colima(profile) => {
                format!("run `{} && {} --memory {gib}`", colima("stop", profile, &[]), colima("start", profile, &[]))
            }
            Self::DockerDesktop => format!("give Docker Desktop {gib} GiB under Settings > Resources"),
            Self::RancherDesktop => format!("run `rdctl set --virtual-machine.memory-in-gb {gib}`"),
            Self::OrbStack => format!("run `orb config set memory_mib {mib}`"),
            Self::PodmanMachine => {
                format!("run `podman machine stop && podman machine set --memory {mib} && podman machine start`")
            }
            Self::Other => format!("give its machine {gib} GiB, or ask for fewer nodes"),
        }
    }

    /// Says how to run a command as root on the engine's machine.
    pub fn how_to_run(&self, command: &str) -> String {
        match self {
            Self::Colima(profile) => format!("run `{} -- sudo {command}`", colima("ssh", profile, &[])),
            Self::RancherDesktop => format!("run `rdctl shell sudo {command}`"),
            Self::PodmanMachine => format!("run `podman machine ssh sudo {command}`"),
            Self::DockerDesktop | Self::OrbStack => format!("run `docker run --rm --privileged busybox {command}`"),
            Self::Other => format!("run `sudo {command}` on the engine's machine"),
        }
    }
}

/// The command that starts Colima, or with `verb`, does something else to it.
pub(crate) fn colima(verb: &str, profile: &str, dirs: &[&Path]) -> String {
    let plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c));
    let word = |word: &str| if plain(word) { word.to_owned() } else { quote(word) };
    let profile = (profile != "default").then(|| format!(" --profile {}", word(profile)));
    // It mounts only directories, none within another, and any that are named take the place of the home directory.
    let home = std::env::home_dir().unwrap_or_default();
    let dirs = dirs.iter().map(|path| path.parent().filter(|_| path.is_file()).unwrap_or(path));
    let mut dirs: Vec<&Path> = dirs.flat_map(|dir| [dir, &home]).collect();
    dirs.sort();
    dirs.dedup_by(|inner, outer| inner.starts_with(outer));
    let mounts = dirs.iter().map(|dir| format!(" --mount {}", word(&format!("{}:w", dir.display()))));
    [format!("colima {verb}")].into_iter().chain(profile).chain(mounts).collect()
}
