//! Images: bringing them in, taking them out, and making one by working in a container.

use std::path::Path;
use std::sync::Arc;

use bollard::models::{ContainerConfig, ContainerCreateBody, HostConfig, Mount, MountType};
use bollard::query_parameters::{CommitContainerOptions, CreateImageOptions, DownloadFromContainerOptions};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::{CLUSTER_LABEL, Engine, EngineResult, KEEPER_LABEL, Labels, WITHHELD_LABEL, container};
use crate::{Error, Host, Owner, Provider, Result};

/// The capability that sandboxed engines lack. Nodes work without it.
const OPTIONAL_CAPABILITY: &str = "SYS_RESOURCE";

/// What a scratch container may do.
#[derive(Debug, Clone, Copy)]
pub enum Privileges {
    /// An ordinary container, with the engine's network.
    Ordinary,
    /// A machine's privileges, no network, and a scratch volume at this path.
    Node { scratch: &'static str },
}

/// A temporary container to work in. It has its owner's labels, so deleting the cluster removes a leftover one.
pub struct ScratchContainer {
    engine: Engine,
    name: String,
    withheld: Option<&'static str>,
}

impl Engine {
    pub async fn pull(&self, image: &str) -> Result<()> {
        let options = CreateImageOptions { from_image: Some(image.to_owned()), ..Default::default() };
        let progress = self.api.create_image(Some(options), None, None);
        progress.try_for_each(async |_| Ok(())).await.doing(format!("pull {image}"))
    }

    /// Makes an image of one layer from a tar archive of a root file system.
    pub async fn import_root(&self, archive: &Path, image: &str) -> Result<()> {
        let file = tokio::fs::File::open(archive).await.map_err(Error::io(format!("open {}", archive.display())))?;
        let options =
            CreateImageOptions { from_src: Some("-".to_owned()), repo: Some(image.to_owned()), ..Default::default() };
        let body = bollard::body_try_stream(ReaderStream::with_capacity(file, 1 << 20));
        let progress = self.api.create_image(Some(options), Some(body), None);
        progress.try_for_each(async |_| Ok(())).await.doing(format!("import {image}"))
    }

    /// Writes what `docker save` would.
    pub async fn save(&self, images: &[String], to: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        let names: Vec<&str> = images.iter().map(String::as_str).collect();
        drain(self.api.export_images(&names), to, &format!("save {}", names.join(", "))).await
    }

    /// Creates a container, in place of any that an interrupted run left behind.
    pub(super) async fn replace_container(
        &self,
        owner: &Owner,
        name: &str,
        body: ContainerCreateBody,
    ) -> Result<ScratchContainer> {
        if self.inventory(owner).await?.machines.contains_key(name) {
            self.remove_machine(name).await?;
        }
        self.create_container(owner, name, body).await?;
        Ok(ScratchContainer { engine: self.clone(), name: name.to_owned(), withheld: None })
    }

    /// Starts an idle container.
    pub async fn scratch_container(
        &self,
        owner: &Owner,
        name: &str,
        image: &str,
        privileges: Privileges,
    ) -> Result<ScratchContainer> {
        let description = self.description().await?;
        let start = async |withheld| {
            let mut host_config = HostConfig::default();
            if let Privileges::Node { scratch } = privileges {
                host_config = HostConfig {
                    network_mode: Some("none".to_owned()),
                    ..container::privileges(self, description, withheld)
                };
                // The engine could not commit files whose owner is outside its range of users.
                host_config.userns_mode.take_if(|_| description.remaps_users());
                if self.is_podman {
                    // Podman would commit a volume's mount point too, and give every node an empty volume there.
                    host_config.tmpfs = Some([(scratch.to_owned(), "exec".to_owned())].into());
                } else {
                    let (typ, target) = (Some(MountType::VOLUME), Some(scratch.to_owned()));
                    host_config.mounts = Some(vec![Mount { typ, target, ..Default::default() }]);
                }
            }
            let body = ContainerCreateBody {
                image: Some(image.to_owned()),
                entrypoint: Some(vec!["sleep".to_owned(), "7200".to_owned()]),
                labels: Some(owner.labels()),
                host_config: Some(host_config),
                ..Default::default()
            };
            let container = self.replace_container(owner, name, body).await?;
            self.start_machine(name).await.map(|()| ScratchContainer { withheld, ..container })
        };
        // In a user namespace it would be granted, and a node, which runs outside, might then not start.
        if description.remaps_users() {
            return start(Some(OPTIONAL_CAPABILITY)).await;
        }
        // No call tells which capabilities an engine can grant, so ask once and keep the answer with the image.
        match start(None).await {
            Err(Error::Engine { said, .. }) if said.contains("operation not permitted") => {
                start(Some(OPTIONAL_CAPABILITY)).await
            }
            started => started,
        }
    }
}

impl ScratchContainer {
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn host(&self) -> Arc<dyn Host> {
        self.engine.host(&self.name)
    }

