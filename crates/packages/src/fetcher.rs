//! Getting packages from the cache, and downloading or building those that it lacks.

use std::path::PathBuf;

use futures::future::try_join_all;
use kw_host::docker::{Engine, Privileges, ScratchContainer};
use kw_host::{Command, Owner, Provider};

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
        Architecture::of_machine(&self.engine.survey(&self.owner).await?.architecture)
    }

    pub(crate) async fn scratch_container(
        &self,
        purpose: &str,
        image: &str,
        privileges: Privileges,
    ) -> Result<ScratchContainer> {
        Ok(self.engine.scratch_container(&self.owner, &self.container_name(purpose), image, privileges).await?)
    }

    /// One with the engine's network, of an image that is pulled if the engine lacks it.
    pub(crate) async fn online_container(&self, purpose: &str, image: &str) -> Result<ScratchContainer> {
        // Podman takes no name without its registry.
        let image =
            image.parse::<kw_spec::ImageName>().map_err(|error| crate::Error::unusable(image, error))?.to_string();
        if !self.engine.has_image(&image).await? {
            self.engine.pull(&image).await?;
        }
        self.scratch_container(purpose, &image, Privileges::Ordinary).await
    }

    /// This machine's proxy settings, which may hold a password, go on standard input.
    pub(crate) async fn run_online(container: &ScratchContainer, command: Command) -> Result<()> {
        let proxies = ["http_proxy", "https_proxy", "no_proxy"].into_iter().filter_map(|name| {
            let value = std::env::var(name).or_else(|_| std::env::var(name.to_uppercase())).ok()?;
            Some(format!("{name}={value}\n"))
        });
        Ok(container
            .host()
            .feed(&command.with_variables_from_input(), &mut proxies.collect::<String>().as_bytes())
            .await
            .map(drop)?)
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
