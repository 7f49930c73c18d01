//! Getting a node ready to be paused, so that nothing takes it for dead when it wakes.

use std::net::SocketAddrV4;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Request;
use super::freeze::CONTROLLER_MANAGER;
use super::sys::{Run, block_on, say, tool};
use crate::pods::Runtime;

const TABLE: &str = "ip kubewright-paused";
const TICK: Duration = Duration::from_millis(50);
/// By then the caller has failed to pause the node.
const MOST_TICKS: usize = 100;
/// A tick that lasts this long has been a pause.
const PAUSE: Duration = Duration::from_millis(400);
/// Long enough for a kubelet that has woken to hear from its runtime.
const WAKING: Duration = Duration::from_millis(400);

/// A conversation: the agent prints a line when the node may be paused, and ends by itself once the node has woken.
///
/// A kubelet that wakes would report that its runtime has long been silent, so it is kept from the API until it knows
/// better. A controller manager would find every lease run out, so a new one is started then.
#[derive(Debug, Serialize, Deserialize)]
pub struct PrepareToPause {
    pub packages: PathBuf,
    pub runtime_socket: PathBuf,
    /// Where this node's kubelet reaches the API.
    pub api: SocketAddrV4,
}

impl Request for PrepareToPause {
    const NAME: &'static str = "prepare-to-pause";
    type Response = ();

    fn run(self) -> Result<()> {
        let nft = |script: String| tool(&self.packages, "nft").args(["--file", "-"]).feed(script.as_bytes()).map(drop);
        let rule = format!("ip daddr {} tcp dport {} reject with tcp reset", self.api.ip(), self.api.port());
        nft(format!("table {TABLE} {{\nchain output {{\ntype filter hook output priority -200\n{rule}\n}}\n}}\n"))?;
        let slept = self.sleep();
        nft(format!("add table {TABLE}\ndelete table {TABLE}\n")).and(slept)
    }
}

impl PrepareToPause {
    fn sleep(&self) -> Result<()> {
        let runtime = block_on(Runtime::connect(&self.runtime_socket))?;
        for (_, containers) in
            block_on(runtime.pods())?.iter().filter(|own| own.0.component() == Some(CONTROLLER_MANAGER))
        {
            containers.iter().try_for_each(|container| block_on(runtime.remove_container(container)))?;
        }
        let mut last = Instant::now();
        say(&())?;
        let was_paused = |_| {
            std::thread::sleep(TICK);
            std::mem::replace(&mut last, Instant::now()).elapsed() > PAUSE
        };
        if (0..MOST_TICKS).any(was_paused) {
            std::thread::sleep(WAKING);
        }
        Ok(())
    }
}
