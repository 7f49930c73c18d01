//! Getting things from the store, and filling it when they are not there.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::try_join_all;
use kw_host::Owner;
use kw_host::docker::{Bench, Engine, Workbench};
use kw_spec::Version;

use crate::assemble::{self, Assembly, elf};
use crate::catalog::Package;
use crate::debian::{self, Root};
use crate::store::blocking;
use crate::{Architecture, Catalog, Digest, Error, Payload, Result, Store};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    Downloading { done: u64, total: u64 },
    Working(String),
}

/// An engine to build on, and whose the containers are while they exist.
#[derive(Clone)]
pub struct Builder {
    pub engine: Engine,
    pub owner: Owner,
}

impl Builder {
    /// For work that is no one cluster's. An engine is needed only where there is no mmdebstrap.
    pub async fn if_any(keeper: &str) -> Option<Self> {
        let owner = Owner { cluster: String::new(), keeper: keeper.to_owned() };
        Some(Self { engine: Engine::from_env().await.ok()?, owner })
    }

    pub(crate) async fn workbench(&self, purpose: &str, image: &str, bench: Bench) -> Result<Workbench> {
        let name = format!("kubewright-build-{purpose}-{}", Digest::of_value(&self.owner).short());
        Ok(self.engine.workbench(&self.owner, &name, image, bench).await?)
    }
}

#[derive(Clone)]
pub struct Supply {
    pub store: Store,
    pub builder: Option<Builder>,
    pub progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl Supply {
    pub(crate) fn report(&self, progress: Progress) {
        (self.progress)(progress);
    }

    /// Everything that creating a cluster of this version can need, checked.
    pub async fn fill(&self, version: Version, architecture: Architecture) -> Result<Payload> {
        let payload = async { self.whole(self.payload(version, architecture).await?).await };
        let (payload, base) = futures::join!(payload, self.debian(debian::BASE, architecture));
        base.and(payload)
    }

    /// The payload's list of contents. Its files may since have left the store: see [`Self::whole`].
    pub async fn payload(&self, version: Version, architecture: Architecture) -> Result<Payload> {
        let inputs = Inputs::gather(version, architecture)?;
        match self.store.recall(inputs.recipe) {
            Some(payload) => Ok(payload),
            None => self.assemble(inputs).await,
        }
    }

    /// `payload` if the store has all of it undamaged, and otherwise one of the same version made anew.
    pub async fn whole(&self, payload: Payload) -> Result<Payload> {
        if self.holds(&payload).await? {
            return Ok(payload);
        }
        let made = self.assemble(Inputs::gather(payload.kubernetes, payload.architecture)?).await?;
        Ok(Payload { crio: payload.crio, ..made })
    }

    /// The path of a kubectl that runs on this machine.
    pub async fn kubectl(&self, version: Version) -> Result<PathBuf> {
        let package = Catalog::builtin().own_kubectl(version)?;
        let recipe = kubectl_recipe(package);
        if let Some(digest) = self.store.recall(recipe)
            && let Some(path) = self.store.find(digest).await?
        {
            return Ok(path);
        }
        let archive = self.download(&[package]).await?.remove(0);
        let (store, workspace) = (self.store.clone(), self.store.workspace(recipe).await?);
        blocking(move || {
            let scratch = workspace.scratch()?;
            package.unpack(&archive, scratch.path())?;
            let program = scratch.path().join("bin/kubectl");
            std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).map_err(Error::io("use", &program))?;
            let digest = store.keep(&program)?;
            store.remember(recipe, &digest).map(|()| store.blob(digest))
        })
        .await
    }

    async fn holds(&self, payload: &Payload) -> Result<bool> {
        let found = try_join_all(payload.digests().map(|digest| self.store.find(digest))).await?;
        Ok(found.iter().all(Option::is_some))
    }

