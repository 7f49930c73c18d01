//! Atomic writes, which survive a power cut.

use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use tempfile::NamedTempFile;

/// An empty file beside `path`, whose missing directories are made.
pub fn stage(path: &Path) -> io::Result<NamedTempFile> {
    let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    std::fs::create_dir_all(dir)?;
    NamedTempFile::new_in(dir)
}

pub fn commit(staged: NamedTempFile, path: &Path) -> io::Result<()> {
    staged.as_file().sync_all()?;
    Ok(staged.persist(path).map(drop)?)
}

pub fn replace(path: &Path, content: &[u8], modified: Option<SystemTime>) -> io::Result<()> {
    let mut staged = stage(path)?;
    staged.write_all(content)?;
    modified.map_or(Ok(()), |time| staged.as_file().set_modified(time))?;
    commit(staged, path)
}
