//! The image of an add-on that runs one program of another project.

use std::path::PathBuf;

use kw_spec::{ImageName, Version};
use serde_json::json;

use crate::archive::Archive;
use crate::cache::blocking;
use crate::catalog::Package;
use crate::content::Content;
use crate::oci::ImageParts;
use crate::tree::{Layout, Tree};
use crate::{Architecture, CachedImage, Catalog, Fetcher, IMAGE_REPOSITORY, Progress, Result, debian};

/// The image is assembled from the catalog's package, or is pulled for an architecture that the catalog lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AddonImage {
    /// The name of the program, of its package in the catalog, and of the image.
    pub program: &'static str,
    pub version: Version,
    /// Where its makers publish `PROGRAM:vVERSION`.
    pub upstream_repository: &'static str,
}

impl AddonImage {
    pub(crate) fn package(self, architecture: Architecture) -> Option<&'static Package> {
        Catalog::builtin().find(self.program, Some(self.version), architecture.conda_platform())
    }

    pub fn name(self, architecture: Architecture) -> ImageName {
        let repository = self.package(architecture).map_or(self.upstream_repository, |_| IMAGE_REPOSITORY);
        format!("{repository}/{}:v{}", self.program, self.version).parse().expect("it is an image's name")
    }
}

impl Fetcher {
    pub async fn addon_image(&self, addon: AddonImage, architecture: Architecture) -> Result<CachedImage> {
        let (name, program) = (addon.name(architecture), addon.program);
        let Some(package) = addon.package(architecture) else { return self.image(&name, architecture).await };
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
