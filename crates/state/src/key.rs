//! The key that encrypts every cluster's secrets. It is kept apart from the state.

use std::io::ErrorKind;
use std::path::Path;

use age::pq::Identity;
use age::secrecy::ExposeSecret;

use crate::atomic::{make_private_dir, read_if_present, stage};
use crate::{Error, Result};

pub fn load(path: &Path) -> Result<Option<Identity>> {
    let Some(bytes) = read_if_present(path)? else { return Ok(None) };
    String::from_utf8_lossy(&bytes)
        .lines()
        .find_map(|line| line.trim().parse().ok())
        .map(Some)
        .ok_or_else(|| Error::Damaged { path: path.to_owned(), reason: "it holds no age key".to_owned() })
}

pub fn set_aside_if_damaged(path: &Path) -> Result<()> {
    let Err(Error::Damaged { .. }) = load(path) else { return Ok(()) };
    let mut names = (1..).map(|number| path.with_added_extension(format!("damaged-{number}")));
    let aside = names.find(|name| !name.exists()).expect("the numbers never end");
    std::fs::rename(path, aside).map_err(Error::io("rename", path))
}

/// Never replaces a key: when two commands race to make one, both end with the winner's.
pub fn load_or_create(path: &Path) -> Result<Identity> {
    if let Some(key) = load(path)? {
        return Ok(key);
    }
    if let Some(dir) = path.parent() {
        make_private_dir(dir)?;
    }
    let key = Identity::generate();
    let text =
        format!("# Opens the secrets of kubewright's clusters. Keep a copy.\n{}\n", key.to_string().expose_secret());
    match stage(path, text.as_bytes()).and_then(|staged| Ok(staged.persist_noclobber(path)?)) {
        Ok(_) => Ok(key),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            load(path)?.ok_or_else(|| Error::io("write", path)(error))
        }
        Err(error) => Err(Error::io("write", path)(error)),
    }
}
