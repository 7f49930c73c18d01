//! Getting packages from the cache, and downloading or building those that it lacks.

use std::path::PathBuf;

use futures::future::try_join_all;
use kw_host::Owner;
use kw_host::docker::{Engine, Privileges, ScratchContainer};

use crate::catalog::Package;
use crate::{Architecture, Cache, Digest, Meter, Progress, Registries, Result};

/// A container engine to build on, and the owner of the temporary containers.
#[derive(Clone)]
pub struct Builder {
    pub engine: Engine,
    pub owner: Owner,
}

impl Builder {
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
pub struct Fetcher {
    pub cache: Cache,
    pub builder: Option<Builder>,
    pub registries: Registries,
    pub meter: Meter,
}

impl Fetcher {
    pub(crate) fn report(&self, progress: Progress) {
        self.meter.show(progress);
    }

    /// Fetches those of `packages` that the cache lacks, all at once.
    pub(crate) async fn download(&self, packages: &[&Package]) -> Result<Vec<PathBuf>> {
        try_join_all(packages.iter().map(async |package| package.download().fetch(&self.cache, &self.meter).await))
            .await
    }
}
