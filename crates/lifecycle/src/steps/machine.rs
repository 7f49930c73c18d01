//! A node's container.

use kw_spec::Node;

use crate::error::with_causes;
use crate::render::machines;
use crate::{Context, Error, Result};

pub async fn create(context: &Context, node: &Node) -> Result<()> {
    let record = context.record();
    let image = record.local().node_image.as_ref().ok_or_else(|| record.unfinished())?;
    context
        .provider()
        .create_volume(&record.local().owner, &machines::volume_name(&record.spec.name, &node.name))
        .await?;
    Ok(context.provider().create_machine(&record.local().owner, &machines::machine(&record, node, image)).await?)
}

/// Ends when the node's facts are in, since gathering them waits for its boot to finish.
pub async fn start(context: &Context, node: &Node) -> Result<()> {
    let name = machines::container_name(&context.record().spec.name, &node.name);
    context.forget_facts(node);
    context.provider().start_machine(&name).await?;
    let Err(error) = context.env.wait("systemd to start", 90).on(context.facts(node)).await.flatten() else {
        return Ok(());
    };
    let console = context.provider().console(&name).await.unwrap_or_default();
    Err(Error::failed(
        format!("{}\nits console ends with:\n{}", with_causes(&error), console.trim_end()),
        format!("`docker logs {name}` shows all of it"),
    ))
}
