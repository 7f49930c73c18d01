//! Mounting volumes for tasks, and unmounting them whether or not their server lives.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags};
use tonic::Status;

use super::dir::Dir;
use super::driver::{Driver, NO_BLOCKS, aside, open, require};
use super::messages::*;
use super::volume::{Location, Parameters};
use crate::nfs::table;

const MOUNT_SECONDS: u64 = 100;
const SECONDS: u64 = 10;

fn mounted_at(target: &Path) -> Result<Option<table::Mounted>> {
    table::mounted_at(target).context("could not list the mounts")
}

fn is_mounted(target: &Path) -> Result<bool> {
    Ok(mounted_at(target)?.is_some())
}

/// Changes only the top directory: its content is the application's, and a server that squashes root may hide it.
fn give_access(dir: &Dir, mode: Option<u32>, group: Option<u32>) -> io::Result<()> {
    let found = dir.stat()?;
    group.filter(|gid| *gid != found.st_gid).map_or(Ok(()), |gid| dir.set_group(gid))?;
    dir.set_mode(mode.unwrap_or(found.st_mode & 0o7777) | group.map_or(0, |_| 0o2070))
}

impl Driver {
    pub async fn publish(self: Arc<Self>, request: NodePublishVolumeRequest) -> Result<()> {
        let NodePublishVolumeRequest { volume_id: id, target_path: target, volume_capability, .. } = request;
        require(&[("volume id", id.is_empty()), ("target path", target.is_empty())])?;
        let capability = volume_capability.ok_or(Status::invalid_argument("the request has no capability"))?;
        let read_only =
            request.readonly || capability.access_mode.is_some_and(|access| READER_ONLY_MODES.contains(&access.mode));
        let mount = capability.mount.ok_or_else(|| Status::invalid_argument(NO_BLOCKS))?;
        let known = Parameters::read(&request.volume_context, false).map_err(Status::invalid_argument)?;
        let location = Location::find(&id, &known, self.share.as_ref()).map_err(Status::invalid_argument)?;
        let mut options = self.options(&known, &mount.mount_flags);
        options.flags |= if read_only { MountFlags::RDONLY } else { MountFlags::empty() };

        let (_lock, target) = (self.lock(target.clone())?, PathBuf::from(target));
        if let Some(found) = mounted_at(&target)? {
            let access = if found.is_read_only { "read-only" } else { "read-write" };
            ensure!(
                found.is_read_only == options.flags.contains(MountFlags::RDONLY),
                Status::already_exists(format!("{} is mounted {access} already", target.display()))
            );
            return Ok(());
        }
        // All that waits for the server comes first. A result that is too late is dropped, and the target untouched.
        let (mounted, dir) = aside("mounting the volume", MOUNT_SECONDS, move || {
            let mounted = self.mount_privately(&location.share, &options)?;
            let dir = open(&Dir::open(mounted.path()).context("could not open the share")?, &location)?;
            if !options.flags.contains(MountFlags::RDONLY)
                && let Err(error) = give_access(&dir, known.mount_permissions, mount.volume_mount_group.parse().ok())
            {
                tracing::warn!("volume {id} keeps its group and its mode: {error}");
            }
            Ok((mounted, dir))
        })
        .await?;
        aside("mounting the volume", SECONDS, move || {
            let _mounted = mounted;
            let bind =
                std::fs::create_dir_all(&target).and_then(|()| Ok(rustix::mount::mount_bind(dir.path(), &target)?));
            bind.with_context(|| format!("could not mount at {}", target.display()))
        })
        .await
    }

    pub async fn unpublish(self: Arc<Self>, request: NodeUnpublishVolumeRequest) -> Result<()> {
        let NodeUnpublishVolumeRequest { volume_id: id, target_path: target } = request;
        require(&[("volume id", id.is_empty()), ("target path", target.is_empty())])?;
        let (_lock, target) = (self.lock(target.clone())?, PathBuf::from(target));
        // The kernel takes a mount away first, and then waits for the server to take its last writes.
        for flags in [UnmountFlags::empty(), UnmountFlags::DETACH] {
            if is_mounted(&target)? {
                let target = target.clone();
                let unmount = move || match rustix::mount::unmount(&target, flags | UnmountFlags::NOFOLLOW) {
                    Ok(()) | Err(Errno::BUSY) => Ok(()),
                    Err(errno) => bail!("could not unmount {}: {errno}", target.display()),
                };
                if let Err(error) = aside("unmounting", SECONDS, unmount).await {
                    tracing::warn!("{}", super::grpc::status(error).message());
                }
            }
        }
        ensure!(!is_mounted(&target)?, "{} is still mounted", target.display());
        match std::fs::remove_dir(&target) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                bail!("could not remove {}: {error}", target.display())
            }
            _ => Ok(()),
        }
    }

    /// Of the whole share, since a directory has no size of its own.
    pub async fn statistics(self: Arc<Self>, request: NodeGetVolumeStatsRequest) -> Result<NodeGetVolumeStatsResponse> {
        let NodeGetVolumeStatsRequest { volume_id: id, volume_path: target } = request;
        require(&[("volume id", id.is_empty()), ("volume path", target.is_empty())])?;
        ensure!(is_mounted(target.as_ref())?, Status::not_found(format!("no volume is mounted at {target}")));
        // So that a dead server keeps one thread, and not one more every minute.
        let lock = self.lock(format!("the statistics of {target}"))?;
        aside("reading the statistics", SECONDS, move || {
            let (_lock, found) = (lock, rustix::fs::statvfs(&target).context("could not read the statistics")?);
            let usage = |unit, size: u64, [available, total, free]: [u64; 3]| {
                let [available, total, used] = [available, total, total.saturating_sub(free)]
                    .map(|count| count.saturating_mul(size).min(i64::MAX as u64));
                VolumeUsage { available, total, used, unit }
            };
            let bytes = usage(1, found.f_frsize, [found.f_bavail, found.f_blocks, found.f_bfree]);
            let inodes = usage(2, 1, [found.f_ffree, found.f_files, found.f_ffree]);
            Ok(NodeGetVolumeStatsResponse { usage: vec![bytes, inodes] })
        })
        .await
    }
}
