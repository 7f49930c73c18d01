//! The readiness probe of the agent's pod, which is Ready while its node can enforce NetworkPolicy.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use reqwest::Body;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::admission::Verdict;
use crate::server::{self, Handler};

struct Health(watch::Receiver<Verdict>);

impl Handler for Health {
    async fn answer(&self, _: Request<Incoming>) -> Response<Body> {
        let (status, text) = match self.0.borrow().clone() {
            Ok(()) => (StatusCode::OK, "ok".to_owned()),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
        };
        let mut response = Response::new(text.into());
        *response.status_mut() = status;
        response
    }
}

/// Answers with the last verdict that is sent.
pub async fn serve(address: SocketAddr) -> Result<watch::Sender<Verdict>> {
    let listener = TcpListener::bind(address).await.context(format!("listening on {address}"))?;
    let (verdicts, latest) = watch::channel(Err("it is starting".to_owned()));
    tokio::spawn(async { server::serve(listener, None, Arc::new(Health(latest))).await });
    Ok(verdicts)
}
