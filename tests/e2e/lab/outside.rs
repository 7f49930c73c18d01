//! The world outside the clusters: one address in the lab, which every name under `outside.test` has.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Background, Run, eventually, scratch, tool};

pub const ADDRESS: &str = "198.51.100.1";

/// A real registry on port 5000.
pub fn registry() -> Result<Background> {
    let config = scratch().join("registry.yaml");
    let storage = scratch().join("registry");
    std::fs::write(
        &config,
        format!("version: 0.1\nstorage: {{filesystem: {{rootdirectory: {storage:?}}}}}\nhttp: {{addr: ':5000'}}\n"),
    )?;
    let server = tool("docker-registry serve").arg(config).background()?;
    eventually("the registry answers", || get("127.0.0.1:5000", "/v2/"))?;
    Ok(server)
}

/// Answers every request on `address` with `body`, until the scenarios end. Returns the port.
pub fn serve(address: &str, body: &'static [u8]) -> Result<u16> {
    let listener = TcpListener::bind((address, 0))?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = write!(client, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            let _ = client.write_all(body);
        }
    });
    Ok(port)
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
