//! The image of an add-on that runs one program of another project.

use std::path::PathBuf;

use kw_spec::{ImageName, Source, Version};
use serde_json::json;

use crate::archive::Archive;
use crate::cache::blocking;
use crate::catalog::Package;
use crate::content::Content;
use crate::oci::ImageParts;
use crate::tree::{Layout, Tree};
use crate::{Architecture, CachedImage, Catalog, Error, Fetcher, IMAGE_REPOSITORY, Progress, Result, Upstream, debian};

/// Its makers' image, or one that is assembled from the catalog's package.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AddonImage {
    /// The name of the program, of its entries in the catalog and in `upstream.json`, and of the image.
    pub program: &'static str,
    /// Where its makers publish `PROGRAM:vVERSION`.
    pub upstream_repository: &'static str,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddonBuild {
    pub version: Version,
    pub source: Source,
    pub name: ImageName,
}

impl AddonImage {
    fn package(self, architecture: Architecture) -> Option<&'static Package> {
        Catalog::builtin().find(self.program, None, architecture.conda_platform())
    }

    /// Upstream's, and then the catalog's.
    pub fn builds(self, architecture: Architecture) -> impl Iterator<Item = AddonBuild> {
        let build = move |version, source, repository| {
            let name = format!("{repository}/{}:v{version}", self.program).parse().expect("it is an image's name");
            AddonBuild { version, source, name }
        };
        let official = Upstream::table().addon(self.program);
        let official = official.map(|version| build(version, Source::Upstream, self.upstream_repository));
        let listed =
            self.package(architecture).map(|package| build(package.version, Source::Catalog, IMAGE_REPOSITORY));
        official.into_iter().chain(listed)
    }

    /// The images to try, best first. Unless a `source` is named, the catalog's stands in for upstream's.
    pub fn candidates(self, architecture: Architecture, source: Option<Source>) -> Vec<ImageName> {
        let has = |source: &Source| self.builds(architecture).any(|build| build.source == *source);
        let source = source.filter(has);
        let allowed = self.builds(architecture).filter(|build| source.is_none_or(|source| source == build.source));
        allowed.map(|build| build.name).collect()
    }
}

impl Fetcher {
    /// The first of `candidates` that can be had. `warn` is told why, if that is not the first of all.
    pub async fn addon_image(
        &self,
        addon: AddonImage,
        candidates: &[ImageName],
        architecture: Architecture,
        warn: impl Fn(String),
    ) -> Result<CachedImage> {
        let mut first_failure = None;
        for name in candidates {
            let is_listed = |build: AddonBuild| build.source == Source::Catalog && build.name == *name;
            let outcome = match addon.package(architecture).filter(|_| addon.builds(architecture).any(is_listed)) {
                Some(package) => self.assemble_addon(package, name.clone(), architecture).await,
                None => self.image(name, architecture).await,
            };
            match outcome {
                Ok(image) => {
                    if let Some(error) = first_failure {
                        warn(format!("taking {name} in place of {}: {error}", candidates[0]));
                    }
                    return Ok(image);
                }
                Err(error @ (Error::CorruptDownload { .. } | Error::BadMirror { .. })) => return Err(error),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.unwrap_or_else(|| Error::unusable(addon.program, "the table of versions does not have it")))
    }

    async fn assemble_addon(
        &self,
        package: &'static Package,
        name: ImageName,
        architecture: Architecture,
    ) -> Result<CachedImage> {
        let program = package.name.as_str();
        let (cache, reference) = (self.cache.clone(), name.to_string());
        let make = async move |scratch: PathBuf| {
            let download = self.download(&[package]).await?.remove(0);
            let root = self.debian(debian::PROGRAMS, architecture).await?;
            self.report(Progress::Working(format!("assembling the image of {program}")));
            blocking(move || {
                let (debian, path) = (Archive::open(&cache.blob(root))?, format!("/usr/local/bin/{program}"));
                package.unpack(&download, &scratch)?;
                let mut tree = Tree::new(&debian, architecture, Layout::Debian);
                tree.program(&path, Content::open(&scratch.join("bin").join(program))?)?;
                let image = || ImageParts::of_tree(&tree, architecture, json!({ "Entrypoint": [path] }), &scratch);
                cache.write(&scratch, |out| image()?.write(&reference, out))
            })
            .await
        };
        Ok(CachedImage { archive: self.cache.get_or_make(CachedImage::key(&name, architecture), make).await?, name })
    }
}
