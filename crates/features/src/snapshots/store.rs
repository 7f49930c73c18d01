//! A snapshot on this machine: a private directory that appears whole or not at all, and is never changed.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use kw_packages::Architecture;
use kw_spec::SnapshotName;
use kw_state::{ClusterDir, Home};
use rustix::fs::{CWD, RenameFlags};
use time::OffsetDateTime;

use crate::prelude::*;

pub(super) const MANIFEST: &str = "snapshot.json";
pub(super) const OBJECTS: &str = "objects";

/// It is stored, so a field that is added needs a default.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    /// Tells the cluster that it was taken of from every other. An exported one has none.
    pub origin: Option<Digest>,
    #[serde(with = "time::serde::rfc3339")]
    pub taken: OffsetDateTime,
    pub architecture: Architecture,
    /// Without what leads to this machine.
    pub spec: Cluster,
    pub objects: Digest,
    pub volumes: Vec<Part>,
    pub images: Vec<Image>,
}

/// The files of one node's volumes, or with no node, of those that all nodes share.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Part {
    pub node: Option<NodeName>,
    pub roots: Vec<PathBuf>,
    /// Some PersistentVolume is among them.
    pub used: bool,
    pub bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    pub id: String,
    pub nodes: Vec<NodeName>,
    pub bytes: u64,
}

pub(super) fn part_file(index: usize) -> String {
    format!("volumes-{index}")
}

pub(super) fn image_file(index: usize) -> String {
    format!("image-{index}.tar")
}

pub(super) fn identity(state: &ClusterState) -> Digest {
    Digest::of_value(&(&state.id, state.created.unix_timestamp()))
}

impl Manifest {
    /// The files of its volumes and its images, with their sizes.
    pub(super) fn bulk(&self) -> impl Iterator<Item = (String, u64)> {
        let parts = self.volumes.iter().enumerate().map(|(index, part)| (part_file(index), part.bytes));
        parts.chain(self.images.iter().enumerate().map(|(index, image)| (image_file(index), image.bytes)))
    }
}

/// A cluster's snapshots that have no name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Own {
    /// Its objects as its creation left them.
    Created,
    /// The snapshot that it is a clone of.
    Origin,
}

impl Own {
    pub(super) fn dir(self, cluster: &ClusterDir) -> PathBuf {
        cluster.own_snapshots().join(format!("{self:?}").to_lowercase())
    }

    pub fn open(self, cluster: &ClusterDir) -> Result<Option<Snapshot>> {
        let dir = self.dir(cluster);
        dir.exists().then(|| Snapshot::open(dir, None)).transpose()
    }
}

#[derive(Debug)]
pub struct Snapshot {
    pub name: Option<SnapshotName>,
    pub manifest: Manifest,
    dir: PathBuf,
    /// A shared lock, which keeps it from being replaced or deleted.
    _in_use: File,
    /// Where one from a file was unpacked.
    pub(super) scratch: Option<tempfile::TempDir>,
}

impl Snapshot {
    pub fn names(home: &Home) -> Vec<SnapshotName> {
        let entries = fs::read_dir(home.snapshots()).into_iter().flatten().flatten();
        let mut names: Vec<SnapshotName> = entries.filter_map(|own| own.file_name().to_str()?.parse().ok()).collect();
        names.retain(|name| Self::exists(home, name));
        names.sort();
        names
    }

    pub fn exists(home: &Home, name: &SnapshotName) -> bool {
        named_dir(home, name).join(MANIFEST).exists()
    }

    pub fn named(home: &Home, name: &SnapshotName) -> Result<Self> {
        if !Self::exists(home, name) {
            return Err(Error::failed(
                format!("there is no snapshot named {name}"),
                "`kubewright get snapshots` lists them",
            ));
        }
        Self::open(named_dir(home, name), Some(name.clone()))
    }

    pub(super) fn open(dir: PathBuf, name: Option<SnapshotName>) -> Result<Self> {
        let path = dir.join(MANIFEST);
        let read = || {
            let file = File::open(&path)?;
            file.lock_shared()?;
            Ok((file, fs::read(&path)?))
        };
        let (_in_use, bytes) = read().map_err(kw_state::Error::io("read", &path))?;
        Ok(Self { name, manifest: kw_state::decode(&path, &bytes)?, dir, _in_use, scratch: None })
    }

