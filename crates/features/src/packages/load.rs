//! Users' images, from the engine or from archives into nodes.

use std::path::{Path, PathBuf};

use kw_host::Provider;
use kw_packages::{Builder, SavedImages};
use tokio::fs::File;

use crate::prelude::*;

pub struct SaveImages {
    pub images: Vec<String>,
    /// Layers that all of these have may be left out.
    pub nodes: Vec<NodeName>,
    pub to: PathBuf,
}

impl Step for SaveImages {
    fn info(&self) -> Info {
        Info::changes("save-images", format!("read {} from the engine", self.images.join(", "))).long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let Self { images, nodes, to } = self;
        for image in images {
            if !context.engine()?.has_image(image).await? {
                return Err(Error::failed(
                    format!("the engine has no image {image}"),
                    "`docker images` lists what it has; build or pull the image first",
                ));
            }
        }
        match save_new_layers(context, images, nodes, to).await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(error) => tracing::debug!(target: "plan", "single layers cannot be read: {}", with_causes(&error)),
        }
        tracing::debug!(target: "plan", "reading whole images from the engine");
        let mut file = File::create(to).await.map_err(kw_state::Error::io("create", to))?;
        Ok(context.engine()?.save(images, &mut file).await?)
    }
}

/// Only a local cluster has an image of its own on the engine, for the container that this takes.
async fn save_new_layers(context: &Context, images: &[String], nodes: &[NodeName], to: &Path) -> Result<bool> {
    let state = context.state();
    let Some((local, bench)) = state.containers().and_then(|local| Some((local, local.node_image.as_ref()?))) else {
        return Ok(false);
    };
    let blobs = async |node| Ok::<_, Error>(state.packages_of(node)?.blobs(&context.agent(node)).await?);
    let each = try_join_all(state.spec.nodes.iter().filter(|node| nodes.contains(&node.name)).map(blobs)).await?;
    let common = each.into_iter().reduce(|all, own| &all & &own).unwrap_or_default();
    let builder = Builder { engine: context.engine()?.clone(), owner: local.owner.clone() };
    Ok(builder.save_new_layers(images, common, state.architecture, bench, to).await?)
}

pub struct LoadImages(pub PathBuf);

impl Step for LoadImages {
    fn info(&self) -> Info {
        Info::changes("load-images", "load images into {node}").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, node) = (task.context, task.node());
        let archive = &self.0;
        let state = context.state();
        let packages = state.packages_of(node)?;
        let mut file = File::open(archive).await.map_err(kw_state::Error::io("open", archive))?;
        if packages.crio.is_none()
            && let Some(images) = SavedImages::read(archive, packages.architecture).await?
        {
            if !images.send(packages, &context.agent(node)).await? {
                tracing::debug!(target: "plan", "{} has these images already", node.name);
            }
            return Ok(());
        }
        if packages.load_images(&context.agent(node), &mut file).await?.is_empty() {
            return Err(Error::failed(
                format!("{} holds no image that has a name", archive.display()),
                "name the image with `docker tag`, and load or save it by that name and not by its ID",
            ));
        }
        Ok(())
    }
}
