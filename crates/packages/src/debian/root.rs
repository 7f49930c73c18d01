//! Reading files out of a root file system's archive, without unpacking it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use crate::{Error, Result};

const MAX_LINKS: usize = 40;

pub struct Root {
    archive: File,
    entries: BTreeMap<PathBuf, Entry>,
}

enum Entry {
    File { offset: u64, size: u64 },
    Link(PathBuf),
}

impl Root {
    pub fn open(path: &Path) -> Result<Self> {
        Self::index(path).map_err(Error::io("read", path))
    }

    fn index(path: &Path) -> io::Result<Self> {
        let archive = File::open(path)?;
        let mut entries = BTreeMap::new();
        for entry in tar::Archive::new(&archive).entries_with_seek()? {
            let entry = entry?;
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let found = match entry.header().entry_type() {
                EntryType::Regular => Entry::File { offset: entry.raw_file_position(), size: entry.size() },
                EntryType::Symlink => Entry::Link(target),
                EntryType::Link => Entry::Link(Path::new("/").join(target)),
                _ => continue,
            };
            entries.insert(Path::new("/").join(entry.path()?).components().collect(), found);
        }
        Ok(Self { archive, entries })
    }

    /// A file's content, following links as the kernel would inside this root.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let what = || format!("Debian's {}", path.as_ref().display());
        let Some(Entry::File { offset, size }) =
            self.resolve(path.as_ref(), 0).and_then(|real| self.entries.get(&real))
        else {
            return Err(Error::unusable(what(), "there is no such file"));
        };
        let mut content = vec![0; *size as usize];
        self.archive.read_exact_at(&mut content, *offset).map_err(|error| Error::unusable(what(), error))?;
        Ok(content)
    }

    /// The names of the files and links directly in `folder`.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let inside = self.entries.keys().filter(|path| path.parent() == Some(Path::new(folder)));
        inside.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    /// An installed package's version, without Debian's own additions: `3.5.16` for `3.5.16-4`.
    pub fn version_of(&self, package: &str) -> Result<String> {
        let status = self.read("/var/lib/dpkg/status")?;
        let heading = format!("Package: {package}");
        String::from_utf8_lossy(&status)
            .lines()
            .skip_while(|line| *line != heading)
            .find_map(|line| line.strip_prefix("Version: "))
            .and_then(|version| version.rsplit(':').next()?.split(['-', '~', '+']).next())
            .map(str::to_owned)
            .ok_or_else(|| Error::unusable(format!("Debian's {package}"), "it is not installed"))
    }

    fn resolve(&self, path: &Path, links: usize) -> Option<PathBuf> {
        let mut real = PathBuf::from("/");
        for part in path.components() {
            match part {
                Component::Normal(name) => {
                    real = match self.entries.get(&real.join(name)) {
                        Some(Entry::Link(_)) if links == MAX_LINKS => return None,
                        Some(Entry::Link(target)) => self.resolve(&real.join(target), links + 1)?,
                        _ => real.join(name),
                    };
                }
                Component::ParentDir => drop(real.pop()),
                _ => {}
            }
        }
        Some(real)
    }
}
