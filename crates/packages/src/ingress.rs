//! The image of the ingress add-on, which is Traefik.

use kw_spec::{ImageName, Version};
use serde_json::json;

use crate::archive::Archive;
use crate::assemble::tree::{Layout, Tree};
use crate::catalog::Package;
use crate::content::Content;
use crate::oci::Parts;
use crate::store::blocking;
use crate::{Architecture, Catalog, IMAGE_REPOSITORY, Progress, Result, StoredImage, Supply, debian};

/// The add-on's flags and rights are written for this release.
pub const TRAEFIK: Version = Version::new(3, 7, 1);

pub(crate) fn package(architecture: Architecture) -> Option<&'static Package> {
    Catalog::builtin().find("traefik", Some(TRAEFIK), architecture.conda_platform())
}

/// Ours, from the catalog's build, or for a processor that has none its makers' own.
pub fn ingress_image(architecture: Architecture) -> ImageName {
    let repository = if package(architecture).is_some() { IMAGE_REPOSITORY } else { "docker.io/library" };
    format!("{repository}/traefik:v{TRAEFIK}").parse().expect("it is an image's name")
}

impl Supply {
    pub async fn ingress(&self, architecture: Architecture) -> Result<StoredImage> {
        let name = ingress_image(architecture);
        let Some(package) = package(architecture) else { return self.image(&name, architecture).await };
        let key = StoredImage::key(&name, architecture);
        let (store, workspace) = (self.store.clone(), self.store.workspace(key).await?);
        if let Some(archive) = store.made(key).await? {
            return Ok(StoredImage { name, archive });
        }
        let download = self.download(&[package]).await?.remove(0);
        let root = self.debian(debian::PROGRAMS, architecture).await?;
        self.report(Progress::Working("assembling Traefik's image".to_owned()));
        blocking(move || {
            const PROGRAM: &str = "/usr/local/bin/traefik";
            let (debian, scratch) = (Archive::open(&store.blob(root))?, workspace.scratch()?);
            package.unpack(&download, scratch.path())?;
            let mut tree = Tree::new(&debian, architecture, Layout::Debian);
            tree.program(PROGRAM, Content::open(&scratch.path().join("bin/traefik"))?)?;
            let image = || Parts::of_tree(&tree, architecture, json!({ "Entrypoint": [PROGRAM] }), scratch.path());
            let archive = store.write(scratch.path(), |out| image()?.write(&name.to_string(), out))?;
            store.remember(key, &archive).map(|()| StoredImage { name, archive })
        })
        .await
    }
}