    /// A file that was cut short would pass for a snapshot that has less. Volumes' files have digests of their own.
    pub fn check(&self) -> Result<()> {
        let damaged = |file: &str| kw_state::Error::Damaged {
            path: self.path(file),
            reason: "it is missing, or is not as it was written".to_owned(),
        };
        if Digest::of_file(&self.path(OBJECTS)).ok() != Some(self.manifest.objects) {
            return Err(damaged(OBJECTS).into());
        }
        let differs = |(file, bytes): &(String, u64)| !self.path(file).metadata().is_ok_and(|own| own.len() == *bytes);
        self.manifest.bulk().find(differs).map_or(Ok(()), |(file, _)| Err(damaged(&file).into()))
    }

    /// Returns whether there was one.
    pub fn delete(home: &Home, name: &SnapshotName) -> Result<bool> {
        let dir = named_dir(home, name);
        if !dir.exists() {
            return Ok(false);
        }
        let _unused = claim(&dir)?;
        // Without its manifest it is no snapshot, whatever else is left.
        let _ = fs::remove_file(dir.join(MANIFEST));
        fs::remove_dir_all(&dir).map(|()| true).map_err(|error| kw_state::Error::io("remove", &dir)(error).into())
    }

    pub(super) fn path(&self, file: &str) -> PathBuf {
        self.dir.join(file)
    }

    pub(super) fn file(&self, file: &str) -> Result<File> {
        Ok(File::open(self.path(file)).map_err(kw_state::Error::io("open", &self.path(file)))?)
    }

    pub fn bytes(&self) -> u64 {
        self.path(OBJECTS).metadata().map_or(0, |own| own.len()) + self.manifest.bulk().map(|own| own.1).sum::<u64>()
    }

    /// In words that follow "back to".
    pub fn title(&self) -> String {
        self.name.as_ref().map_or("how its creation left it".to_owned(), |name| format!("snapshot {name}"))
    }

    /// Whether it was taken of another cluster, whose keys and addresses this one does not have.
    pub(super) fn is_foreign_to(&self, state: &ClusterState) -> bool {
        self.manifest.origin != Some(identity(state))
    }
}

pub(super) fn named_dir(home: &Home, name: &SnapshotName) -> PathBuf {
    home.snapshots().join(name.as_str())
}

/// Keeps others from beginning to use the snapshot in `dir`, and fails if one does.
fn claim(dir: &Path) -> Result<Option<File>> {
    let Ok(file) = File::open(dir.join(MANIFEST)) else { return Ok(None) };
    let busy =
        |_| Error::failed("another command is using that snapshot", "wait for it to end, and run this one again");
    file.try_lock().map(|()| Some(file)).map_err(busy)
}

/// A snapshot that is being written, under its cluster's lock. The next one clears what a killed command has left.
pub(super) struct Staged(PathBuf);

impl Staged {
    pub fn new(cluster: &ClusterDir, purpose: &str) -> Result<Self> {
        let dir = cluster.own_snapshots().join(format!("new-{purpose}"));
        let _ = fs::remove_dir_all(&dir);
        kw_state::make_private_dir(&dir)?;
        Ok(Self(dir))
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.join(file)
    }

    pub fn create(&self, file: &str) -> Result<File> {
        Ok(create_private(&self.path(file)).map_err(kw_state::Error::io("create", &self.path(file)))?)
    }

    /// In place of any snapshot that is there.
    pub fn commit(self, manifest: &Manifest, to: &Path) -> Result<()> {
        kw_state::write_atomically(&self.path(MANIFEST), &kw_state::encode(manifest))?;
        let parent = to.parent().expect("a snapshot is in a directory");
        kw_state::make_private_dir(parent)?;
        let _unused = claim(to)?;
        let rename = || {
            fs::read_dir(&self.0)?.try_for_each(|entry| File::open(entry?.path())?.sync_all())?;
            match fs::rename(&self.0, to) {
                Err(error) if matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) => {
                    rustix::fs::renameat_with(CWD, &self.0, CWD, to, RenameFlags::EXCHANGE)?
                }
                renamed => renamed?,
            }
            File::open(parent)?.sync_all()
        };
        Ok(rename().map_err(kw_state::Error::io("write", to))?)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

pub(super) fn create_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}
