//! The cache: files named by their SHA-256, and an index from each recipe, a digest of inputs, to its result.
//!
//! ```text
//! blobs/DIGEST     checked on the way in, and again on every use
//! made/RECIPE      what a recipe gave last time, as JSON
//! imported/DIGEST  an empty file: that blob came from a file, and perhaps cannot be fetched here
//! work/RECIPE/     a download or a build in progress, under the lock work/RECIPE.lock
//! ```
//!
//! All of it can be made or imported again, so anything unreadable counts as absent.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Digest, Error, Result};

#[derive(Debug, Clone)]
pub struct Cache {
    root: PathBuf,
}

/// A lock on one recipe, and a directory to work in.
pub(crate) struct Workspace {
    pub dir: PathBuf,
    _lock: File,
}

/// Runs work that would stall other tasks on a thread of its own.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

impl Cache {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn from_env() -> Result<Self> {
        let set = |name| std::env::var_os(name).and_then(|value| std::path::absolute(value).ok());
        set("KUBEWRIGHT_CACHE")
            .or_else(|| Some(set("LIMAROOT")?.join("packages")))
            .or_else(|| Some(etcetera::base_strategy::choose_native_strategy().ok()?.cache_dir().join("kubewright")))
            .map(Self::new)
            .ok_or(Error::NoHome)
    }

    /// The path of the file with this digest, once its content has been verified. A damaged file is removed.
    pub(crate) async fn find(&self, digest: Digest) -> Result<Option<PathBuf>> {
        let path = self.blob(digest);
        blocking(move || match Digest::of_file(&path) {
            Ok(found) if found == digest => Ok(Some(path)),
            Ok(_) => fs::remove_file(&path).map(|()| None).map_err(Error::io("remove the damaged file", &path)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io("read", &path)(error)),
        })
        .await
    }

    pub(crate) async fn checked(&self, digest: Digest) -> Result<PathBuf> {
        self.find(digest).await?.ok_or_else(|| Error::Lost { path: self.blob(digest) })
    }

    /// The one file that a recipe gave, if it is still there and undamaged.
    pub(crate) async fn indexed(&self, recipe: Digest) -> Result<Option<Digest>> {
        let Some(digest) = self.read_index(recipe) else { return Ok(None) };
        Ok(self.find(digest).await?.map(|_| digest))
    }

    /// As [`Self::indexed`], but one process at a time calls `make`, with an empty directory, for a missing file.
    pub(crate) async fn get_or_make<F>(&self, recipe: Digest, make: impl FnOnce(PathBuf) -> F) -> Result<Digest>
    where
        F: Future<Output = Result<Digest>>,
    {
        let workspace = self.workspace(recipe).await?;
        if let Some(digest) = self.indexed(recipe).await? {
            return Ok(digest);
        }
        let scratch = workspace.scratch()?;
        let digest = make(scratch.path().to_owned()).await?;
        self.write_index(recipe, &digest).map(|()| digest)
    }

    /// A small file that [`Self::remember`] was given.
    pub async fn recall(&self, recipe: Digest) -> Result<Option<Vec<u8>>> {
        let read = |digest| fs::read(self.blob(digest)).map_err(Error::io("read", &self.blob(digest)));
        self.indexed(recipe).await?.map(read).transpose()
    }

    /// Unless the cache has one already.
    pub async fn remember(&self, recipe: Digest, content: &[u8]) -> Result<()> {
        let make = async |scratch: PathBuf| self.write(&scratch, |mut out| out.write_all(content).and(out.flush()));
        self.get_or_make(recipe, make).await.map(drop)
    }

    /// As [`Self::indexed`], without reading the file.
    pub(crate) fn has_indexed(&self, recipe: Digest) -> bool {
        self.read_index(recipe).is_some_and(|digest| self.blob(digest).exists())
    }

    /// Writes a file in a workspace's directory, and moves it into the cache.
    pub(crate) fn write(&self, dir: &Path, write: impl FnOnce(BufWriter<File>) -> io::Result<()>) -> Result<Digest> {
        let path = dir.join("new");
        File::create(&path).and_then(|file| write(BufWriter::new(file))).map_err(Error::io("write", &path))?;
        self.keep(&path)
    }

