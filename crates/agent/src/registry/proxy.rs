//! Answering requests: clients' under `/v2/`, and the other control planes' under `/kubewright/`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, CONNECTION, EXPECT, TRANSFER_ENCODING, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Request, StatusCode};
use hyper::body::Incoming;
use reqwest::{Body, Client};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::replica::Replica;
use super::{Settings, login};
use crate::server::{Handler, Response, respond};

pub struct Proxy {
    distribution: Client,
    replica: Replica,
    keys: Option<PathBuf>,
    pullers: Option<PathBuf>,
    /// Until then a tag here may be older than the others'.
    has_caught_up: AtomicBool,
}

/// In the form that clients show to their users.
fn refusal(status: StatusCode, code: &str, message: impl ToString) -> Response {
    let body = json!({ "errors": [{ "code": code, "message": message.to_string() }] }).to_string();
    let mut response = respond(status, "application/json", body);
    response.headers_mut().insert("docker-distribution-api-version", HeaderValue::from_static("registry/2.0"));
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"kubewright\""));
    }
    response
}

impl Handler for Proxy {
    async fn answer(&self, request: Request<Incoming>) -> Response {
        let failed =
            |error: anyhow::Error| refusal(StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE", format!("{error:#}"));
        self.route(request).await.unwrap_or_else(failed)
    }
}

impl Proxy {
    pub fn new(settings: &Settings, replica: Replica) -> Result<Self> {
        let client = Client::builder().unix_socket(settings.socket.clone()).no_proxy().tls_certs_only([]);
        let distribution = client.redirect(reqwest::redirect::Policy::none()).build()?;
        let (keys, pullers) = (settings.keys.clone(), settings.pullers.clone());
        Ok(Self { distribution, replica, keys, pullers, has_caught_up: AtomicBool::new(false) })
    }

    /// Members that are down do not hold this one back.
    pub async fn catch_up(&self) -> Result<()> {
        let outcome = self.replica.follow_all().await;
        self.has_caught_up.store(true, Ordering::Relaxed);
        outcome
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response> {
        let (path, method) = (request.uri().path().to_owned(), request.method().clone());
        // Clients learn from the answer to `/v2/` that they should send their credentials.
        let is_open = matches!(method, Method::GET | Method::HEAD)
            && (path == "/ready" || path.starts_with("/v2/") && path != "/v2/" && self.may_pull(&request));
        if !is_open && !self.admits(&request)? {
            return Ok(refusal(StatusCode::UNAUTHORIZED, "UNAUTHORIZED", "this needs the registry's credentials"));
        }
        if let Some(own) = path.strip_prefix("/kubewright/") {
            return Ok(Response::new(self.replica.answer(own, request.uri().query().unwrap_or_default()).await?));
        }
        anyhow::ensure!(self.has_caught_up.load(Ordering::Relaxed), "this control plane is still catching up");
        if path == "/ready" {
            self.distribution.get("http://distribution/v2/").send().await?.error_for_status()?;
            return Ok(Response::default());
        }

        let response = self.pass_on(request).await?;
        let pushed = path.strip_prefix("/v2/").and_then(|rest| rest.rsplit_once("/manifests/"));
        if let Some((repository, _)) = pushed.filter(|_| method == Method::PUT && response.status().is_success()) {
            self.replica.spread(repository).await?;
        }
        Ok(response)
    }

    /// Read each time, so that a new node counts without a restart.
    fn may_pull(&self, request: &Request<Incoming>) -> bool {
        let Some(peer) = request.extensions().get::<SocketAddr>().map(SocketAddr::ip) else { return false };
        let listed = self.pullers.as_ref().and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        listed.lines().filter_map(|line| line.parse::<ipnet::IpNet>().ok()).any(|subnet| subnet.contains(&peer))
    }

    fn admits(&self, request: &Request<Incoming>) -> Result<bool> {
        let Some(keys) = &self.keys else { return Ok(true) };
        let (user, password) = login(keys)?;
        let given = request.headers().get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Basic "));
        // The time that it takes to compare digests says nothing of the password.
        let given = given.and_then(|text| STANDARD.decode(text).ok()).map(Sha256::digest);
        Ok(given == Some(Sha256::digest(format!("{user}:{password}"))))
    }

    async fn pass_on(&self, request: Request<Incoming>) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        for name in [AUTHORIZATION, CONNECTION, EXPECT, TRANSFER_ENCODING] {
            head.headers.remove(name);
        }
        // Distribution makes the addresses in its answers from this and from `Host`.
        let scheme = if self.keys.is_some() { "https" } else { "http" };
        head.headers.insert("x-forwarded-proto", HeaderValue::from_static(scheme));
        let url = format!("http://distribution{}", head.uri.path_and_query().map_or("/", |path| path.as_str()));
        let request = self.distribution.request(head.method, url).headers(head.headers).body(Body::wrap(body));
        Ok(request.send().await.context("asking Distribution")?.into())
    }
}
