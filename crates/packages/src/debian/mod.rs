//! Debian 13 root file systems, as tar archives in the cache.
//!
//! Debian drops superseded files, so these cannot be pinned. apt checks them against the signed
//! index, and the cache keeps the result.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use kw_host::docker::Privileges;
use kw_host::{Command, Provider};

use crate::cache::blocking;
use crate::{Architecture, Builder, Digest, Error, Fetcher, Progress, Result};

const SUITE: &str = "trixie";
/// The releases that hosts may have.
pub const HOST_SUITES: [&str; 2] = ["bookworm", "trixie"];
const OFFICIAL_IMAGE: &str = "debian:trixie-slim";

#[derive(Debug, Clone, Copy, serde::Serialize)]
pub struct Recipe {
    name: &'static str,
    packages: &'static [&'static str],
}

/// A bare systemd host, and no more, so that a node's container needs the same steps as a server.
pub const BASE: Recipe =
    Recipe { name: "base", packages: &["ca-certificates", "dbus", "procps", "systemd", "systemd-sysv"] };

/// Never booted: programs and their libraries are picked out of it.
pub const PROGRAMS: Recipe = Recipe {
    name: "programs",
    packages: &[
        "busybox-static",
        "catatonit",
        "conntrack",
        "containerd",
        "crun",
        "docker-registry",
        "etcd-client",
        "etcd-server",
        "haproxy",
        "iproute2",
        "ipset",
        "iptables",
        "netbase",
        "nfs-common",
        "nfs-ganesha",
        "nfs-ganesha-vfs",
        "nftables",
        "rpcbind",
    ],
};

/// What CRI-O needs beside it. skopeo is there because CRI-O cannot import an image from a file.
pub const CRIO_TOOLS: Recipe = Recipe { name: "cri-o", packages: &["conmon", "skopeo"] };

impl Recipe {
    pub(crate) const ALL: [Self; 3] = [BASE, PROGRAMS, CRIO_TOOLS];

    pub(crate) fn key(self, architecture: Architecture) -> Digest {
        Digest::of_value(&(SUITE, self, architecture))
    }
}

impl Fetcher {
    /// The digest of the recipe's archive, checked.
    pub(crate) async fn debian(&self, recipe: Recipe, architecture: Architecture) -> Result<Digest> {
        let make = async |scratch: PathBuf| {
            let archive = scratch.join("root.tar");
            self.report(Progress::Working(format!("fetching Debian's packages ({})", recipe.name)));
            // Only the base is ever booted. Merely unpacking the rest is quicker, and works for any architecture.
            let mode = if recipe.name == BASE.name { Mode::Install } else { Mode::Unpack };
            match (bootstrap(SUITE, recipe.packages, architecture, mode, &archive).await, &self.builder) {
                (Ok(()), _) => {}
                (Err(reason), None) => return Err(Error::Debian { reason }),
                (Err(reason), Some(builder)) => {
                    self.report(Progress::Working(format!(
                        "fetching Debian's packages ({}) on the engine",
                        recipe.name
                    )));
                    build_on_engine(builder, recipe, architecture, &archive)
                        .await
                        .map_err(|error| Error::Debian { reason: format!("{reason}\nand on the engine: {error}") })?;
                }
            }
            let cache = self.cache.clone();
            blocking(move || cache.keep(&archive)).await
        };
        self.cache.get_or_make(recipe.key(architecture), make).await
    }

    /// firewalld and all that it depends on, as a repository for apt in a tar archive.
    pub(crate) async fn host_packages(&self, suite: &str, architecture: Architecture) -> Result<Digest> {
        let make = async |scratch: PathBuf| {
            let archive = scratch.join("repository.tar");
            self.report(Progress::Working(format!("fetching Debian's packages (firewalld for {suite})")));
            let packed = bootstrap(suite, &["firewalld", "netbase"], architecture, Mode::Pack, &archive).await;
            packed.map_err(|reason| Error::Debian { reason }).and_then(|()| self.cache.keep(&archive))
        };
        self.cache.get_or_make(host_key(suite, architecture), make).await
    }

