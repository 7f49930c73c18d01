//! A cluster's logs, copied to a directory of this machine.

use std::io::Seek;
use std::path::Path;

use kw_agent::node::PackLogs;

use crate::prelude::*;

/// Each node's go in a directory of its name. Returns what could not be had: a broken node is when logs are wanted.
pub async fn export_logs(context: &Context, dir: &Path) -> Result<Vec<String>> {
    let state = context.state();
    std::fs::create_dir_all(dir).map_err(kw_state::Error::io("create", dir))?;
    let of_node = async |node: &Node| {
        let own = dir.join(node.name.as_str());
        let copied = context.env.wait("its logs", 300).on(copy_logs(context, node, &own)).await.flatten();
        copied.err().map(|error| format!("the logs of {} are not whole: {}", node.name, with_causes(&error)))
    };
    Ok(join_all(state.spec.nodes.iter().map(of_node)).await.into_iter().flatten().collect())
}

async fn copy_logs(context: &Context, node: &Node, dir: &Path) -> Result<()> {
    let (state, failed) = (context.state(), || kw_state::Error::io("write to", dir));
    std::fs::create_dir_all(dir).map_err(failed())?;
    if node.host.is_none() {
        let console = context.provider().console(&container_name(&state.spec.name, &node.name)).await?;
        std::fs::write(dir.join("serial.log"), console).map_err(failed())?;
    }
    let mut archive = tokio::fs::File::from_std(tempfile::tempfile_in(dir).map_err(failed())?);
    context.reach(node).await?;
    context.agent(node).draw(&PackLogs, &mut archive).await?;
    let mut archive = archive.into_std().await;
    // Unpacking writes nothing outside the directory, whatever the names are.
    Ok(archive.rewind().and_then(|()| tar::Archive::new(archive).unpack(dir)).map_err(failed())?)
}
