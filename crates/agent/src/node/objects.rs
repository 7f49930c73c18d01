//! Kubernetes' objects, read and written straight in etcd, where no webhook, finalizer or validation has a say.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use serde::{Deserialize, Serialize};

use super::Request;
use super::sys::{block_on, fs, input, output};
use crate::protobuf::Client;
use crate::records;

/// How many values are read or written at a time. Each may have 1.5 MiB.
const BATCH: usize = 32;

crate::protobuf::messages! {
    /// etcd's `KeyValue`.
    Stored {
        1 (string) key: String,
        5 (bytes = "vec") value: Vec<u8>,
        /// Not 0 for a key that ends by itself, such as an Event's.
        6 (int64) lease: i64,
    }
    /// One without a key is a barrier: all before it are made before any after it.
    ObjectChange {
        1 (string) key: String,
        /// This comes first, so that watchers see a new object in place of the old.
        2 (bool) delete: bool,
        3 (bytes = "vec", optional) put: Option<Vec<u8>>,
    }
}

/// The messages of `etcdserverpb`, with only the fields that are used here.
mod kv {
    crate::protobuf::messages! {
        RangeRequest {
            1 (string) key: String,
            2 (string) range_end: String,
            4 (int64) revision: i64,
            8 (bool) keys_only: bool,
        }
        RangeResponse {
            1 (message, required) header: ResponseHeader,
            2 (message, repeated) kvs: Vec<super::Stored>,
        }
        ResponseHeader {
            3 (int64) revision: i64,
        }
        /// Without a value, it is also a `DeleteRangeRequest`.
        PutRequest {
            1 (string) key: String,
            2 (bytes = "vec") value: Vec<u8>,
        }
    }
}

async fn connect() -> Result<Client> {
    let read = |name: &str| fs::read(format!("/etc/kubernetes/pki/etcd/{name}"));
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&read("ca.crt")?)?)?;
    let own = vec![CertificateDer::from_pem_slice(&read("healthcheck-client.crt")?)?];
    let mut config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(own, PrivateKeyDer::from_pem_slice(&read("healthcheck-client.key")?)?)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    let stream = tokio::net::TcpStream::connect("127.0.0.1:2379").await.context("etcd does not answer")?;
    stream.set_nodelay(true)?;
    let connecting =
        tokio_rustls::TlsConnector::from(Arc::new(config)).connect(ServerName::try_from("127.0.0.1")?, stream);
    Client::over(connecting.await.context("could not log in to etcd")?, "etcd", "etcdserverpb.KV").await
}

/// Prints a [`Stored`] for every key at one revision, in order. A key with a lease has no value.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadObjects;

impl Request for ReadObjects {
    const NAME: &'static str = "read-objects";
    type Response = ();

    fn run(self) -> Result<()> {
        let (etcd, mut out) = (block_on(connect())?, output()?);
        let range = |key: &str, end: &str, revision, keys_only| {
            let request = kv::RangeRequest { key: key.to_owned(), range_end: end.to_owned(), revision, keys_only };
            block_on(etcd.call::<kv::RangeResponse>("Range", request))
        };
        // etcd counts all the keys of a range whatever the limit, so each page is a range of its own.
        let all = range("/", "0", 0, true)?;
        for run in all.kvs.chunk_by(|one, next| (one.lease == 0) == (next.lease == 0)) {
            for page in run.chunks(BATCH) {
                let found = match page[0].lease {
                    0 => {
                        range(&page[0].key, &format!("{}\0", page[page.len() - 1].key), all.header.revision, false)?.kvs
                    }
                    _ => page.to_vec(),
                };
                found.iter().try_for_each(|stored| records::write(&mut out, stored))?;
            }
        }
        Ok(out.flush()?)
    }
}

/// Makes each [`ObjectChange`] that follows the request.
#[derive(Debug, Serialize, Deserialize)]
pub struct WriteObjects;

impl Request for WriteObjects {
    const NAME: &'static str = "write-objects";
    type Response = ();

    fn run(self) -> Result<()> {
        write(&block_on(connect())?)
    }
}

/// The same for an etcd that is only just starting. It does nothing once the API server has made a ClusterRole.
#[derive(Debug, Serialize, Deserialize)]
pub struct SeedObjects;

impl Request for SeedObjects {
    const NAME: &'static str = "seed-objects";
    type Response = ();

    fn run(self) -> Result<()> {
        let mut tries = 0..1500;
        let etcd = loop {
            match block_on(connect()) {
                Err(_) if tries.next().is_some() => std::thread::sleep(Duration::from_millis(20)),
                connected => break connected?,
            }
        };
        let (key, range_end) = ("/registry/clusterroles/".to_owned(), "/registry/clusterroles0".to_owned());
        let roles = kv::RangeRequest { key, range_end, revision: 0, keys_only: true };
        if block_on(etcd.call::<kv::RangeResponse>("Range", roles))?.kvs.is_empty() {
            return write(&etcd);
        }
        Ok(std::io::copy(&mut input(), &mut std::io::sink()).map(drop)?)
    }
}

fn write(etcd: &Client) -> Result<()> {
    let (mut input, mut batch) = (input().lock(), Vec::new());
    // Each gets a revision of its own, as the API server's writes do. Watchers rely on that.
    let make = async |ObjectChange { key, delete, put }| {
        if delete {
            etcd.call::<()>("DeleteRange", kv::PutRequest { key: key.clone(), value: Vec::new() }).await?;
        }
        let Some(value) = put else { return Ok(()) };
        etcd.call::<()>("Put", kv::PutRequest { key, value }).await
    };
    while let Some(change) = records::read::<ObjectChange>(&mut input)? {
        if change.key.is_empty() || batch.len() == BATCH {
            block_on(try_join_all(batch.drain(..).map(&make)))?;
        }
        batch.extend(Some(change).filter(|change| !change.key.is_empty()));
    }
    block_on(try_join_all(batch.into_iter().map(&make))).map(drop)
}
