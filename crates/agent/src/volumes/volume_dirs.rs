//! Volumes' directories, `NAMESPACE/PVC`, and the records of which volume made each.
//!
//! A record is `NAMESPACE/.kubewright/PVC`. It lies outside the directory, where no pod can alter it
//! and no database finds its data directory not empty.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::nfs::table;

const RECORDS: &str = ".kubewright";
/// Leaves room for a suffix within the 255 bytes of a file's name.
const LONGEST_NAME: usize = 200;

#[derive(Clone)]
pub struct VolumeDirs {
    root: PathBuf,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    Done,
    Foreign,
}

#[derive(Serialize, Deserialize)]
struct Record {
    volume: String,
    /// False between taking the name and making the directory.
    made: bool,
    /// Tells the directory from a later one of the same name, where the file system keeps such a time.
    born: Option<SystemTime>,
}

struct Place {
    dir: PathBuf,
    record: PathBuf,
}

impl VolumeDirs {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// Makes `volume`'s directory, or finds the one that it made before, and returns its relative path.
    /// `exists` says whether the cluster still has a volume of a given name.
    pub fn make(
        &self,
        namespace: &str,
        pvc: &str,
        volume: &str,
        exists: &dyn Fn(&str) -> bool,
    ) -> anyhow::Result<String> {
        let stem: String = pvc.chars().take(LONGEST_NAME).collect();
        let unique = volume.trim_start_matches("pvc-");
        let short: String = unique.chars().take(8).collect();
        let mut candidates = Vec::new();
        for name in [stem.clone(), format!("{stem}-{short}"), format!("{stem}-{unique}")] {
            let relative = format!("{namespace}/{name}");
            let place = self.place(&relative)?;
            candidates.push((place.read()?, place, relative));
        }
        candidates.sort_by_key(|(record, ..)| record.as_ref().is_none_or(|record| record.volume != volume));

        for (record, place, relative) in candidates {
            let absent = place.dir.symlink_metadata().is_err();
            let usable = match record {
                Some(record) if record.volume == volume && record.made && !absent => return Ok(relative),
                // `create` was interrupted between its two writes, so only an empty directory can be this volume's.
                Some(record) if record.volume == volume => absent || fs::remove_dir(&place.dir).is_ok(),
                // The other volume still points here, even if someone has removed its directory.
                Some(record) => absent && !exists(&record.volume),
                None => absent,
            };
            if usable {
                self.create(&place, volume).with_context(|| format!("making the directory {relative}"))?;
                return Ok(relative);
            }
        }
        bail!("every name for the directory of {namespace}/{pvc} is taken")
    }

    /// Removes a directory with all that is in it, if it is the very one that `volume` made.
    pub fn remove(&self, relative: &str, volume: &str) -> anyhow::Result<Removal> {
        let place = self.place(relative)?;
        let found = place.dir.symlink_metadata().ok();
        let Some(record) = place.read()?.filter(|record| record.volume == volume) else {
            return Ok(if found.is_some() { Removal::Foreign } else { Removal::Done });
        };
        let removal = match found {
            Some(found) if !found.is_dir() || !record.made || found.created().ok() != record.born => Removal::Foreign,
            Some(_) => {
                let mounts = table::mounts().context("listing mounts")?;
                if let Some(mount) = mount_within(mounts, &place.dir) {
                    let shown = mount.strip_prefix(&self.root).unwrap_or(&mount).display();
                    bail!("{relative} was kept, because something is mounted at {shown}; unmount that");
                }
                fs::remove_dir_all(&place.dir).with_context(|| format!("removing {relative}"))?;
                Removal::Done
            }
            None => Removal::Done,
        };
        fs::remove_file(&place.record).with_context(|| format!("removing the record of {relative}"))?;
        place.tidy();
        Ok(removal)
    }

    /// For a directory or a record that has come back from a snapshot, and so has another time of birth than the other.
    /// Any other path is passed over.
    pub fn accept_restored(&self, path: &Path) -> anyhow::Result<()> {
        let relative = path.strip_prefix(&self.root)?.to_string_lossy().replacen(&format!("/{RECORDS}/"), "/", 1);
        let Ok(place) = self.place(&relative) else { return Ok(()) };
        let (Ok(Some(record)), Ok(found)) = (place.read(), place.dir.symlink_metadata()) else { return Ok(()) };
        Ok(place.write(&Record { born: found.created().ok(), ..record })?)
    }

    fn place(&self, relative: &str) -> anyhow::Result<Place> {
        let plain = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.contains('/');
        let Some((namespace, name)) = relative.split_once('/').filter(|(first, second)| plain(first) && plain(second))
        else {
            bail!("{relative:?} is not of the form NAMESPACE/NAME");
        };
        let parent = self.root.join(namespace);
        ensure!(
            !parent.is_symlink() && !parent.join(RECORDS).is_symlink(),
            "{namespace} is a link, which may lead out of the volumes' directory"
        );
        Ok(Place { dir: parent.join(name), record: parent.join(RECORDS).join(name) })
    }

    fn create(&self, place: &Place, volume: &str) -> io::Result<()> {
        let records = place.record.parent().expect("a record is in a directory");
        let parent = records.parent().expect("records are in a namespace's directory");
        let new_parent = self.make_dir(parent, 0o755)?;
        if self.make_dir(records, 0o755)? && new_parent {
            fs::write(records.join(Place::OWN_PARENT), "")?;
        }
        place.write(&Record { volume: volume.to_owned(), made: false, born: None })?;
        // Pods may run as any user.
        if !self.make_dir(&place.dir, 0o777)? {
            return Err(ErrorKind::AlreadyExists.into());
        }
        place.write(&Record { volume: volume.to_owned(), made: true, born: place.dir.metadata()?.created().ok() })
    }

