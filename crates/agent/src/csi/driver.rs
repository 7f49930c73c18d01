//! What the controller and the node service have in common: temporary mounts, locks and time limits.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::mount::UnmountFlags;
use tonic::Status;

use super::dir::Dir;
use super::volume::{Location, Parameters, leads_out};
use crate::nfs::statd::Statd;
use crate::nfs::{self, Options, Share};

pub const NO_BLOCKS: &str = "a volume on NFS is a directory, and cannot be a block device";

pub struct Driver {
    /// For volumes that name no other.
    pub share: Option<Share>,
    pub mount_options: Vec<String>,
    pub nested_names: bool,
    pub statd: Statd,
    busy: Mutex<HashSet<String>>,
}

/// A share that is mounted in a temporary directory until this is dropped.
pub struct TemporaryMount(PathBuf);

/// A lock on one volume or one target path.
pub struct VolumeLock(Arc<Driver>, String);

impl Driver {
    pub fn new(share: Option<Share>, mount_options: Vec<String>, nested_names: bool, state: &Path) -> Arc<Self> {
        Arc::new(Self { share, mount_options, nested_names, statd: Statd::new(state), busy: Mutex::default() })
    }

    /// The plugin's own, and then the volume's.
    pub fn options(&self, parameters: &Parameters, flags: &[String]) -> Options {
        Options::parse(self.mount_options.iter().chain(&parameters.mount_options).chain(flags))
    }

    pub fn mount_privately(&self, share: &Share, options: &Options) -> Result<TemporaryMount> {
        // Not a `TempDir`, which would remove all that is below it.
        let mounted = TemporaryMount(tempfile::tempdir().context("could not make a directory to mount in")?.keep());
        nfs::mount(share, &mounted.0, options, || self.statd.ensure()).map(|()| mounted)
    }

    pub fn lock(self: &Arc<Self>, what: String) -> Result<VolumeLock> {
        match self.busy.lock().expect("never held across a panic").insert(what.clone()) {
            true => Ok(VolumeLock(self.clone(), what)),
            false => bail!(Status::aborted(format!("an earlier request about {what} has not ended yet"))),
        }
    }
}

impl TemporaryMount {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TemporaryMount {
    fn drop(&mut self) {
        let _ = rustix::mount::unmount(&self.0, UnmountFlags::DETACH);
        let _ = std::fs::remove_dir(&self.0);
    }
}

impl Drop for VolumeLock {
    fn drop(&mut self) {
        self.0.busy.lock().expect("never held across a panic").remove(&self.1);
    }
}

/// On a thread of its own, which a dead server may keep for ever. After `seconds` it is left to itself.
pub async fn aside<T: Send + 'static>(
    what: &str,
    seconds: u64,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let late = format!("{what} has taken {seconds} s: the server is slow, or cannot be reached");
    let outcome = tokio::time::timeout(Duration::from_secs(seconds), crate::aside(work)).await;
    outcome.map_err(|_| Status::deadline_exceeded(late))?
}

/// The volume's own directory, below the top of its share.
pub fn open(top: &Dir, Location { share, dir, .. }: &Location) -> Result<Dir> {
    let shown = dir.as_ref().map(ToString::to_string).unwrap_or_default();
    top.walk(dir.as_ref().map_or(&[], |dir| dir.parts()), false).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Status::not_found(format!("{share} has no directory {shown}")).into(),
        ErrorKind::NotADirectory => Status::invalid_argument(leads_out(share, &shown)).into(),
        _ => anyhow!("could not open {shown} in {share}: {error}"),
    })
}

pub fn require(fields: &[(&str, bool)]) -> Result<()> {
    let missing = fields.iter().find(|(_, is_empty)| *is_empty);
    missing.map_or(Ok(()), |(name, _)| bail!(Status::invalid_argument(format!("the request has no {name}"))))
}
