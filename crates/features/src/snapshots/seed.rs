//! What a new cluster's etcd starts with, which the cache has from an earlier cluster.

use super::objects::{bootstrap_objects, seed_of};
use crate::kubeadm;
use crate::prelude::*;

/// All that decides which roles an API server makes.
fn recipe(state: &ClusterState) -> Result<Digest> {
    let packages = state.packages()?;
    let server = kubeadm::cluster_without_names(state, packages)["apiServer"].take();
    Ok(Digest::of_value(&("seed", packages.image(ImageRole::ApiServer).archive, server)))
}

/// `all` are a new cluster's objects. The cache may be read-only.
pub async fn remember(context: &Context, all: &std::fs::File) {
    if let (Ok(recipe), Ok(objects)) = (recipe(&context.state()), bootstrap_objects(all))
        && !objects.is_empty()
    {
        let _ = context.env.cache.remember(recipe, &objects).await;
    }
}

/// As `SeedObjects` takes it.
pub async fn seed(context: &Context) -> Result<Option<Vec<u8>>> {
    context.env.cache.recall(recipe(&context.state())?).await?.as_deref().map(seed_of).transpose()
}
