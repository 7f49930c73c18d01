//! Volumes' directories on a mounted share, and the records of which volume made each.
//!
//! A record is `.kubewright-volumes/KEY` at the top of the share, where no task that has only its volume can alter it.

use std::io;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use super::dir::{Dir, User, is_denied};
use super::volume::{Key, OnDelete, Parameters, RESERVED_PREFIX, SubDir, leads_out};
use crate::nfs::Share;

const RECORDS: &str = ".kubewright-volumes";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
    name: String,
    #[serde(rename = "folder")]
    pub dir: SubDir,
    pub capacity: i64,
    on_delete: OnDelete,
    /// The inode of the directory that the driver made. One that was there already has none, and is never removed.
    inode: Option<u64>,
    /// It has its place and its mode.
    finished: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    Done,
    /// Why its data is still there.
    Kept(String),
}

pub struct VolumeDirs {
    pub share: Share,
    pub top: Dir,
}

impl VolumeDirs {
    fn record(&self, key: &Key) -> io::Result<Option<Record>> {
        let Some(_) = self.top.look(RECORDS)? else { return Ok(None) };
        let Some(bytes) = self.top.child(RECORDS)?.read(key.as_str())? else { return Ok(None) };
        let record: Record = serde_json::from_slice(&bytes)?;
        (record.format <= FORMAT).then_some(Some(record)).ok_or_else(|| io::Error::other("a newer driver wrote it"))
    }

    /// Makes the volume's directory, and returns its record, which is an earlier one if there was such a volume.
    pub fn make(&self, name: &str, dir: &SubDir, capacity: i64, wanted: &Parameters) -> Result<Record> {
        let key = Key::of(name);
        let earlier = self.record(&key).context("could not read the volume's record")?;
        let fresh = Record {
            format: FORMAT,
            name: name.to_owned(),
            dir: dir.clone(),
            capacity,
            on_delete: wanted.on_delete,
            inode: None,
            finished: false,
        };
        let record = Record { on_delete: wanted.on_delete, ..earlier.unwrap_or(fresh) };
        if record.dir != *dir {
            return Ok(record);
        }
        let own = User::own();
        // Its group matters less than its not being root's, which the server would squash.
        let owner = User { uid: wanted.uid.unwrap_or(own.uid), gid: wanted.gid.or(wanted.uid).unwrap_or(own.gid) };
        let work = || self.place(&key, record.clone(), owner, wanted);
        super::dir::or_as(owner, work).map_err(|error| self.explain(dir, error))
    }

    /// The directory is made under another name and recorded first, so a crash never leaves one without a record.
    fn place(&self, key: &Key, mut record: Record, owner: User, wanted: &Parameters) -> io::Result<Record> {
        let dir = record.dir.clone();
        let (name, parents) = dir.split();
        self.top.make(RECORDS, 0o755)?;
        let (parent, save) = (self.top.walk(parents, true)?, |record: &Record| self.save(key, record));
        let aside = format!("{RESERVED_PREFIX}-{}", key.as_str());
        if parent.look(name)?.is_none() {
            // Squashed root cannot chown, so the owner makes it, in an open directory. Moving it needs write access.
            parent.remove(&aside)?;
            let open = parent.make(&aside, 0o777)?;
            open.set_mode(0o777)?;
            let made = owner.does(|| open.make("new", 0o777))?;
            made.set_mode(0o777)?;
            (record.inode, record.finished) = (Some(made.stat()?.st_ino), false);
            save(&record)?;
            open.rename("new", &parent, name)?;
        }
        parent.remove(&aside)?;
        let made = parent.child(name)?;
        if !record.finished {
            if record.inode == Some(made.stat()?.st_ino) {
                wanted
                    .gid
                    .filter(|gid| made.stat().is_ok_and(|found| found.st_gid != *gid))
                    .map_or(Ok(()), |gid| made.set_group(gid))?;
                // With no owner named, a task may run as anyone.
                let usual = if wanted.uid.or(wanted.gid).is_some() { 0o770 } else { 0o777 };
                made.set_mode(wanted.mode.or(wanted.mount_permissions).unwrap_or(usual))?;
            }
            record.finished = true;
        }
        save(&record).map(|()| record)
    }

