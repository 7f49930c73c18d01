//! Finding a package set in the cache, or else assembling it.

use futures::future::try_join_all;
use kw_spec::{Source, Version};

use crate::archive::Archive;
use crate::assemble::{self, Assembly};
use crate::cache::blocking;
use crate::catalog::Package;
use crate::content::Content;
use crate::{
    Architecture, Cache, Catalog, Digest, Error, Fetcher, Image, ImageRole, PackageSet, PackageSetSpec, Progress,
    Result, Upstream, conda, debian,
};

impl PackageSetSpec {
    /// From upstream if that is `preferred`, or if the catalog lacks it.
    pub fn new(version: Version, architecture: Architecture, preferred: Source) -> Result<Self> {
        Upstream::table().check(version)?;
        let is_listed = Catalog::builtin().kubernetes_packages(version, architecture).is_some();
        Ok(Self { version, architecture, source: if is_listed { preferred } else { Source::Upstream } })
    }

    /// The same for another architecture, from the same source if that has it.
    pub fn on(self, architecture: Architecture) -> Result<Self> {
        Self::new(self.version, architecture, self.source)
    }

    /// Adds to a failed download's error the catalog versions that could be used instead.
    pub(crate) fn explain(self, error: Error) -> Error {
        if self.source == Source::Catalog || !matches!(error, Error::Download { .. } | Error::Unreachable { .. }) {
            return error;
        }
        let nearest: Vec<_> = Catalog::builtin().nearest(self.version).iter().map(Version::to_string).collect();
        let own = miette::Diagnostic::help(&error).map(|hint| format!("; or {hint}")).unwrap_or_default();
        Error::NoUpstream {
            what: format!("Kubernetes {} for {}", self.version, self.architecture),
            hint: format!("the nearest in the catalog, for amd64: {}{own}", nearest.join(" and ")),
            source: error.into(),
        }
    }
}

impl Fetcher {
    /// The package set with this kubewright's own agent, with all its files cached and verified.
    pub async fn fill(&self, order: PackageSetSpec) -> Result<PackageSet> {
        let inputs = self.inputs(order).await?;
        let has_current_agent = |set: &PackageSet| set.image(ImageRole::Agent).tag == inputs.agent.0.short();
        match self.cache.packages(order).filter(has_current_agent) {
            Some(set) => self.whole(set).await,
            None => self.assemble(inputs).await,
        }
    }

    /// The package set's list of contents. Its files may since have left the cache: see [`Self::whole`].
    pub async fn packages(&self, order: PackageSetSpec) -> Result<PackageSet> {
        match self.cache.packages(order) {
            Some(set) => Ok(set),
            None => self.assemble(self.inputs(order).await?).await,
        }
    }

    /// Returns `set` if the cache has all of it undamaged, and otherwise another of the same version.
    pub async fn whole(&self, set: PackageSet) -> Result<PackageSet> {
        if self.has_all_files(&set).await? {
            return Ok(set);
        }
        let other = match self.cache.read_index(set.order().imported_key()) {
            Some(imported) if self.has_all_files(&imported).await? => imported,
            _ => self.assemble(self.inputs(set.order()).await?).await?,
        };
        Ok(PackageSet { crio: set.crio, twin: set.twin, ..other })
    }

    /// An agent's image for a cluster whose own agent lacks something: `known`, or that of any cached package set that
    /// `is_able`. So a site that has one, of whichever Kubernetes version, downloads nothing.
    pub async fn agent_image(
        &self,
        known: Option<Image>,
        order: PackageSetSpec,
        is_able: fn(&PackageSet) -> bool,
    ) -> Result<Image> {
        let cached =
            self.cache.list("made").into_iter().filter_map(|recipe| self.cache.read_index::<PackageSet>(recipe));
        let able = cached.filter(|set| is_able(set) && set.architecture == order.architecture);
        let mut agents: Vec<Image> = able.map(|set| set.image(ImageRole::Agent).clone()).collect();
        let current = self.cache.read_agent(order.architecture).ok().map(|(digest, _)| digest.short());
        agents.sort_by_key(|agent| Some(&agent.tag) != current.as_ref());
        for image in known.into_iter().chain(agents) {
            if self.cache.find(image.archive).await?.is_some() {
                return Ok(image);
            }
        }
        Ok(self.fill(order).await?.image(ImageRole::Agent).clone())
    }