    pub(crate) async fn open(&self, digest: Digest) -> Result<tokio::fs::File> {
        let path = self.checked(digest).await?;
        tokio::fs::File::open(&path).await.map_err(Error::io("open", &path))
    }

    /// Moves a finished file from a workspace into the cache.
    pub(crate) fn keep(&self, file: &Path) -> Result<Digest> {
        let digest = Digest::of_file(file).map_err(Error::io("read", file))?;
        self.keep_as(file, digest).map(|_| digest)
    }

    pub(crate) fn keep_as(&self, file: &Path, digest: Digest) -> Result<PathBuf> {
        self.subdirectory("blobs")?;
        let path = self.blob(digest);
        fs::rename(file, &path).map_err(Error::io("write", &path))?;
        Ok(path)
    }

    pub(crate) fn read_index<T: DeserializeOwned>(&self, recipe: Digest) -> Option<T> {
        serde_json::from_slice(&fs::read(self.root.join("made").join(recipe.to_string())).ok()?).ok()
    }

    pub(crate) fn write_index(&self, recipe: Digest, indexed: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec_pretty(indexed).expect("maps with text keys always serialize");
        Ok(kw_state::write_atomically(&self.subdirectory("made")?.join(recipe.to_string()), &json)?)
    }

    pub fn mark_imported(&self, digest: Digest) -> Result<()> {
        let path = self.subdirectory("imported")?.join(digest.to_string());
        fs::write(&path, "").map_err(Error::io("write", &path))
    }

    pub(crate) fn remove(&self, digest: Digest) -> Result<()> {
        let _ = fs::remove_file(self.root.join("imported").join(digest.to_string()));
        fs::remove_file(self.blob(digest)).map_err(Error::io("remove", &self.blob(digest)))
    }

    /// Waits for any other process that is working on `recipe`. Its partial files are kept, to resume from.
    pub(crate) async fn workspace(&self, recipe: Digest) -> Result<Workspace> {
        let dir = self.subdirectory("work")?.join(recipe.to_string());
        blocking(move || {
            let path = dir.with_extension("lock");
            let lock =
                File::create(&path).and_then(|file| file.lock().map(|()| file)).map_err(Error::io("lock", &path))?;
            fs::create_dir_all(&dir).map_err(Error::io("create", &dir))?;
            Ok(Workspace { dir, _lock: lock })
        })
        .await
    }

    /// The digests that name the files in one of the cache's directories. Other files are ignored.
    pub(crate) fn list(&self, dir: &str) -> Vec<Digest> {
        let entries = fs::read_dir(self.root.join(dir)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()?.try_into().ok()).collect()
    }

    pub(crate) fn blob(&self, digest: Digest) -> PathBuf {
        self.root.join("blobs").join(digest.to_string())
    }

    fn subdirectory(&self, name: &str) -> Result<PathBuf> {
        let dir = self.root.join(name);
        fs::create_dir_all(&dir).map_err(Error::io("create", &dir))?;
        Ok(dir)
    }
}

impl Workspace {
    /// An empty directory that is removed when the returned value is dropped, on failure too.
    pub fn scratch(&self) -> Result<tempfile::TempDir> {
        let clear = || {
            fs::remove_dir_all(&self.dir)?;
            fs::create_dir(&self.dir)?;
            tempfile::tempdir_in(&self.dir)
        };
        clear().map_err(Error::io("clear", &self.dir))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // A directory that holds part of a download stays.
        let _ = fs::remove_dir(&self.dir);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_file_that_changed_in_the_store_is_never_handed_out() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(root.path().to_owned());
        let file = root.path().join("new");
        fs::write(&file, "content").unwrap();
        let digest = cache.keep(&file).unwrap();
        let path = cache.find(digest).await.unwrap().unwrap();

        fs::write(&path, "c0ntent").unwrap();
        let message = cache.open(digest).await.unwrap_err().to_string();
        insta::assert_snapshot!(message.replace(path.to_str().unwrap(), "PATH"), @"PATH is missing from the cache, or damaged");
        assert!(!path.exists());
    }
}
