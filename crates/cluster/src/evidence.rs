//! What a node's logs say about a wait that has run out.

use std::time::Duration;

use kw_agent::node::GatherEvidence;
use kw_spec::Node;

use crate::context::Context;
use crate::{Error, Result};

/// Adds to a time-out what the node's own logs say.
pub async fn with_evidence<T>(context: &Context, node: &Node, outcome: Result<T>) -> Result<T> {
    let Err(Error::Timeout { what, seconds, mut seen }) = outcome else { return outcome };
    if let Ok(Ok(evidence)) =
        tokio::time::timeout(Duration::from_secs(10), context.agent(node).call(&GatherEvidence)).await
    {
        seen = format!("{seen}\n{evidence}").trim_end().to_owned();
    }
    Err(Error::Timeout { what, seconds, seen })
}