    /// Writes the container's file system as a tar archive.
    pub async fn export(&self, to: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        drain(self.engine.api.export_container(&self.name), to, &format!("export container {}", self.name)).await
    }

    /// Writes a file or a directory as a tar archive, under its last name.
    pub async fn read(&self, path: &str, to: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        let options = DownloadFromContainerOptions { path: path.to_owned() };
        drain(self.engine.api.download_from_container(&self.name, Some(options)), to, &format!("read {path}")).await
    }

    /// Keeps the container's file system as `image`, which boots through `entrypoint`.
    pub async fn commit(&self, image: &str, entrypoint: &str, environment: Vec<String>) -> Result<()> {
        // The container's labels would be inherited, and an image belongs to no cluster.
        let labels = [(CLUSTER_LABEL, ""), (KEEPER_LABEL, ""), (WITHHELD_LABEL, self.withheld.unwrap_or_default())];
        // Podman passes over the settings, and takes the same as changes that have no spaces.
        let changes = labels.iter().map(|(key, value)| format!("LABEL={key}={value}"));
        let changes = changes.chain(environment.iter().map(|variable| format!("ENV={variable}")));
        let changes = Vec::from_iter(changes.chain([format!(r#"ENTRYPOINT=["{entrypoint}"]"#)])).join("\n");
        let config = ContainerConfig {
            entrypoint: Some(vec![entrypoint.to_owned()]),
            env: Some(environment),
            labels: Some(Labels::from(labels.map(|(key, value)| (key.to_owned(), value.to_owned())))),
            ..Default::default()
        };
        let (repo, tag) = image.rsplit_once(':').unwrap_or((image, "latest"));
        let options = CommitContainerOptions {
            container: Some(self.name.clone()),
            repo: Some(repo.to_owned()),
            tag: Some(tag.to_owned()),
            pause: false,
            changes: self.engine.is_podman.then_some(changes),
            ..Default::default()
        };
        self.engine.api.commit_container(options, config).await.doing(format!("save image {image}")).map(drop)
    }

    /// Removes the container, and returns the first failure of the work and the removal.
    pub async fn finish<T, E: From<Error>>(self, work: std::result::Result<T, E>) -> std::result::Result<T, E> {
        let removed = self.engine.remove_machine(&self.name).await;
        let value = work?;
        Ok(removed.map(|()| value)?)
    }
}

async fn drain(
    bytes: impl Stream<Item = std::result::Result<Bytes, bollard::errors::Error>>,
    to: &mut (impl AsyncWrite + Unpin),
    action: &str,
) -> Result<()> {
    // The engine's pieces are small, and each write to a file is a trip to another thread.
    let (mut bytes, mut to) = (std::pin::pin!(bytes), tokio::io::BufWriter::with_capacity(1 << 20, to));
    while let Some(chunk) = bytes.try_next().await.doing(action)? {
        to.write_all(&chunk).await.map_err(Error::io(action))?;
    }
    to.flush().await.map_err(Error::io(action))
}
