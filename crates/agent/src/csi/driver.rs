//! What the controller and the node share: mounting a share out of sight, and work that cannot hold up other work.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use rustix::mount::UnmountFlags;

use super::grpc::{Answer, Code, Status};
use super::volume::Parameters;
use crate::nfs::statd::Statd;
use crate::nfs::{self, Options, Share};

pub struct Driver {
    /// For volumes that name no other.
    pub share: Option<Share>,
    pub mount_options: Vec<String>,
    pub nested_names: bool,
    pub statd: Statd,
    busy: Mutex<HashSet<String>>,
}

/// A share that is mounted in a folder of ours until this is dropped.
pub struct Visit(PathBuf);

/// The sole right to work on one volume or one target.
pub struct Turn(Arc<Driver>, String);

impl Driver {
    pub fn new(share: Option<Share>, mount_options: Vec<String>, nested_names: bool, state: &Path) -> Arc<Self> {
        Arc::new(Self { share, mount_options, nested_names, statd: Statd::new(state), busy: Mutex::default() })
    }

    /// The plug-in's own, and then the volume's.
    pub fn options(&self, parameters: &Parameters, flags: &[String]) -> Options {
        Options::parse(self.mount_options.iter().chain(&parameters.mount_options).chain(flags))
    }

    pub fn visit(&self, share: &Share, options: &Options) -> anyhow::Result<Visit> {
        // Not a `TempDir`, which would remove all that is below it.
        let visit = Visit(tempfile::tempdir().context("could not make a folder to mount in")?.keep());
        nfs::mount(share, &visit.0, options, || self.statd.ensure()).map(|()| visit)
    }

    pub fn turn(self: &Arc<Self>, what: String) -> Answer<Turn> {
        match self.busy.lock().expect("never held across a panic").insert(what.clone()) {
            true => Ok(Turn(self.clone(), what)),
            false => Err(Status(Code::Aborted, format!("an earlier request about {what} has not ended yet"))),
        }
    }
}

impl Visit {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let _ = rustix::mount::unmount(&self.0, UnmountFlags::DETACH);
        let _ = std::fs::remove_dir(&self.0);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.busy.lock().expect("never held across a panic").remove(&self.1);
    }
}

/// On a thread of its own, which a dead server may keep for ever. After `seconds` it is left to itself.
pub async fn aside<T: Send + 'static>(
    what: &str,
    seconds: u64,
    work: impl FnOnce() -> Answer<T> + Send + 'static,
) -> Answer<T> {
    let late = |_| {
        Status(
            Code::DeadlineExceeded,
            format!("{what} has taken {seconds} s: the server is slow, or cannot be reached"),
        )
    };
    tokio::time::timeout(Duration::from_secs(seconds), crate::aside(|| Ok(work()))).await.map_err(late)??
}

pub fn require(fields: &[(&str, bool)]) -> Answer<()> {
    fields
        .iter()
        .find(|(_, is_empty)| *is_empty)
        .map_or(Ok(()), |(name, _)| Err(Status::invalid(format!("the request has no {name}"))))
}
