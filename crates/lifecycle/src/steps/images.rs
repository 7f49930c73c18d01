//! Users' images, from the engine or from archives into nodes.

use std::path::Path;

use kw_packages::SavedImages;
use kw_spec::Node;
use tokio::fs::File;

use crate::{Context, Error, Result};

pub async fn save(context: &Context, images: &[String], to: &Path) -> Result<()> {
    for image in images {
        if !context.provider().has_image(image).await? {
            return Err(Error::failed(
                format!("the engine has no image {image}"),
                "`docker images` lists what it has; build or pull the image first",
            ));
        }
    }
    let mut file = File::create(to).await.map_err(kw_state::Error::io("create", to))?;
    Ok(context.engine()?.save(images, &mut file).await?)
}

pub async fn load(context: &Context, node: &Node, archive: &Path) -> Result<()> {
    let record = context.record();
    let payload = record.payload_of(node)?;
    let mut file = File::open(archive).await.map_err(kw_state::Error::io("open", archive))?;
    if payload.crio.is_none()
        && let Some(images) = SavedImages::read(archive, record.architecture).await?
    {
        if !images.send(payload, &*context.host(node)).await? {
            tracing::debug!(target: "plan", "{} has these images already", node.name);
        }
        return Ok(());
    }
    if payload.load_images(&*context.host(node), &mut file).await?.is_empty() {
        return Err(Error::failed(
            format!("{} holds no named image for this node's platform", archive.display()),
            "save the image by its name and not its id: `docker save NAME:TAG`",
        ));
    }
    Ok(())
}
