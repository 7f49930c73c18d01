//! Atomic writes, and directories that only their owner can enter.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Replaces `path`, so that a crash or a full disk leaves the old content or the new.
/// A file keeps its permissions, and a new one is readable by its owner only.
pub fn write_atomically(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let staged = stage(path, content)?;
        if let Ok(old) = path.metadata() {
            use std::os::unix::fs::MetadataExt;
            staged.as_file().set_permissions(old.permissions())?;
            // Only root can give a file away, and only root needs to: under sudo.
            let _ = std::os::unix::fs::fchown(staged.as_file(), Some(old.uid()), Some(old.gid()));
        }
        staged.persist(path)?;
        File::open(parent(path))?.sync_all()
    };
    write().map_err(Error::io("write", path))
}

/// A complete temporary file beside `path`.
pub(crate) fn stage(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut staged = NamedTempFile::new_in(parent(path))?;
    staged.as_file_mut().write_all(content)?;
    staged.as_file().sync_all()?;
    Ok(staged)
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn make_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::io("create", path))
}

/// One byte more than `limit` at the most, so that the caller sees that it is too long without holding it all.
pub fn read_at_most(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

pub(crate) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(std::fs::read(path)).map_err(Error::io("read", path))
}

pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
