//! A small HTTP server, for the roles that answer requests.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use reqwest::Body;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

pub type Response = http::Response<Body>;

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Body>) -> Response {
    let response = http::Response::builder().status(status).header(CONTENT_TYPE, content_type);
    response.body(body.into()).expect("the header is plain text")
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.context(format!("listening on {address}"))
}

pub trait Handler: Send + Sync + 'static {
    /// The client's `SocketAddr` is among the request's extensions.
    fn answer(&self, request: Request<Incoming>) -> impl Future<Output = Response> + Send;
}

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, handler: Arc<impl Handler>) -> ! {
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (handler, tls) = (handler.clone(), tls.clone());
        tokio::spawn(async move {
            match tls {
                None => serve_connection(stream, peer, &handler).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = tokio::time::timeout(Duration::from_secs(20), tls.accept(stream)).await {
                        serve_connection(stream, peer, &handler).await;
                    }
                }
            }
        });
    }
}

async fn serve_connection(stream: impl AsyncRead + AsyncWrite + Unpin, peer: SocketAddr, handler: &Arc<impl Handler>) {
    let service = hyper::service::service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        let handler = handler.clone();
        async move { Ok::<_, Infallible>(handler.answer(request).await) }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    // A client that goes away is its own affair.
    let _ = server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await;
}

/// From `tls.crt` and `tls.key` in a directory.
pub fn acceptor(keys: &Path) -> Result<TlsAcceptor> {
    let certificate = CertificateDer::from_pem_file(keys.join("tls.crt"))?;
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], PrivateKeyDer::from_pem_file(keys.join("tls.key"))?)?;
    Ok(Arc::new(config).into())
}