    fn save(&self, key: &Key, record: &Record) -> io::Result<()> {
        let records = self.top.child(RECORDS)?;
        records.within(|| records.write(key.as_str(), &serde_json::to_vec_pretty(record)?))
    }

    fn explain(&self, dir: &SubDir, error: io::Error) -> anyhow::Error {
        let share = &self.share;
        match (self.top.stat(), error.kind()) {
            (Ok(top), _) if is_denied(&error) => {
                let (owner, path) = (top.st_uid, &share.path);
                let fix = match owner {
                    0 => format!(
                        "the share belongs to root, so on the server either run `chown 65534:65534 {path}`, or add `no_root_squash` \
                         to the export and run `exportfs -ra`"
                    ),
                    _ => format!(
                        "the share belongs to user {owner}, so either set the volume's parameter `uid` to {owner}, or add \
                         `anonuid={owner},anongid={}` to the export and run `exportfs -ra`",
                        top.st_gid
                    ),
                };
                anyhow!(
                    "could not make {dir} in {share}: {error}. Root is squashed there (`root_squash`, the default); {fix}"
                )
            }
            (_, io::ErrorKind::ReadOnlyFilesystem) => {
                anyhow!("{share} is read-only for this client: give its export `rw`")
            }
            (_, io::ErrorKind::NotADirectory) => anyhow!(leads_out(share, dir)),
            _ => anyhow!("could not make {dir} in {share}: {error}"),
        }
    }

    /// Does with the directory what its record says, if it is the very one that the volume made.
    pub fn remove(&self, key: &Key) -> Result<Removal> {
        let Some(record) = self.record(key).context("could not read the volume's record")? else {
            return Ok(Removal::Done);
        };
        let work = || {
            let removal = self.dispose(key, &record)?;
            self.top.child(RECORDS)?.remove(key.as_str()).map(|()| removal)
        };
        work().with_context(|| format!("could not remove {} from {}", record.dir, self.share))
    }

