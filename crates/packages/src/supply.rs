//! Getting things from the store, and filling it when they are not there.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::try_join_all;
use kw_host::Owner;
use kw_host::docker::{Engine, Privileges, ScratchContainer};
use kw_spec::Source;

use crate::archive::Archive;
use crate::assemble::{self, Assembly, elf};
use crate::catalog::Package;
use crate::content::Content;
use crate::store::blocking;
use crate::{
    Architecture, Cache, Catalog, Digest, Error, Image, ImageRole, Order, PackageSet, Registries, Result, Upstream,
    conda, debian,
};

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

    pub async fn architecture(&self) -> Result<Architecture> {
        Architecture::of_machine(&kw_host::Provider::survey(&self.engine, &self.owner).await?.architecture)
    }

    pub(crate) async fn scratch_container(
        &self,
        purpose: &str,
        image: &str,
        privileges: Privileges,
    ) -> Result<ScratchContainer> {
        Ok(self.engine.scratch_container(&self.owner, &self.container_name(purpose), image, privileges).await?)
    }

    pub(crate) fn container_name(&self, purpose: &str) -> String {
        format!("kubewright-build-{purpose}-{}", Digest::of_value(&self.owner).short())
    }
}

#[derive(Clone)]
pub struct Supply {
    pub store: Cache,
    pub builder: Option<Builder>,
    pub registries: Registries,
    pub progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl Supply {
    pub(crate) fn report(&self, progress: Progress) {
        (self.progress)(progress);
    }

    /// This program's own build, with all that it takes on this machine, checked.
    pub async fn fill(&self, order: Order) -> Result<PackageSet> {
        let inputs = Inputs::gather(order)?;
        let is_ours = |payload: &PackageSet| payload.image(ImageRole::Agent).tag == inputs.agent.0.short();
        match self.store.payload(order).filter(is_ours) {
            Some(payload) => self.whole(payload).await,
            None => self.assemble(inputs).await,
        }
    }

    /// The payload's list of contents. Its files may since have left the store: see [`Self::whole`].
    pub async fn payload(&self, order: Order) -> Result<PackageSet> {
        match self.store.payload(order) {
            Some(payload) => Ok(payload),
            None => self.assemble(Inputs::gather(order)?).await,
        }
    }

    /// `payload` if the store has all of it undamaged, and otherwise another of the same version.
    pub async fn whole(&self, payload: PackageSet) -> Result<PackageSet> {
        if self.holds(&payload).await? {
            return Ok(payload);
        }
        let other = match self.store.recall(payload.order().imported_key()) {
            Some(imported) if self.holds(&imported).await? => imported,
            _ => self.assemble(Inputs::gather(payload.order())?).await?,
        };
        Ok(PackageSet { crio: payload.crio, ..other })
    }

    /// An agent's image for a cluster whose own agent lacks something: `known`, or that of any cached package set that
    /// `is_able`. So a site that has one, of whichever Kubernetes version, downloads nothing.
    pub async fn agent_image(
        &self,
        known: Option<Image>,
        order: Order,
        is_able: fn(&PackageSet) -> bool,
    ) -> Result<Image> {
        let cached = self.store.list("made").into_iter().filter_map(|recipe| self.store.recall::<PackageSet>(recipe));
        let able = cached.filter(|set| is_able(set) && set.architecture == order.architecture);
        let mut agents: Vec<Image> = able.map(|set| set.image(ImageRole::Agent).clone()).collect();
        let current = read_agent(order.architecture).ok().map(|(digest, _)| digest.short());
        agents.sort_by_key(|agent| Some(&agent.tag) != current.as_ref());
        for image in known.into_iter().chain(agents) {
            if self.store.find(image.archive).await?.is_some() {
                return Ok(image);
            }
        }
        Ok(self.fill(order).await?.image(ImageRole::Agent).clone())
    }

    async fn holds(&self, payload: &PackageSet) -> Result<bool> {
        let found = try_join_all(payload.digests().map(|digest| self.store.find(digest))).await?;
        Ok(found.iter().all(Option::is_some))
    }

    async fn assemble(&self, inputs: Inputs) -> Result<PackageSet> {
        let Inputs { recipe, order, packages, agent } = inputs;
        let workspace = self.store.workspace(recipe).await?;
        if let Some(payload) = self.store.recall(recipe)
            && self.holds(&payload).await?
        {
            return Ok(payload);
        }
        // Downloads come first: with no network they fail at once, and say so plainly.
        let official = match order.source {
            Source::Catalog => None,
            Source::Upstream => Some(self.official_ingredients(order).await.map_err(|error| order.explain(error))?),
        };
        let archives = self.download(&packages).await?;
        let programs = self.debian(debian::PROGRAMS, order.architecture).await?;
        self.report(Progress::Working("assembling programs and images".to_owned()));
        let store = self.store.clone();
        blocking(move || {
            let scratch = workspace.scratch()?;
            let ingredients = official.map_or_else(|| conda::ingredients(&packages, &archives, scratch.path()), Ok)?;
            let ready: Vec<Digest> = ingredients.images.iter().map(|image| image.archive).collect();
            let payload = Assembly {
                store: &store,
                scratch: scratch.path(),
                ingredients,
                debian: &Archive::open(&store.blob(programs))?,
                agent: &agent,
                id: format!("v{}-{}", order.version, Digest::of_value(&(recipe, programs, ready)).short()),
                order,
            }
            .run()?;
            store.remember(recipe, &payload).map(|()| payload)
        })
        .await
    }

    /// Fetches those of `packages` that the store lacks, all at once.
    pub(crate) async fn download(&self, packages: &[&Package]) -> Result<Vec<PathBuf>> {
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

/// What a payload is made from, but for what cannot be known beforehand: Debian's files, and upstream's.
struct Inputs {
    recipe: Digest,
    order: Order,
    packages: Vec<&'static Package>,
    agent: (Digest, Content),
}

impl Inputs {
    fn gather(order: Order) -> Result<Self> {
        Self::with_agent(order, read_agent(order.architecture)?)
    }

    fn with_agent(order: Order, agent: (Digest, Content)) -> Result<Self> {
        let (packages, choices) = match order.source {
            Source::Catalog => {
                (Catalog::builtin().payload_packages(order.version, order.architecture).unwrap_or_default(), None)
            }
            Source::Upstream => (Vec::new(), Some(Upstream::builtin().choices(order.version)?)),
        };
        let recipe = Digest::of_value(&(assemble::RECIPE, order, &packages, choices, debian::PROGRAMS, agent.0));
        Ok(Self { recipe, order, packages, agent })
    }
}

impl Cache {
    /// What this program has assembled, or else what a bundle brought.
    pub(crate) fn payload(&self, order: Order) -> Option<PackageSet> {
        self.payload_with(order, read_agent(order.architecture).ok())
    }

    pub(crate) fn payload_with(&self, order: Order, agent: Option<(Digest, Content)>) -> Option<PackageSet> {
        let own = agent.and_then(|agent| self.recall(Inputs::with_agent(order, agent).ok()?.recipe));
        own.or_else(|| self.recall(order.imported_key()))
    }
}

pub(crate) fn agent_path(architecture: Architecture) -> PathBuf {
    let beside_us = || {
        let ours = std::env::current_exe().and_then(std::fs::canonicalize).unwrap_or_default();
        let foreign = ours.with_file_name(format!("kubewright-agent-{architecture}"));
        if foreign.exists() { foreign } else { ours.with_file_name("kubewright-agent") }
    };
    std::env::var_os("KUBEWRIGHT_AGENT").map_or_else(beside_us, PathBuf::from)
}

pub(crate) fn open_agent(architecture: Architecture) -> Result<Content> {
    let path = agent_path(architecture);
    let open = || {
        let agent = std::fs::File::open(&path).and_then(Content::of_file).map_err(|error| error.to_string())?;
        match elf::needs(&agent)?.architecture == Some(architecture) {
            true => Ok(agent),
            false => Err("it was built for another processor".to_owned()),
        }
    };
    open().map_err(|reason| Error::Agent { path, architecture, reason })
}

pub(crate) fn read_agent(architecture: Architecture) -> Result<(Digest, Content)> {
    let agent = open_agent(architecture)?;
    Ok((Digest::of_reader(agent.clone()).map_err(Error::io("read", &agent_path(architecture)))?, agent))
}
