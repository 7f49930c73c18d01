//! Finding out whether nodes reach each other's ports, before anything listens on them.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{Instant, sleep, timeout};

use super::Request;
use super::sys::{self, block_on};

const ATTEMPT: Duration = Duration::from_secs(2);
const CONCURRENCY: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub address: Ipv4Addr,
    pub number: u16,
    pub is_udp: bool,
}

/// Answers on these ports until the stream after the request ends.
#[derive(Debug, Serialize, Deserialize)]
pub struct HoldPorts(pub Vec<Port>);

impl Request for HoldPorts {
    const NAME: &'static str = "hold-ports";
    type Response = ();

    fn run(self) -> Result<()> {
        self.0.into_iter().for_each(|port| drop(std::thread::spawn(move || port.answer())));
        Ok(std::io::copy(&mut sys::input(), &mut std::io::sink()).map(drop)?)
    }
}

/// The answer has the ports that were not reached in time, each with the reason.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReachPorts {
    /// Those that [`HoldPorts`] answers on.
    pub held: Vec<Port>,
    /// Those of services that may be stopped, so that a refusal counts as reached.
    pub others: Vec<Port>,
    pub seconds: u64,
}

impl Request for ReachPorts {
    const NAME: &'static str = "reach-ports";
    type Response = Vec<(Port, String)>;

    fn run(self) -> Result<Self::Response> {
        let end = Instant::now() + Duration::from_secs(self.seconds);
        let reach = async |(port, is_held): (Port, bool)| loop {
            match timeout(ATTEMPT, port.knock()).await.unwrap_or(Err(ErrorKind::TimedOut.into())) {
                Ok(()) => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionRefused && !is_held => return None,
                Err(error) if Instant::now() > end => return Some((port, error.kind().to_string())),
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        };
        let all = self.held.iter().map(|port| (*port, true)).chain(self.others.iter().map(|port| (*port, false)));
        Ok(block_on(
            futures::stream::iter(all).map(reach).buffered(CONCURRENCY).filter_map(std::future::ready).collect(),
        ))
    }
}

impl Port {
    fn socket(self) -> SocketAddr {
        (self.address, self.number).into()
    }

    /// A port that is in use has an answer already.
    fn answer(self) -> std::io::Result<()> {
        if !self.is_udp {
            return std::net::TcpListener::bind(self.socket())?.incoming().try_for_each(|client| client.map(drop));
        }
        let socket = std::net::UdpSocket::bind(self.socket())?;
        loop {
            socket.send_to(&[0], socket.recv_from(&mut [0])?.1)?;
        }
    }

    async fn knock(self) -> std::io::Result<()> {
        if !self.is_udp {
            return TcpStream::connect(self.socket()).await.map(drop);
        }
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
        socket.connect(self.socket()).await?;
        socket.send(&[0]).await?;
        socket.recv(&mut [0]).await.map(drop)
    }
}
