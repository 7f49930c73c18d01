//! Locks that the kernel releases when their holder dies.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::path::Path;

use crate::{Error, Result};

#[derive(Debug)]
pub struct Lock {
    _file: File,
}

impl Lock {
    /// Takes the lock, or returns what its holder says of itself.
    pub(crate) fn attempt(path: &Path, purpose: &str) -> Result<std::result::Result<Self, String>> {
        let mut file = open(path)?;
        match file.try_lock() {
            Ok(()) => {
                // The note is a courtesy, and a full disk must not prevent `delete cluster`.
                let _ = file.set_len(0).and_then(|()| write!(file, "`{purpose}`, process {}", std::process::id()));
                Ok(Ok(Self { _file: file }))
            }
            Err(TryLockError::WouldBlock) => {
                let mut holder = String::new();
                let _ = file.read_to_string(&mut holder);
                Ok(Err(if holder.is_empty() { "it has only just begun".to_owned() } else { holder }))
            }
            Err(TryLockError::Error(error)) => Err(Error::io("lock", path)(error)),
        }
    }

    pub(crate) fn wait(path: &Path) -> Result<Self> {
        let file = open(path)?;
        file.lock().map_err(Error::io("lock", path))?;
        Ok(Self { _file: file })
    }
}

fn open(path: &Path) -> Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path).map_err(Error::io("open", path))
}
