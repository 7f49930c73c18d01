//! The little DNS that a node needs. Messages are passed on or checked by their header, never parsed.

mod probe;
mod relay;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::net::UdpSocket;

pub use probe::await_answer;
pub use relay::relay;

const HEADER_BYTES: usize = 12;
const MAX_MESSAGE_BYTES: usize = 65_535;

/// One question and its answer, on a new port, so that no earlier attempt's path is remembered.
async fn exchange(server: SocketAddr, query: &[u8], timeout: Duration) -> io::Result<Vec<u8>> {
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut answer = Vec::with_capacity(MAX_MESSAGE_BYTES);
    tokio::time::timeout(timeout, socket.recv_buf(&mut answer)).await??;
    Ok(answer)
}
