//! What snapshots and resets ask of the nodes.

use std::fs::File;

use kw_agent::node::images::ListUserImages;
use kw_agent::node::{EndPods, Freeze, Request};
use kw_host::Conversation;
use tokio::io::AsyncWriteExt;

use crate::prelude::*;

/// Every node. They thaw when this is dropped, and so also if this program is killed.
pub struct Frozen(Vec<Conversation>);

impl Frozen {
    pub async fn all(context: &Context) -> Result<Self> {
        let state = context.state();
        let runtime_socket = &state.packages()?.runtime_socket();
        let freeze = async |node| context.agent(node).converse(&Freeze { runtime_socket: runtime_socket.into() }).await;
        // Sending the agent takes long enough to keep the other nodes waiting.
        try_join_all(state.spec.nodes.iter().map(async |node| context.agent(node).prepare().await)).await?;
        let all = try_join_all(state.spec.nodes.iter().map(freeze));
        Ok(Self(context.env.wait("the nodes to freeze", 120).on(all).await??))
    }

    /// Returns the IDs of the containers that still run.
    pub async fn end_pods(&mut self, request: &EndPods) -> Result<BTreeSet<String>> {
        let line = &format!("{}\n", json!(request));
        let answers = try_join_all(self.0.iter_mut().map(|node| node.ask(line))).await?;
        Ok(answers
            .iter()
            .flat_map(|answer| serde_json::from_slice::<Vec<String>>(answer).unwrap_or_default())
            .collect())
    }

    pub async fn thaw(self) -> Result<()> {
        join_all(self.0.into_iter().map(Conversation::end)).await.into_iter().try_for_each(|ended| Ok(ended?))
    }
}

/// Writes what the agent prints to `file`, and returns that.
pub async fn draw(context: &Context, node: &Node, request: &impl Request<Response = ()>, file: File) -> Result<File> {
    let mut out = tokio::io::BufWriter::with_capacity(1 << 20, tokio::fs::File::from_std(file));
    context.agent(node).draw(request, &mut out).await?;
    out.flush().await.map_err(kw_state::Error::io("write in", context.env.home.root()))?;
    Ok(out.into_inner().into_std().await)
}

/// A file with no name, on the disk that has the snapshots.
pub fn scratch(context: &Context) -> Result<File> {
    let dir = context.env.home.root();
    Ok(tempfile::tempfile_in(dir).map_err(kw_state::Error::io("write in", dir))?)
}

pub async fn user_images(context: &Context, node: &Node) -> Result<BTreeMap<String, String>> {
    Ok(context.agent(node).call(&ListUserImages(context.state().packages_of(node)?.image_runtime())).await?)
}
