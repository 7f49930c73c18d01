//! Waiting until a node's pods can use the network.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Request;
use super::sys::{Run, block_on, cmd, poll};

/// The answer is what is still wrong when the time is up.
#[derive(Debug, Serialize, Deserialize)]
pub struct AwaitNetwork {
    /// The DNS Service, and a name that it must know.
    pub dns: SocketAddr,
    pub name: String,
    /// The program `ip`, and its flag for each of the cluster's families.
    pub ip: String,
    pub families: Vec<String>,
    /// How many other nodes it must have a route to.
    pub peers: usize,
    pub seconds: u64,
}

impl Request for AwaitNetwork {
    const NAME: &'static str = "await-network";
    type Response = Option<String>;

    fn run(self) -> Result<Option<String>> {
        let (start, limit) = (Instant::now(), Duration::from_secs(self.seconds));
        if let Err(error) = block_on(crate::dns::await_answer(self.dns, &self.name, limit)) {
            return Ok(Some(error.to_string()));
        }
        let routes = |family: &String| cmd!(self.ip, family, "route", "show", "proto", "107").printed().lines().count();
        let has_routes =
            poll(limit.saturating_sub(start.elapsed()), || self.families.iter().all(|own| routes(own) >= self.peers));
        Ok((!has_routes)
            .then(|| "DNS answers, but the kubewright-network pod has not set a route to every other node".to_owned()))
    }
}
