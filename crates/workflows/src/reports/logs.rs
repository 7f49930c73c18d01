//! A cluster's logs, copied to a directory of this machine.

use std::io::Seek;
use std::path::Path;

use futures::future::join_all;
use kw_agent::node::PackLogs;
use kw_cluster::state::container_name;
use kw_cluster::{Context, Result, with_causes};
use kw_spec::Node;

/// Each node's go in a directory of its name. Returns what could not be had: a broken node is when logs are wanted.
pub async fn export_logs(context: &Context, folder: &Path) -> Result<Vec<String>> {
    let record = context.record();
    std::fs::create_dir_all(folder).map_err(kw_state::Error::io("create", folder))?;
    let of_node = async |node: &Node| {
        let own = folder.join(node.name.as_str());
        let copied = context.env.wait("its logs", 300).on(copy_logs(context, node, &own)).await.flatten();
        copied.err().map(|error| format!("the logs of {} are not whole: {}", node.name, with_causes(&error)))
    };
    Ok(join_all(record.spec.nodes.iter().map(of_node)).await.into_iter().flatten().collect())
}

async fn copy_logs(context: &Context, node: &Node, folder: &Path) -> Result<()> {
    let (record, failed) = (context.record(), || kw_state::Error::io("write to", folder));
    std::fs::create_dir_all(folder).map_err(failed())?;
    if node.host.is_none() {
        let console = context.provider().console(&container_name(&record.spec.name, &node.name)).await?;
        std::fs::write(folder.join("serial.log"), console).map_err(failed())?;
    }
    let mut archive = tokio::fs::File::from_std(tempfile::tempfile_in(folder).map_err(failed())?);
    context.reach(node).await?;
    context.agent(node).draw::<PackLogs>(&mut archive).await?;
    let mut archive = archive.into_std().await;
    // Unpacking writes nothing outside the directory, whatever the names are.
    Ok(archive.rewind().and_then(|()| tar::Archive::new(archive).unpack(folder)).map_err(failed())?)
}
