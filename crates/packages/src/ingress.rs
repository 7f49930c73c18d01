//! The images of the ingress add-on: Traefik, and an agent that filters what it is shown.

use kw_spec::{ImageName, Version};
use serde_json::json;

use crate::archive::Archive;
use crate::assemble::tree::{Layout, Tree};
use crate::catalog::Package;
use crate::content::Content;
use crate::oci::Parts;
use crate::store::blocking;
use crate::supply::read_agent;
use crate::{
    Architecture, CachedImage, Catalog, IMAGE_REPOSITORY, Image, ImageRole, Order, PackageSet, Progress, Result,
    Supply, debian,
};

/// The add-on's flags, and what its filter refuses, are written for this release.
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
    /// For a cluster whose own agent cannot filter. Any version's will do, so a site that has one downloads nothing.
    pub async fn ingress_filter(&self, known: Option<Image>, order: Order) -> Result<Image> {
        let held = self.store.list("made").into_iter().filter_map(|recipe| self.store.recall::<PackageSet>(recipe));
        let able = held.filter(|payload| payload.has_ingress_filter && payload.architecture == order.architecture);
        let mut agents: Vec<Image> = able.map(|payload| payload.image(ImageRole::Agent).clone()).collect();
        let ours = read_agent(order.architecture).ok().map(|(digest, _)| digest.short());
        agents.sort_by_key(|agent| Some(&agent.tag) != ours.as_ref());
        for image in known.into_iter().chain(agents) {
            if self.store.find(image.archive).await?.is_some() {
                return Ok(image);
            }
        }
        Ok(self.fill(order).await?.image(ImageRole::Agent).clone())
    }

    pub async fn ingress(&self, architecture: Architecture) -> Result<CachedImage> {
        let name = ingress_image(architecture);
        let Some(package) = package(architecture) else { return self.image(&name, architecture).await };
        let key = CachedImage::key(&name, architecture);
        let (store, workspace) = (self.store.clone(), self.store.workspace(key).await?);
        if let Some(archive) = store.made(key).await? {
            return Ok(CachedImage { name, archive });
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
            store.remember(key, &archive).map(|()| CachedImage { name, archive })
        })
        .await
    }
}