    /// With the directory that holds it.
    fn find(&self, dir: &SubDir) -> io::Result<Option<(Dir, Stat)>> {
        let (name, parents) = dir.split();
        match self.top.walk(parents, false) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            parent => parent.and_then(|parent| Ok(parent.look(name)?.map(|found| (parent, found)))),
        }
    }

    fn dispose(&self, key: &Key, record: &Record) -> io::Result<Removal> {
        let (name, parents) = record.dir.split();
        let kept = |reason: &str| Ok(Removal::Kept(format!("{} stays in {}: {reason}", record.dir, self.share)));
        let Some((parent, found)) = self.find(&record.dir)? else { return Ok(Removal::Done) };
        // What is kept on purpose stays on record, so that a volume around it does not take it along.
        let keep_as = |dir: SubDir| {
            let key = Key::of(&format!("\0{dir}"));
            self.save(&key, &Record { dir, inode: Some(found.st_ino), ..record.clone() })
        };
        if record.on_delete == OnDelete::Retain {
            return keep_as(record.dir.clone()).and_then(|()| kept("its `onDelete` is retain"));
        }
        if record.inode != Some(found.st_ino) || FileType::from_raw_mode(found.st_mode) != FileType::Directory {
            return kept("it is not a directory that was made for this volume");
        }
        if let Some(other) = self.other_volume_in(key, &record.dir)? {
            return kept(&format!("volume {other} has its data there too"));
        }
        let own = parent.child(name)?;
        if own.look(RECORDS)?.is_some() && !own.child(RECORDS)?.names()?.is_empty() {
            return kept("it is itself the share of other volumes");
        }
        if record.on_delete == OnDelete::Delete {
            return parent.remove(name).map(|()| Removal::Done);
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut names = (now..).map(|stamp| format!("archived-{}-{stamp}", &name[..name.floor_char_boundary(170)]));
        let archive = names.find(|name| !parent.look(name).is_ok_and(|found| found.is_some())).unwrap_or_default();
        keep_as([parents, std::slice::from_ref(&archive)].concat().join("/").try_into().map_err(io::Error::other)?)?;
        super::dir::or_as(User::owning(&found), || parent.within(|| parent.rename(name, &parent, &archive)))?;
        Ok(Removal::Done)
    }

    fn other_volume_in(&self, key: &Key, dir: &SubDir) -> io::Result<Option<String>> {
        // A server may put files of its own in any directory.
        let keys = self.top.child(RECORDS)?.names()?.into_iter().filter_map(|name| Key::parse(name.to_str().ok()?));
        for other in keys.filter(|other| other != key) {
            if let Some(other) = self.record(&other)?.filter(|other| other.dir.parts().starts_with(dir.parts()))
                && self.find(&other.dir)?.is_some_and(|(_, found)| other.inode.is_none_or(|own| own == found.st_ino))
            {
                return Ok(Some(other.name));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    struct Fixture(tempfile::TempDir, VolumeDirs);

    impl Fixture {
        fn new() -> Self {
            let root = tempfile::tempdir().unwrap();
            let top = Dir::open(root.path()).unwrap();
            Self(root, VolumeDirs { share: "nas:/data".parse().unwrap(), top })
        }

        fn make(&self, name: &str, dir: &str, on_delete: OnDelete) -> Result<Record> {
            let mut wanted = Parameters::default();
            wanted.on_delete = on_delete;
            self.1.make(name, &dir.to_owned().try_into().unwrap(), 0, &wanted)
        }

        fn is_kept(&self, name: &str) -> bool {
            self.1.remove(&Key::of(name)).unwrap() != Removal::Done
        }
    }

    #[test]
    fn only_a_folder_that_was_made_for_the_volume_and_holds_no_other_is_removed() {
        let fixture = Fixture::new();
        let at = |path: &str| fixture.0.path().join(path);
        fs::create_dir(at("mine")).unwrap();
        for (name, dir) in [("adopting", "mine"), ("outer", "a"), ("inner", "a/b"), ("replaced", "c")] {
            assert_eq!(
                fixture.make(name, dir, OnDelete::Delete).unwrap(),
                fixture.make(name, dir, OnDelete::Delete).unwrap()
            );
        }
        fs::rename(at("c"), at("moved")).and_then(|()| fs::create_dir(at("c"))).unwrap();
        fs::write(at("mine/file"), "").and_then(|()| std::os::unix::fs::symlink(at("mine"), at("a/b/link"))).unwrap();
        assert_eq!(
            ["adopting", "outer", "replaced", "inner", "inner"].map(|name| fixture.is_kept(name)),
            [true, true, true, false, false]
        );
        assert_eq!(["mine/file", "a", "c", "a/b"].map(|path| at(path).exists()), [true, true, true, false]);
    }

    #[test]
    fn what_was_kept_on_purpose_is_not_removed_with_a_volume_around_it() {
        for reclaim in [OnDelete::Retain, OnDelete::Archive] {
            let fixture = Fixture::new();
            fixture.make("outer", "app", OnDelete::Delete).unwrap();
            fs::create_dir(fixture.0.path().join(RECORDS).join("@eaDir")).unwrap();
            // The later wish counts.
            fixture
                .make("inner", "app/db", OnDelete::Delete)
                .and_then(|_| fixture.make("inner", "app/db", reclaim))
                .unwrap();
            fixture.is_kept("inner");
            assert!(fixture.is_kept("outer") && fs::read_dir(fixture.0.path().join("app")).unwrap().count() == 1);
        }
    }

    #[test]
    fn a_link_is_never_followed() {
        let (fixture, outside) = (Fixture::new(), tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(outside.path(), fixture.0.path().join("link")).unwrap();
        for dir in ["link", "link/a"] {
            assert!(fixture.make(dir, dir, OnDelete::Delete).unwrap_err().to_string().contains("a file or a link"));
        }
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }

    #[test]
    fn an_archive_never_replaces_another() {
        let fixture = Fixture::new();
        for _ in 0..3 {
            fixture.make("data", "shop/data", OnDelete::Archive).unwrap();
            assert!(!fixture.is_kept("data") && !fixture.is_kept("data"));
        }
        let names: Vec<_> =
            fs::read_dir(fixture.0.path().join("shop")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert!(
            names.len() == 3 && names.iter().all(|name| name.to_string_lossy().starts_with("archived-data-")),
            "{names:?}"
        );
    }

    #[test]
    fn a_record_of_format_1_opens() {
        let record =
            r#"{"format":1,"name":"a","folder":"a/b","capacity":5,"onDelete":"archive","inode":12,"finished":true}"#;
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Record>(record).unwrap()).unwrap(), record);
    }
}
