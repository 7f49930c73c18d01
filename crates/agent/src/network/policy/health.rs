//! The readiness probe of the agent's pod, which is Ready while its node can enforce NetworkPolicy.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use tokio::sync::watch;

use super::admission::Verdict;
use crate::server::{self, Handler, Response, respond};

struct Health(watch::Receiver<Verdict>);

impl Handler for Health {
    async fn answer(&self, _: Request<Incoming>) -> Response {
        match self.0.borrow().clone() {
            Ok(()) => respond(StatusCode::OK, "text/plain", "ok"),
            Err(reason) => respond(StatusCode::SERVICE_UNAVAILABLE, "text/plain", reason),
        }
    }
}

/// Answers with the last verdict that is sent.
pub async fn serve(address: SocketAddr) -> Result<watch::Sender<Verdict>> {
    let listener = server::listen(address).await?;
    let (verdicts, latest) = watch::channel(Err("it is starting".to_owned()));
    tokio::spawn(async { server::serve(listener, None, Arc::new(Health(latest))).await });
    Ok(verdicts)
}