    /// Whether the directory is new. If so, it belongs to the root's owner, who can then clean up.
    fn make_dir(&self, path: &Path, mode: u32) -> io::Result<bool> {
        match fs::create_dir(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            made => made?,
        }
        fs::set_permissions(path, PermissionsExt::from_mode(mode))?;
        let root = self.root.metadata()?;
        // A virtual machine's shared directories have one fixed owner, and refuse this.
        let _ = std::os::unix::fs::chown(path, Some(root.uid()), Some(root.gid()));
        Ok(true)
    }
}

impl Place {
    /// A file among the records, which says that the provisioner made the namespace's directory too.
    const OWN_PARENT: &str = ".made-parent";

    fn read(&self) -> anyhow::Result<Option<Record>> {
        match fs::read(&self.record) {
            Ok(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(anyhow::Error::from),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
        .with_context(|| format!("reading {}", self.record.display()))
    }

    fn write(&self, record: &Record) -> io::Result<()> {
        let staged = self.record.with_file_name(format!(".{}", record.volume));
        let mut file = fs::File::create(&staged)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        file.sync_all()?;
        fs::rename(staged, &self.record)
    }

    /// After a namespace's last volume, removes the empty directories that were made for it.
    fn tidy(&self) {
        let (Some(records), Some(parent)) = (self.record.parent(), self.dir.parent()) else { return };
        let mut entries = fs::read_dir(records).into_iter().flatten().flatten();
        if entries.all(|entry| entry.file_name() == Self::OWN_PARENT) {
            let own_parent = fs::remove_file(records.join(Self::OWN_PARENT)).is_ok();
            if fs::remove_dir(records).is_ok() && own_parent {
                let _ = fs::remove_dir(parent);
            }
        }
    }
}

fn mount_within(mounts: Vec<table::Mounted>, dir: &Path) -> Option<PathBuf> {
    mounts.into_iter().map(|mount| mount.point).find(|point| point.starts_with(dir))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dirs() -> (tempfile::TempDir, VolumeDirs) {
        let root = tempfile::tempdir().unwrap();
        let dirs = VolumeDirs::new(root.path().to_owned());
        (root, dirs)
    }

    #[test]
    fn a_volume_keeps_its_folder_and_removal_leaves_nothing() {
        let (root, dirs) = dirs();
        assert_eq!(dirs.make("shop", "data", "pvc-1", &|_| false).unwrap(), "shop/data");
        fs::write(root.path().join("shop/data/file"), "x").unwrap();
        assert_eq!(dirs.make("shop", "data", "pvc-1", &|_| false).unwrap(), "shop/data");
        assert!(root.path().join("shop/data/file").exists());

        for _ in 0..2 {
            assert_eq!(dirs.remove("shop/data", "pvc-1").unwrap(), Removal::Done);
        }
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_claim_that_is_made_again_neither_shares_nor_removes_the_old_data() {
        let (root, dirs) = dirs();
        dirs.make("shop", "data", "pvc-1", &|_| true).unwrap();
        assert_eq!(dirs.make("shop", "data", "pvc-2", &|_| true).unwrap(), "shop/data-2");
        assert_eq!(dirs.remove("shop/data", "pvc-2").unwrap(), Removal::Foreign);

        // A retained volume holds its name even when its directory is gone. A forgotten one does not.
        fs::remove_dir(root.path().join("shop/data")).unwrap();
        assert_eq!(dirs.make("shop", "data", "pvc-3", &|_| true).unwrap(), "shop/data-3");
        assert_eq!(dirs.make("shop", "data", "pvc-2", &|_| false).unwrap(), "shop/data-2");
        assert_eq!(dirs.make("shop", "data", "pvc-4", &|_| false).unwrap(), "shop/data");
    }

    #[test]
    fn the_users_own_folders_are_never_used_or_removed() {
        let (root, dirs) = dirs();
        fs::create_dir_all(root.path().join("shop/data")).unwrap();
        assert_eq!(dirs.make("shop", "data", "pvc-1", &|_| false).unwrap(), "shop/data-1");

        let own = root.path().join("shop/data-1");
        fs::remove_dir(&own).unwrap();
        std::os::unix::fs::symlink(root.path().join("shop/data"), &own).unwrap();
        assert_eq!(dirs.remove("shop/data-1", "pvc-1").unwrap(), Removal::Foreign);
        assert!(own.exists());

        std::os::unix::fs::symlink(root.path().join("shop"), root.path().join("link")).unwrap();
        for escape in ["../x", "shop/..", "shop/data/x", "/etc", "shop", "shop/.kubewright", "link/data"] {
            assert!(dirs.remove(escape, "pvc-1").is_err(), "{escape}");
        }
    }

    #[test]
    fn a_mount_is_found_at_any_depth_but_not_in_a_namesake() {
        let line = |point| format!("1 0 0:1 / {point} rw - ext4 /dev/a rw\n");
        let mounts = ["/volumes", "/volumes/a/data2", "/volumes/b/data/my\\040disk"].map(line).concat();
        assert_eq!(mount_within(table::parse(&mounts), Path::new("/volumes/a/data")), None);
        assert_eq!(
            mount_within(table::parse(&mounts), Path::new("/volumes/b/data")),
            Some("/volumes/b/data/my disk".into())
        );
    }
}