    async fn assemble(&self, inputs: Inputs) -> Result<Payload> {
        let Inputs { recipe, version, architecture, packages, agent } = inputs;
        let workspace = self.store.workspace(recipe).await?;
        if let Some(payload) = self.store.recall(recipe)
            && self.holds(&payload).await?
        {
            return Ok(payload);
        }
        // Downloads come first: with no network they fail at once, and say so plainly.
        let archives = self.download(&packages).await?;
        let programs = self.debian(debian::PROGRAMS, architecture).await?;
        self.report(Progress::Working("assembling programs and images".to_owned()));
        let store = self.store.clone();
        blocking(move || {
            let scratch = workspace.scratch()?;
            let conda = scratch.path().join("conda");
            packages.iter().zip(&archives).try_for_each(|(package, archive)| package.unpack(archive, &conda))?;
            let coredns = packages.iter().find(|package| package.name == "coredns").expect("a payload has CoreDNS");
            let payload = Assembly {
                store: &store,
                scratch: scratch.path(),
                conda: &conda,
                debian: &Root::open(&store.blob(programs))?,
                agent: &agent,
                id: format!("v{version}-{}", Digest::of_value(&(recipe, programs)).short()),
                kubernetes: version,
                coredns: coredns.version,
                architecture,
            }
            .run()?;
            store.remember(recipe, &payload).map(|()| payload)
        })
        .await
    }

    /// Fetches those of `packages` that the store lacks, all at once.
    async fn download(&self, packages: &[&Package]) -> Result<Vec<PathBuf>> {
        let total = packages.iter().map(|package| package.size).sum();
        let counts: Vec<AtomicU64> = packages.iter().map(|_| AtomicU64::new(0)).collect();
        let fetch = async |index: usize| {
            let progress = |done| {
                counts[index].store(done, Ordering::Relaxed);
                self.report(Progress::Downloading {
                    done: counts.iter().map(|count| count.load(Ordering::Relaxed)).sum(),
                    total,
                });
            };
            let path = packages[index].download().fetch(&self.store, &progress).await;
            counts[index].store(packages[index].size, Ordering::Relaxed);
            path
        };
        try_join_all((0..packages.len()).map(fetch)).await
    }
}

pub(crate) fn kubectl_recipe(package: &Package) -> Digest {
    Digest::of_value(&("kubectl", package.sha256))
}

/// What a payload is made from, but for Debian's files, which cannot be known beforehand.
struct Inputs {
    recipe: Digest,
    version: Version,
    architecture: Architecture,
    packages: Vec<&'static Package>,
    agent: Vec<u8>,
}

impl Inputs {
    fn gather(version: Version, architecture: Architecture) -> Result<Self> {
        let packages = Catalog::builtin().payload_packages(version, architecture)?;
        let agent = read_agent(architecture)?;
        let recipe = payload_recipe(&packages, Digest::of(&agent));
        Ok(Self { recipe, version, architecture, packages, agent })
    }
}

impl Store {
    /// The payloads that this program would use today, of those versions that it has assembled.
    pub(crate) fn current_payloads(&self, architecture: Architecture) -> Vec<Payload> {
        let (catalog, Ok(agent)) = (Catalog::builtin(), read_agent(architecture).map(Digest::of)) else {
            return Vec::new();
        };
        let packages = catalog
            .kubernetes_versions()
            .into_iter()
            .filter_map(|version| catalog.payload_packages(version, architecture).ok());
        packages.filter_map(|packages| self.recall(payload_recipe(&packages, agent))).collect()
    }
}

fn payload_recipe(packages: &[&Package], agent: Digest) -> Digest {
    Digest::of_value(&(assemble::RECIPE, packages, debian::PROGRAMS, agent))
}

fn read_agent(architecture: Architecture) -> Result<Vec<u8>> {
    let beside_us = || {
        std::env::current_exe().and_then(std::fs::canonicalize).unwrap_or_default().with_file_name("kubewright-agent")
    };
    let path = std::env::var_os("KUBEWRIGHT_AGENT").map_or_else(beside_us, PathBuf::from);
    let read = || {
        let agent = std::fs::read(&path).map_err(|error| error.to_string())?;
        match elf::needs(&agent)?.architecture == Some(architecture) {
            true => Ok(agent),
            false => Err("it was built for another processor".to_owned()),
        }
    };
    read().map_err(|reason| Error::Agent { path, architecture, reason })
}
