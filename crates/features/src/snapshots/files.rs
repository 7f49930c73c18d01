//! The difference between a snapshot's files and a node's. Both come in the order of their paths, so neither is held in memory.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use kw_agent::node::trees::{Detail, Entry, FileAction, FileChange, Kind};
use kw_agent::records;

use super::reader::FromStart;

/// What `ReadTrees` has printed.
pub struct Listing {
    pub file: File,
    pub detail: Detail,
}

struct Listed {
    entry: Entry,
    digest: [u8; 32],
    /// Of its content.
    offset: u64,
}

impl Listing {
    fn entries(&self) -> impl Iterator<Item = io::Result<Listed>> {
        let mut reader = BufReader::new(FromStart::new(&self.file));
        let mut next = move || {
            let Some(entry) = records::read::<Entry>(&mut reader)? else { return Ok(None) };
            let mut listed = Listed { offset: reader.stream_position()?, entry, digest: [0; 32] };
            if listed.entry.kind() == Kind::File && self.detail != Detail::Nothing {
                if self.detail == Detail::ContentAndDigest {
                    reader.seek_relative(listed.entry.size.try_into().map_err(io::Error::other)?)?;
                }
                listed.digest = records::read_array(&mut reader)?;
            }
            Ok(Some(listed))
        };
        std::iter::from_fn(move || next().transpose())
    }
}

pub struct Difference {
    /// `None` where the snapshot has nothing.
    pub wanted: Option<Listing>,
    pub live: Listing,
    /// They themselves stay, where the snapshot has nothing.
    pub roots: Vec<PathBuf>,
    /// What the snapshot has in these is passed over.
    pub mounts: Vec<PathBuf>,
}

impl Difference {
    /// Returns whether there is any, and adds those of `volumes` that it reaches to `changed`.
    pub fn find(&self, volumes: &HashSet<&Path>, changed: &mut HashSet<PathBuf>) -> io::Result<bool> {
        let mut is_any = false;
        self.each(|_, Listed { entry, .. }| {
            changed.extend(entry.path().ancestors().filter(|own| volumes.contains(own)).map(Path::to_owned));
            is_any = true;
            Ok(())
        })?;
        Ok(is_any)
    }

    /// As `WriteTrees` takes it.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.each(|action, Listed { entry, offset, .. }| {
            records::write(out, &FileChange { entry: entry.clone(), action: action.into() })?;
            if let (FileAction::Put, Kind::File, Some(wanted)) = (action, entry.kind(), &self.wanted) {
                let mut content = FromStart::new(&wanted.file);
                content.seek(io::SeekFrom::Start(*offset))?;
                io::copy(&mut content.take(entry.size + 32), out)?;
            }
            Ok(())
        })
    }

    fn each(&self, mut change: impl FnMut(FileAction, &Listed) -> io::Result<()>) -> io::Result<()> {
        let is_within = |path: &Path, all: &[PathBuf]| all.iter().any(|own| path.starts_with(own));
        let wanted = self.wanted.iter().flat_map(Listing::entries);
        let wanted = wanted
            .filter_ok(|own| is_within(own.entry.path(), &self.roots) && !is_within(own.entry.path(), &self.mounts));
        let pairs = wanted.merge_join_by(self.live.entries(), |wanted, live| match (wanted, live) {
            (Ok(wanted), Ok(live)) => wanted.entry.path().cmp(live.entry.path()),
            _ => Ordering::Equal,
        });
        // A directory goes with all that is in it, and a file that is written again parts from its other names.
        let (mut gone, mut written) = (None::<PathBuf>, HashSet::new());
        for pair in pairs {
            let (wanted, live) = pair.left_and_right();
            let (wanted, live) = (wanted.transpose()?, live.transpose()?);
            let live = live.filter(|live| gone.as_ref().is_none_or(|gone| !live.entry.path().starts_with(gone)));
            let (action, subject) = match (&wanted, &live) {
                (None, None) => continue,
                (None, Some(live))
                    if self.wanted.is_none() && self.roots.iter().any(|root| root == live.entry.path()) =>
                {
                    continue;
                }
                (None, Some(live)) => (FileAction::Remove, live),
                (Some(wanted), Some(live))
                    if has_same_content(wanted, live) && !written.contains(&wanted.entry.link) =>
                {
                    if has_same_attributes(&wanted.entry, &live.entry) {
                        continue;
                    }
                    (FileAction::Adjust, wanted)
                }
                (Some(wanted), _) => (FileAction::Put, wanted),
            };
            if action != FileAction::Adjust && live.is_some() {
                gone = Some(subject.entry.path().to_owned());
            }
            if action == FileAction::Put && subject.entry.has_other_names {
                written.insert(subject.entry.name.clone());
            }
            change(action, subject)?;
        }
        Ok(())
    }
}

