//! What a node's logs say about a wait that has run out.

use std::time::Duration;

use kw_host::Command;
use kw_spec::Node;

use crate::context::Context;
use crate::{Error, Result};

/// Adds to a time-out what the node's own logs say.
pub async fn with_evidence<T>(context: &Context, node: &Node, outcome: Result<T>) -> Result<T> {
    let Err(Error::Timeout { what, seconds, mut seen }) = outcome else { return outcome };
    let (host, command) = (context.host(node), Command::script("gather-evidence", include_str!("evidence.sh")));
    if let Ok(Ok(evidence)) = tokio::time::timeout(Duration::from_secs(10), host.run(&command)).await {
        seen = format!("{seen}\n{evidence}").trim_end().to_owned();
    }
    Err(Error::Timeout { what, seconds, seen })
}
