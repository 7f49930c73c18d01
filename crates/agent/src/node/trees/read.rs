//! Reading trees of files.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use digest_io::HashReader;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use walkdir::WalkDir;

use super::entry::{Entry, Kind, attributes};
use crate::node::Request;
use crate::node::sys::{fs, mounts_in, output};
use crate::records;

/// Prints an [`Entry`] for each file, in the order of paths. It follows no link, enters no mount, and skips sockets.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadTrees {
    /// In order, and none within another.
    pub roots: Vec<PathBuf>,
    pub detail: Detail,
}

/// What follows the entry of a regular file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    Nothing,
    /// Its SHA-256.
    Digest,
    ContentAndDigest,
}

impl Request for ReadTrees {
    const NAME: &'static str = "read-trees";
    type Response = ();

    fn run(self) -> Result<()> {
        let mut out = output()?;
        self.write_to(&mut out).and_then(|()| Ok(out.flush()?))
    }
}

impl ReadTrees {
    pub fn write_to(&self, out: &mut impl Write) -> Result<()> {
        for root in self.roots.iter().filter(|root| root.symlink_metadata().is_ok()) {
            let (mounts, mut first_names) = (mounts_in(root)?, HashMap::new());
            let all = WalkDir::new(root).follow_root_links(false).sort_by_file_name().into_iter();
            for found in
                all.filter_entry(|found| found.depth() == 0 || mounts.iter().all(|point| point != found.path()))
            {
                let found = found?;
                if !found.file_type().is_socket() {
                    let path = found.path();
                    let entry = entry(path, &mut first_names).with_context(|| path.display().to_string())?;
                    records::write(out, &entry)?;
                    self.write_detail(&entry, out)?;
                }
            }
        }
        Ok(())
    }

    fn write_detail(&self, entry: &Entry, out: &mut impl Write) -> Result<()> {
        if entry.kind() != Kind::File || self.detail == Detail::Nothing {
            return Ok(());
        }
        let mut content = HashReader::<Sha256, _>::new(fs::File::open(entry.path())?.take(entry.size));
        let mut buffered = BufReader::with_capacity(entry.size.clamp(1, 256 << 10) as usize, &mut content);
        let size = match self.detail {
            Detail::ContentAndDigest => io::copy(&mut buffered, out)?,
            _ => io::copy(&mut buffered, &mut io::sink())?,
        };
        ensure!(size == entry.size, "{} was changed while it was read", entry.path().display());
        Ok(out.write_all(&content.finalize())?)
    }
}

fn entry(path: &Path, first_names: &mut HashMap<u64, Vec<u8>>) -> io::Result<Entry> {
    let (found, name) = (path.symlink_metadata()?, path.as_os_str().as_bytes().to_vec());
    let has_other_names = found.is_file() && found.nlink() > 1;
    if has_other_names {
        let first = first_names.entry(found.ino()).or_insert_with(|| name.clone());
        if *first != name {
            return Ok(Entry { name, link: first.clone(), ..Entry::default() });
        }
    }
    let (mode, uid, gid, device) = (found.mode(), found.uid(), found.gid(), found.rdev());
    let mut entry =
        Entry { name, mode, uid, gid, device, attributes: attributes(path)?, has_other_names, ..Entry::default() };
    if found.is_file() {
        (entry.modified_seconds, entry.modified_nanoseconds) = (found.mtime(), found.mtime_nsec() as u32);
        entry.size = found.len();
    } else if found.is_symlink() {
        entry.link = path.read_link()?.as_os_str().as_bytes().to_vec();
    }
    Ok(entry)
}
