//! The ingress add-on's images.

use kw_spec::{ImageName, Version};

use crate::{AddonImage, Architecture, Cache, CachedArtifact, CachedImage, Image, Order, Result, Supply};

pub const TRAEFIK: Version = Version::new(3, 7, 1);
pub(crate) const IMAGE: AddonImage =
    AddonImage { program: "traefik", version: TRAEFIK, upstream_repository: "docker.io/library" };

pub fn ingress_image(architecture: Architecture) -> ImageName {
    IMAGE.name(architecture)
}

impl Cache {
    pub fn holdings(&self) -> Vec<CachedArtifact> {
        self.artifacts(&[IMAGE])
    }
}

impl Supply {
    pub async fn ingress_filter(&self, known: Option<Image>, order: Order) -> Result<Image> {
        self.agent_image(known, order, |set| set.has_ingress_filter).await
    }

    pub async fn ingress(&self, architecture: Architecture) -> Result<CachedImage> {
        self.addon_image(IMAGE, architecture).await
    }
}