fn has_same_content(one: &Listed, other: &Listed) -> bool {
    let content =
        |Listed { entry, digest, .. }: &Listed| (entry.kind(), entry.size, entry.link.clone(), entry.device, *digest);
    content(one) == content(other)
}

fn has_same_attributes(one: &Entry, other: &Entry) -> bool {
    Entry { has_other_names: other.has_other_names, ..one.clone() } == *other
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use kw_agent::node::trees::{ReadTrees, WriteTrees};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn listing(root: &Path, detail: Detail) -> Listing {
        let mut file = tempfile::tempfile().unwrap();
        ReadTrees { roots: vec![root.to_owned()], detail }.write_to(&mut file).unwrap();
        Listing { file, detail }
    }

    fn bytes(listing: &Listing) -> Vec<u8> {
        BufReader::new(FromStart::new(&listing.file)).bytes().map(Result::unwrap).collect()
    }

    /// Each may fail, as when a file is in the way. Links lead nowhere, or to `outside`, where nothing is written.
    fn edit(root: &Path, (what, path, other): &(u8, String, String)) {
        let (path, outside) = (root.join(path), root.with_file_name("outside"));
        if path.ancestors().any(Path::is_symlink) {
            return drop(fs::remove_file(path));
        }
        let _ = match what {
            0 | 1 => fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(&path, other.repeat(usize::from(*what)))),
            2 => fs::create_dir_all(path),
            3 => symlink(outside, path),
            4 if root.join(other).symlink_metadata().is_ok_and(|own| own.is_file()) => {
                fs::hard_link(root.join(other), path)
            }
            5 => fs::set_permissions(path, PermissionsExt::from_mode(0o750)),
            _ => fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)),
        };
    }

    fn edits() -> impl Strategy<Value = Vec<(u8, String, String)>> {
        const PATH: &str = "(a|a-|b)(/(a|a b)){0,2}";
        prop::collection::vec((0..7u8, PATH, PATH), 0..14)
    }

    proptest! {
        #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_difference_brings_back_every_file_and_then_is_empty(before in edits(), after in edits()) {
            let dir = tempfile::tempdir().unwrap();
            let [root, outside] = ["root", "outside"].map(|name| dir.path().canonicalize().unwrap().join(name));
            [&root, &outside].into_iter().for_each(|own| fs::create_dir(own).unwrap());
            before.iter().for_each(|own| edit(&root, own));
            let taken = listing(&root, Detail::ContentAndDigest);
            after.iter().for_each(|own| edit(&root, own));

            let changes = || {
                let wanted = Some(Listing { file: taken.file.try_clone().unwrap(), ..taken });
                let (live, mut stream) = (listing(&root, Detail::Digest), Vec::new());
                Difference { wanted, live, roots: vec![root.clone()], mounts: Vec::new() }.write(&mut stream).unwrap();
                stream
            };
            WriteTrees { roots: vec![root.clone()] }.read_from(&mut changes().as_slice()).unwrap();
            prop_assert_eq!(bytes(&listing(&root, Detail::ContentAndDigest)), bytes(&taken));
            prop_assert_eq!((changes().len(), outside.read_dir().unwrap().count()), (0, 0));
        }
    }
}