    async fn inputs(&self, order: PackageSetSpec) -> Result<Inputs> {
        Inputs::with_agent(order, self.agent(order.architecture).await?)
    }

    async fn has_all_files(&self, set: &PackageSet) -> Result<bool> {
        let found = try_join_all(set.digests().map(|digest| self.cache.find(digest))).await?;
        Ok(found.iter().all(Option::is_some))
    }

    async fn assemble(&self, inputs: Inputs) -> Result<PackageSet> {
        let Inputs { recipe, order, packages, agent } = inputs;
        let workspace = self.cache.workspace(recipe).await?;
        if let Some(set) = self.cache.read_index(recipe)
            && self.has_all_files(&set).await?
        {
            return Ok(set);
        }
        // Downloads come first: with no network they fail at once, and say so plainly.
        let official = match order.source {
            Source::Catalog => None,
            Source::Upstream => Some(self.upstream_files(order).await.map_err(|error| order.explain(error))?),
        };
        let archives = self.download(&packages).await?;
        let programs = self.debian(debian::PROGRAMS, order.architecture).await?;
        let older_nft = match order.source {
            Source::Catalog => Some(self.debian(debian::OLDER_NFT, order.architecture).await?),
            Source::Upstream => None,
        };
        self.report(Progress::Working("assembling programs and images".to_owned()));
        let cache = self.cache.clone();
        blocking(move || {
            let scratch = workspace.scratch()?;
            let source_files =
                official.map_or_else(|| conda::source_files(&packages, &archives, scratch.path()), Ok)?;
            let ready: Vec<Digest> = source_files.images.iter().map(|image| image.archive).collect();
            let set = Assembly {
                cache: &cache,
                scratch: scratch.path(),
                source_files,
                debian: &Archive::open(&cache.blob(programs))?,
                older_nft: older_nft.map(|root| Archive::open(&cache.blob(root))).transpose()?.as_ref(),
                agent: &agent,
                id: format!("v{}-{}", order.version, Digest::of_value(&(recipe, programs, older_nft, ready)).short()),
                order,
            }
            .run()?;
            cache.write_index(recipe, &set).map(|()| set)
        })
        .await
    }
}

/// The inputs of a package set that are known beforehand, which Debian's and upstream's files are not.
struct Inputs {
    recipe: Digest,
    order: PackageSetSpec,
    packages: Vec<&'static Package>,
    agent: (Digest, Content),
}

impl Inputs {
    fn with_agent(order: PackageSetSpec, agent: (Digest, Content)) -> Result<Self> {
        let (packages, choices) = match order.source {
            Source::Catalog => {
                (Catalog::builtin().kubernetes_packages(order.version, order.architecture).unwrap_or_default(), None)
            }
            Source::Upstream => (Vec::new(), Some(Upstream::table().choices(order.version)?)),
        };
        let recipe = Digest::of_value(&(assemble::RECIPE, order, &packages, choices, debian::PROGRAMS, agent.0));
        Ok(Self { recipe, order, packages, agent })
    }
}

impl Cache {
    /// The package set that this kubewright has assembled, or else one from a bundle.
    pub(crate) fn packages(&self, order: PackageSetSpec) -> Option<PackageSet> {
        self.package_set_with(order, self.read_agent(order.architecture).ok())
    }

    pub(crate) fn package_set_with(
        &self,
        order: PackageSetSpec,
        agent: Option<(Digest, Content)>,
    ) -> Option<PackageSet> {
        let own = agent.and_then(|agent| self.read_index(Inputs::with_agent(order, agent).ok()?.recipe));
        own.or_else(|| self.read_index(order.imported_key()))
    }
}