    /// What a local cluster's node image is built on.
    pub async fn fill_node_base(&self, architecture: Architecture) -> Result<()> {
        self.debian(BASE, architecture).await.map(drop)
    }
}

pub fn host_key(suite: &str, architecture: Architecture) -> Digest {
    Digest::of_value(&("host-packages", 2, suite, architecture))
}

impl crate::Cache {
    /// The repository that a bundle has for hosts of this release, if one had any.
    pub async fn host_packages(&self, suite: &str, architecture: Architecture) -> Result<Option<tokio::fs::File>> {
        match self.indexed(host_key(suite, architecture)).await? {
            Some(digest) => self.open(digest).await.map(Some),
            None => Ok(None),
        }
    }
}

/// What mmdebstrap does with the packages.
#[derive(Clone, Copy)]
enum Mode {
    Install,
    Unpack,
    Pack,
}

async fn bootstrap(
    suite: &str,
    packages: &[&str],
    architecture: Architecture,
    mode: Mode,
    archive: &Path,
) -> std::result::Result<(), String> {
    let excluded = ["doc", "info", "locale", "man"].map(|dir| format!("--dpkgopt=path-exclude=/usr/share/{dir}/*"));
    let gather = |what: &str| format!("--extract-hook=sh -c \"$KUBEWRIGHT_HOOK\" gather {what} \"$1\"");
    let mut command = tokio::process::Command::new("mmdebstrap");
    match mode {
        Mode::Install => command.arg("--variant=apt").args(excluded),
        Mode::Unpack => command.args(["--variant=extract", &gather("status")]),
        // A hook is shell text and cannot safely hold a path, so this runs in the archive's directory.
        Mode::Pack => command
            .args(["--variant=extract", &gather("repository.tar"), "--extract-hook=copy-out /repository.tar ."])
            .current_dir(archive.parent().expect("it is in a workspace")),
    };
    let finished = command
        .env("KUBEWRIGHT_HOOK", include_str!("gather.sh"))
        .args(["--quiet", "--aptopt=Acquire::Retries \"3\""])
        .arg(if let Mode::Pack = mode { "--format=null" } else { "--format=tar" })
        .arg(format!("--architectures={architecture}"))
        .arg(format!("--include={}", packages.join(",")))
        .arg(suite)
        .arg(if let Mode::Pack = mode { Path::new("/dev/null") } else { archive })
        .args(std::env::var_os("KUBEWRIGHT_DEBIAN_MIRROR").filter(|url| !url.is_empty()))
        // With anything else on its input, mmdebstrap reads a list of sources from it.
        .stdin(Stdio::null())
        .output()
        .await;
    match finished {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            let output = kw_host::Output { status: 1, stdout: output.stdout, stderr: output.stderr };
            Err(format!("mmdebstrap said:\n{}", output.last_words()))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Err("mmdebstrap is not installed".to_owned()),
        Err(error) => Err(format!("mmdebstrap could not be run: {error}")),
    }
}

async fn build_on_engine(builder: &Builder, recipe: Recipe, architecture: Architecture, archive: &Path) -> Result<()> {
    if builder.architecture().await? != architecture {
        return Err(Error::unusable("the engine", format!("it is not {architecture}")));
    }
    if !builder.engine.has_image(OFFICIAL_IMAGE).await? {
        builder.engine.pull(OFFICIAL_IMAGE).await?;
    }
    let container = builder.scratch_container(recipe.name, OFFICIAL_IMAGE, Privileges::Ordinary).await?;
    let work = async {
        let proxies = ["http_proxy", "https_proxy", "no_proxy"].into_iter().filter_map(|name| {
            let value = std::env::var(name).or_else(|_| std::env::var(name.to_uppercase())).ok()?;
            Some(format!("{name}={value}\n"))
        });
        let install = Command::script("install-packages", include_str!("install.sh")).args(recipe.packages);
        container.host().feed(&install, &mut proxies.collect::<String>().as_bytes()).await?;
        let mut file = tokio::fs::File::create(archive).await.map_err(Error::io("create", archive))?;
        Ok(container.export(&mut file).await?)
    }
    .await;
    container.finish(work).await
}
