//! Reading one layer of an image from the engine's own directories, since the API gives out only whole images.

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType, SystemInfo};

use super::{Engine, EngineResult, ScratchContainer};
use crate::{Owner, Result};

/// The one classic storage driver whose directories kubewright can read.
const DRIVER: &str = "overlay2";
const CONTENT: &str = "io.containerd.content.v1.content/blobs/sha256";

pub enum StoredImage {
    Layers(StoredLayers),
    Blobs(StoredBlobs),
}

/// An image in the containerd store.
pub struct StoredBlobs {
    /// The digest of its index or its manifest.
    pub id: String,
    /// The directories that may hold its blobs, each named by its digest. The engine does not say which it is.
    pub dirs: Vec<String>,
}

pub struct StoredLayers {
    /// The digest of the image's configuration.
    pub id: String,
    /// Each one's digest and the directory of its files, from the lowest up.
    pub layers: Vec<(String, String)>,
    /// The directory in which the engine describes its images and layers.
    pub records: String,
}

impl Engine {
    /// With all its names. `None` for an engine that keeps its images in another way.
    pub async fn stored_image(&self, image: &str) -> Result<Option<(Vec<String>, StoredImage)>> {
        let found = self.api.inspect_image(image).await.doing(format!("describe {image}"))?;
        let layers = || {
            let dirs = &found.graph_driver.as_ref().filter(|driver| driver.name == DRIVER)?.data;
            let top = dirs.get("UpperDir")?.as_str();
            let lower = dirs.get("LowerDir").into_iter().flat_map(|list| list.rsplit(':'));
            let digests = found.root_fs.as_ref()?.layers.clone()?;
            Some(StoredLayers {
                id: found.id.clone()?,
                layers: digests.into_iter().zip(lower.chain([top]).map(str::to_owned)).collect(),
                records: format!("{}/image/{DRIVER}", top.rsplit_once(&format!("/{DRIVER}/"))?.0),
            })
        };
        let stored = match layers() {
            Some(layers) => Some(StoredImage::Layers(layers)),
            None => found
                .id
                .zip(content_dirs(&self.description().await?.0))
                .map(|(id, dirs)| StoredImage::Blobs(StoredBlobs { id, dirs })),
        };
        Ok(found.repo_tags.zip(stored))
    }

    /// A container that is never started, with the engine's `dirs` read-only at `/0`, `/1` and so on. `image` is any
    /// that the engine has.
    pub async fn expose(&self, owner: &Owner, name: &str, image: &str, dirs: &[&str]) -> Result<ScratchContainer> {
        let mount = |(index, dir): (usize, &&str)| Mount {
            typ: Some(MountType::BIND),
            source: Some((*dir).to_owned()),
            target: Some(format!("/{index}")),
            read_only: Some(true),
            ..Default::default()
        };
        let mounts = Some(dirs.iter().enumerate().map(mount).collect());
        let body = ContainerCreateBody {
            image: Some(image.to_owned()),
            labels: Some(owner.labels()),
            host_config: Some(HostConfig { mounts, network_mode: Some("none".to_owned()), ..Default::default() }),
            ..Default::default()
        };
        self.replace_container(owner, name, body).await
    }
}

/// Those of a containerd that the engine runs itself, of the system's, and of Docker Desktop's.
fn content_dirs(info: &SystemInfo) -> Option<Vec<String>> {
    info.driver_status.iter().flatten().flatten().find(|word| word.starts_with("io.containerd.snapshotter"))?;
    let own = format!("{}/containerd/daemon", info.docker_root_dir.as_ref()?);
    Some(
        [&own, "/var/lib/containerd", "/var/lib/desktop-containerd/daemon"]
            .map(|root| format!("{root}/{CONTENT}"))
            .into(),
    )
}
