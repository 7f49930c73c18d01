//! The volume in which all nodes on an engine keep the layers that they pull. It belongs to no cluster.

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType};
use bollard::query_parameters::RemoveVolumeOptions;

use super::{CONFLICT, Engine, EngineResult, NOT_FOUND};
use crate::{Command, Owner, Provider, Result};

/// The engine makes it for the first container that mounts it.
pub const LAYERS_VOLUME: &str = "kubewright_layers";

impl Engine {
    /// Each layer's size. With `remove` they are then gone, which no node notices, since each has its own copy.
    ///
    /// Only a container can see into a volume. `image` is any that has `find`.
    pub async fn pulled_layers(&self, owner: &Owner, image: &str, remove: bool) -> Result<Vec<u64>> {
        let volume = self.api.inspect_volume(LAYERS_VOLUME).await.unless(NOT_FOUND);
        if volume.doing(format!("look for volume {LAYERS_VOLUME}"))?.is_none() {
            return Ok(Vec::new());
        }
        let (source, target) = (Some(LAYERS_VOLUME.to_owned()), Some("/layers".to_owned()));
        let body = ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(vec!["sleep".to_owned(), "600".to_owned()]),
            labels: Some(owner.labels()),
            host_config: Some(HostConfig {
                mounts: Some(vec![Mount { typ: Some(MountType::VOLUME), source, target, ..Default::default() }]),
                network_mode: Some("none".to_owned()),
                userns_mode: self.description().await?.remaps_users().then(|| "host".to_owned()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let name = format!("{LAYERS_VOLUME}-{}", owner.keeper);
        let container = self.replace_container(owner, &name, body).await?;
        let find = Command::new("find").args(["/layers", "-ignore_readdir_race", "-type", "f", "-printf", r"%s\n"]);
        let listed = async {
            self.start_machine(&name).await?;
            container.host().run(&find.args(remove.then_some("-delete"))).await
        }
        .await;
        Ok(container.finish(listed).await?.lines().flat_map(str::parse).collect())
    }

    /// It stays while any container mounts it.
    pub async fn remove_layers_volume(&self) -> Result<()> {
        let removed = self.api.remove_volume(LAYERS_VOLUME, None::<RemoveVolumeOptions>).await;
        removed.unless(NOT_FOUND).unless(CONFLICT).doing(format!("remove volume {LAYERS_VOLUME}")).map(drop)
    }
}
