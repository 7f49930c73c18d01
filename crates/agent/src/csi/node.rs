//! Mounting volumes for tasks, and unmounting them whether or not their server lives.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags};

use super::controller::NO_BLOCKS;
use super::dir::Dir;
use super::driver::{Driver, aside, require};
use super::grpc::{Answer, Code, Status};
use super::messages::{Publish, Published, Statistics, Usage};
use super::volume::{Location, Parameters};
use crate::nfs::table;

const MOUNT_SECONDS: u64 = 100;
const SECONDS: u64 = 10;

/// The volume's own folder, below the top of its share.
pub fn open(top: &Dir, Location { share, folder, .. }: &Location) -> Answer<Dir> {
    let shown = folder.as_ref().map(ToString::to_string).unwrap_or_default();
    top.walk(folder.as_ref().map_or(&[], |folder| folder.parts()), false).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Status(Code::NotFound, format!("{share} has no folder {shown}")),
        ErrorKind::NotADirectory => Status::invalid(format!(
            "in {share}, a part of {shown} is a file or a link, which may lead out of the share"
        )),
        _ => anyhow!("could not open {shown} in {share}: {error}").into(),
    })
}

fn is_mounted(target: &Path) -> Answer<bool> {
    Ok(table::is_mounted(target).context("could not list the mounts")?)
}

/// Only the top folder: what is in it is the application's, and a server that squashes root may not even show it to us.
fn give_access(folder: &Dir, mode: Option<u32>, group: Option<u32>) -> io::Result<()> {
    let found = folder.stat()?;
    group.filter(|gid| *gid != found.st_gid).map_or(Ok(()), |gid| folder.set_group(gid))?;
    folder.set_mode(mode.unwrap_or(found.st_mode & 0o7777) | group.map_or(0, |_| 0o2070))
}

impl Driver {
    pub async fn publish(
        self: Arc<Self>,
        Publish { id, target, capability, read_only, context }: Publish,
    ) -> Answer<()> {
        require(&[
            ("volume id", id.is_empty()),
            ("target path", target.is_empty()),
            ("capability", capability.is_none()),
        ])?;
        let capability = capability.unwrap_or_default();
        let read_only = read_only || capability.is_read_only();
        let mount = capability.mount.ok_or_else(|| Status::invalid(NO_BLOCKS))?;
        let known = Parameters::read(&context, false).map_err(Status::invalid)?;
        let location = Location::find(&id, &known, self.share.as_ref()).map_err(Status::invalid)?;
        let mut options = self.options(&known, &mount.flags);
        options.flags |= if read_only { MountFlags::RDONLY } else { MountFlags::empty() };

        let (_turn, target) = (self.turn(target.clone())?, PathBuf::from(target));
        if is_mounted(&target)? {
            return Ok(());
        }
        // All that waits for the server comes first. If it ends too late, its result is dropped, and the target never touched.
        let (visit, folder) = aside("mounting the volume", MOUNT_SECONDS, move || {
            let visit = self.visit(&location.share, &options)?;
            let folder = open(&Dir::open(visit.path()).context("could not open the share")?, &location)?;
            if !options.flags.contains(MountFlags::RDONLY)
                && let Err(error) = give_access(&folder, known.mount_permissions, mount.group.parse().ok())
            {
                tracing::warn!("volume {id} keeps its group and its mode: {error}");
            }
            Ok((visit, folder))
        })
        .await?;
        aside("mounting the volume", SECONDS, move || {
            let _visit = visit;
            let bind =
                std::fs::create_dir_all(&target).and_then(|()| Ok(rustix::mount::mount_bind(folder.path(), &target)?));
            Ok(bind.with_context(|| format!("could not mount at {}", target.display()))?)
        })
        .await
    }

    pub async fn unpublish(self: Arc<Self>, Published { id, target }: Published) -> Answer<()> {
        require(&[("volume id", id.is_empty()), ("target path", target.is_empty())])?;
        let (_turn, target) = (self.turn(target.clone())?, PathBuf::from(target));
        // The kernel takes a mount away first, and then waits for the server to take its last writes.
        for flags in [UnmountFlags::empty(), UnmountFlags::DETACH] {
            if is_mounted(&target)? {
                let target = target.clone();
                let unmount = move || match rustix::mount::unmount(&target, flags | UnmountFlags::NOFOLLOW) {
                    Ok(()) | Err(Errno::BUSY) => Ok(()),
                    Err(errno) => Err(anyhow!("could not unmount {}: {errno}", target.display()).into()),
                };
                let _ = aside("unmounting", SECONDS, unmount)
                    .await
                    .inspect_err(|Status(_, words)| tracing::warn!("{words}"));
            }
        }
        if is_mounted(&target)? {
            return Err(anyhow!("{} is still mounted", target.display()).into());
        }
        match std::fs::remove_dir(&target) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(anyhow!("could not remove {}: {error}", target.display()).into())
            }
            _ => Ok(()),
        }
    }

    /// Of the whole share, since a folder has no size of its own.
    pub async fn statistics(self: Arc<Self>, Published { id, target }: Published) -> Answer<Statistics> {
        require(&[("volume id", id.is_empty()), ("volume path", target.is_empty())])?;
        if !is_mounted(target.as_ref())? {
            return Err(Status(Code::NotFound, format!("no volume is mounted at {target}")));
        }
        // So that a dead server keeps one thread, and not one more every minute.
        let turn = self.turn(format!("the statistics of {target}"))?;
        aside("reading the statistics", SECONDS, move || {
            let (_turn, found) = (turn, rustix::fs::statvfs(&target).context("could not read the statistics")?);
            let usage = |unit, size: u64, [available, total, free]: [u64; 3]| {
                let [available, total, used] = [available, total, total.saturating_sub(free)]
                    .map(|count| count.saturating_mul(size).min(i64::MAX as u64));
                Usage { available, total, used, unit }
            };
            let bytes = usage(1, found.f_frsize, [found.f_bavail, found.f_blocks, found.f_bfree]);
            Ok(Statistics { usage: vec![bytes, usage(2, 1, [found.f_ffree, found.f_files, found.f_ffree])] })
        })
        .await
    }
}
