//! The world outside the clusters: one address in the lab, which every name under `outside.test` has.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Run, tool};

pub const ADDRESS: &str = "198.51.100.1";

pub enum Reply {
    Body(Vec<u8>),
    File(PathBuf),
    /// Such as `404 Not Found`. More lines are headers.
    Status(&'static str),
}

/// Answers each request on `address`, given its head, until the scenarios end. Returns the port.
fn listen<S: Read + Write>(
    address: &str,
    wrap: impl Fn(TcpStream) -> Result<S> + Send + Sync + 'static,
    answer: impl Fn(&str) -> Reply + Send + Sync + 'static,
) -> Result<u16> {
    let listener = TcpListener::bind((address, 0))?;
    let port = listener.local_addr()?.port();
    let serve = Arc::new(move |client| {
        let mut client = wrap(client)?;
        let lines = BufReader::new(&mut client).lines().map_while(|line| line.ok().filter(|line| !line.is_empty()));
        let (status, size, mut body): (_, _, Box<dyn Read>) = match answer(&lines.collect::<Vec<_>>().join("\n")) {
            Reply::Body(bytes) => ("200 OK", bytes.len() as u64, Box::new(Cursor::new(bytes))),
            Reply::File(path) => ("200 OK", path.metadata()?.len(), Box::new(File::open(path)?)),
            Reply::Status(status) => (status, 0, Box::new(std::io::empty())),
        };
        write!(client, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {size}\r\n\r\n")?;
        std::io::copy(&mut body, &mut client)?;
        anyhow::Ok(client.flush()?)
    });
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(client));
        }
    });
    Ok(port)
}

pub fn serve(address: &str, body: &'static [u8]) -> Result<u16> {
    listen(address, Ok, |_| Reply::Body(body.to_vec()))
}

pub fn serve_tls(
    certificate: &Path,
    key: &Path,
    answer: impl Fn(&str) -> Reply + Send + Sync + 'static,
) -> Result<u16> {
    let (chain, key) = (vec![CertificateDer::from_pem_file(certificate)?], PrivateKeyDer::from_pem_file(key)?);
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config =
        Arc::new(config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?);
    listen(
        ADDRESS,
        move |client| Ok(rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone())?, client)),
        answer,
    )
}

/// Returns its URL. As the real ones may, it is busy when first asked for a file, and then redirects.
/// It is nobody's registry, so it refuses a request that carries credentials.
pub fn serve_directory(directory: PathBuf) -> Result<String> {
    let asked = Mutex::new(HashSet::new());
    let port = listen(ADDRESS, Ok, move |request| {
        let target = request.split(' ').nth(1).unwrap_or_default();
        let path = directory.join(target.trim_start_matches('/').trim_end_matches("?moved"));
        match () {
            () if request.to_lowercase().contains("authorization:") => Reply::Status("400 Bad Request"),
            () if !path.is_file() => Reply::Status("404 Not Found"),
            () if asked.lock().is_ok_and(|mut asked| asked.insert(path.clone())) => {
                Reply::Status("429 Too Many Requests\r\nretry-after: 1")
            }
            () if !target.ends_with("?moved") => Reply::Status("302 Found\r\nlocation: ?moved"),
            () => Reply::File(path),
        }
    })?;
    Ok(format!("http://{ADDRESS}:{port}"))
}

/// The body of a page.
pub fn get(address: &str, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect_timeout(&address.parse()?, Duration::from_secs(5))?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response.split_once("\r\n\r\n").context("not an HTTP response")?.1.to_owned())
}

/// From now on, counts the packets that leave a cluster for its own pod or Service subnet.
/// Those between nodes are bridged, and so never come to this hook.
pub fn watch_for_leaks() -> Result<()> {
    for subnet in ["10.96.0.0/16", "10.244.0.0/16"] {
        tool(&format!("ip route replace local {subnet} dev lo")).ok()?;
    }
    let rules = "table ip leaks {
        counter leaked {}
        chain input { type filter hook input priority 0; ip daddr { 10.96.0.0/16, 10.244.0.0/16 } counter name leaked drop; }
    }";
    tool("nft -f -").given(rules).map(drop)
}

pub fn leaked_packets() -> Result<u64> {
    tool("nft -j list counter ip leaks leaked").json()?["nftables"][1]["counter"]["packets"]
        .as_u64()
        .context("no counter")
}
