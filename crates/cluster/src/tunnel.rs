//! A port of this machine that leads to one that only a node can reach.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use kw_host::Host;
use tokio::net::TcpListener;

use crate::{Error, Result};

/// Returns the port's address, and the work that keeps it open, which ends only if the node fails.
pub async fn open(host: Arc<dyn Host>, far: SocketAddr) -> Result<(SocketAddr, impl Future<Output = Error>)> {
    let listening = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.and_then(|door| Ok((door.local_addr()?, door)));
    let (near, door) =
        listening.map_err(|error| Error::failed(format!("could not listen on loopback: {error}"), "try again"))?;
    let relay = async move {
        let mut links = tokio::task::JoinSet::new();
        loop {
            let Ok((mut client, _)) = door.accept().await else { continue };
            match host.dial(far).await {
                Ok(mut server) => {
                    links.spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await })
                }
                Err(error) => return error.into(),
            };
        }
    };
    Ok((near, relay))
}
