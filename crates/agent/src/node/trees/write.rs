//! Changing trees of files.

use std::collections::BTreeSet;
use std::io::{BufRead, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::entry::{Entry, FileAction, FileChange, Kind, attributes};
use crate::node::Request;
use crate::node::sys::{Run, cmd, fs, input, mounts_in, remove};
use crate::records;

const BLOCK: usize = 256 << 10;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

/// Makes each [`FileChange`] that follows the request. It writes through no link, and in no mount below a root.
#[derive(Debug, Serialize, Deserialize)]
pub struct WriteTrees {
    pub roots: Vec<PathBuf>,
}

impl Request for WriteTrees {
    const NAME: &'static str = "write-trees";
    type Response = ();

    fn run(self) -> Result<()> {
        self.read_from(&mut input().lock())?;
        let roots = self.roots.iter().filter(|root| root.exists());
        roots.into_iter().try_for_each(|root| cmd!("sync", "-f", root).run().map(drop))
    }
}

impl WriteTrees {
    pub fn read_from(&self, input: &mut impl BufRead) -> Result<()> {
        let mut mounts = self.roots.iter().map(|root| mounts_in(root)).collect::<Result<Vec<_>>>()?.concat();
        mounts.retain(|point| !self.roots.contains(point));
        let mut near_the_top = BTreeSet::new();
        while let Some(change) = records::read::<FileChange>(input)? {
            let (entry, path) = (&change.entry, change.entry.path());
            let root = self.root_of(path, &mounts)?;
            if entry.kind() == Kind::HardLink {
                self.root_of(entry.target(), &mounts)?;
            }
            match change.action() {
                FileAction::Remove => remove(path),
                FileAction::Adjust => adjust(entry),
                FileAction::Put => put(entry, input).and_then(|()| adjust(entry)),
            }
            .with_context(|| format!("could not restore {}", path.display()))?;
            if change.action() == FileAction::Put && path.components().count() <= root.components().count() + 3 {
                near_the_top.insert((root, path.to_owned()));
            }
        }
        #[cfg(target_os = "linux")]
        for (root, path) in near_the_top {
            crate::volumes::VolumeDirs::new(root.to_owned()).accept_restored(&path)?;
        }
        Ok(())
    }

    fn root_of(&self, path: &Path, mounts: &[PathBuf]) -> Result<&Path> {
        let refusal = || format!("{} is outside the volumes, or behind a link or a mount", path.display());
        let root = self.roots.iter().find(|root| path.starts_with(root)).with_context(refusal)?;
        let parent = path.file_name().and(path.parent()).with_context(refusal)?;
        if path == root {
            fs::create_dir_all(parent)?;
        }
        ensure!(fs::canonicalize(parent)? == parent && !mounts.iter().any(|point| path.starts_with(point)), refusal());
        Ok(root)
    }
}

fn put(entry: &Entry, input: &mut impl Read) -> Result<()> {
    let path = entry.path();
    let staged = (entry.kind() == Kind::File).then(|| receive(entry, input)).transpose()?;
    remove(path)?;
    match entry.kind() {
        Kind::File => drop(staged.map(|file| file.persist(path)).transpose()?),
        Kind::Directory => fs::create_dir(path)?,
        Kind::SymbolicLink => fs::os::unix::fs::symlink(entry.target(), path)?,
        Kind::HardLink => fs::hard_link(entry.target(), path)?,
        #[cfg(target_os = "linux")]
        Kind::Special(kind) => rustix::fs::mknodat(CWD, path, kind, rustix::fs::Mode::empty(), entry.device)?,
        #[cfg(not(target_os = "linux"))]
        Kind::Special(_) => anyhow::bail!("only Linux has such files"),
    }
    Ok(())
}

/// Blocks of zeros become holes.
fn receive(entry: &Entry, input: &mut impl Read) -> Result<tempfile::NamedTempFile> {
    let (staged, mut hasher) = (crate::files::stage(entry.path())?, Sha256::new());
    let mut block = vec![0; entry.size.min(BLOCK as u64) as usize];
    for offset in (0..entry.size).step_by(BLOCK) {
        let block = &mut block[..(entry.size - offset).min(BLOCK as u64) as usize];
        input.read_exact(block)?;
        hasher.update(&*block);
        if *block != ZEROS[..block.len()] {
            staged.as_file().write_all_at(block, offset)?;
        }
    }
    ensure!(records::read_array::<32>(input)? == *hasher.finalize(), "the snapshot's copy is damaged");
    staged.as_file().set_len(entry.size)?;
    Ok(staged)
}

/// In this order, since a new owner clears capabilities and the set-user-ID bit.
fn adjust(entry: &Entry) -> Result<()> {
    let path = entry.path();
    if entry.kind() == Kind::HardLink {
        return Ok(());
    }
    std::os::unix::fs::lchown(path, Some(entry.uid), Some(entry.gid))?;
    for old in attributes(path)? {
        rustix::fs::lremovexattr(path, old.name)?;
    }
    for own in &entry.attributes {
        rustix::fs::lsetxattr(path, own.name.as_slice(), &own.value, XattrFlags::empty())?;
    }
    if !path.is_symlink() {
        fs::set_permissions(path, PermissionsExt::from_mode(entry.mode))?;
    }
    if entry.kind() == Kind::File {
        let time = Timespec { tv_sec: entry.modified_seconds, tv_nsec: entry.modified_nanoseconds.into() };
        let times = Timestamps { last_access: time, last_modification: time };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}
