//! Getting packages from the cache, and downloading or building those that it lacks.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::try_join_all;
use kw_host::Owner;
use kw_host::docker::{Engine, Privileges, ScratchContainer};

use crate::catalog::Package;
use crate::{Architecture, Cache, Digest, Registries, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    Downloading { done: u64, total: u64 },
    Working(String),
}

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
    pub progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl Fetcher {
    pub(crate) fn report(&self, progress: Progress) {
        (self.progress)(progress);
    }

    /// Fetches those of `packages` that the cache lacks, all at once.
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
            let path = packages[index].download().fetch(&self.cache, &progress).await;
            counts[index].store(packages[index].size, Ordering::Relaxed);
            path
        };
        try_join_all((0..packages.len()).map(fetch)).await
    }
}
