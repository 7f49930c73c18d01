//! A resolver on the node's loopback, such as Docker's, is out of a pod's reach. This is the bridge.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpStream, UdpSocket};

use super::{HEADER_BYTES, MAX_MESSAGE_BYTES, exchange};

const TIMEOUT: Duration = Duration::from_secs(4);
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);

pub async fn relay(listen: SocketAddr) -> anyhow::Result<()> {
    let datagrams = Arc::new(UdpSocket::bind(listen).await.context(format!("listening on {listen}"))?);
    let streams = crate::server::listen(listen).await?;
    let mut buffer = vec![0; MAX_MESSAGE_BYTES];
    loop {
        tokio::select! {
            Ok((size, client)) = datagrams.recv_from(&mut buffer) => {
                tokio::spawn(answer(datagrams.clone(), buffer[..size].to_vec(), client));
            }
            Ok((client, _)) = streams.accept() => {
                tokio::spawn(tokio::time::timeout(CONNECTION_LIFETIME, splice(client)));
            }
            else => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Read for each query, since the file changes when a laptop moves between networks.
fn resolvers() -> Vec<SocketAddr> {
    let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let addresses =
        settings.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok());
    addresses.map(|address: IpAddr| SocketAddr::new(address, 53)).collect()
}

async fn answer(socket: Arc<UdpSocket>, mut query: Vec<u8>, client: SocketAddr) -> std::io::Result<usize> {
    if query.len() < HEADER_BYTES {
        return Ok(0);
    }
    for resolver in resolvers() {
        if let Ok(answer) = exchange(resolver, &query, TIMEOUT).await {
            return socket.send_to(&answer, client).await;
        }
    }
    // Silence would cost the client its own time-out, so send the question back as "server failure".
    query[2] |= 0x80;
    query[3] = 0x82;
    socket.send_to(&query, client).await
}

async fn splice(mut client: TcpStream) -> std::io::Result<(u64, u64)> {
    let mut resolver = TcpStream::connect(&resolvers()[..]).await?;
    tokio::io::copy_bidirectional(&mut client, &mut resolver).await
}
