//! Reading a bundle: once to check it, which writes nothing, and once more to keep it.
//! No name in the archive is ever used as a path.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use digest_io::{HashReader, HashWriter};
use sha2::Sha256;
use tar::{EntryType, Header};

use super::{CHECKSUM, Contents, FORMAT, INDEX};
use crate::cache::blocking;
use crate::content::Content;
use crate::{Cache, Digest, Error, Result};

const MAX_INDEX_BYTES: u64 = 8 << 20;

/// A bundle whose every byte has been checked.
pub struct Bundle {
    pub contents: Contents,
    path: PathBuf,
    blobs: Vec<(Digest, Content)>,
}

fn fault(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

impl Bundle {
    /// Whether a file starts as a bundle does.
    pub fn starts(path: &Path) -> bool {
        let mut start = [0; INDEX.len()];
        path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == INDEX.as_bytes()
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::io("open", path))?;
        let refuse = |reason: String| Error::BadBundle { path: path.to_owned(), reason };
        match check(file) {
            Ok((contents, blobs)) => Ok(Self { contents, path: path.to_owned(), blobs }),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(refuse("it was cut short".to_owned())),
            Err(error) => Err(refuse(error.to_string())),
        }
    }

    /// Imports the bundle. The cache's index changes only once every file is there.
    pub async fn keep(self, cache: &Cache) -> Result<Contents> {
        let workspace = cache.workspace(Digest::of("import")).await?;
        let scratch = workspace.scratch()?;
        let mut staged = Vec::new();
        for (digest, content) in self.blobs {
            if cache.find(digest).await?.is_none() {
                let path = scratch.path().join(digest.to_string());
                staged.push((path.clone(), digest));
                let failed = Error::io("write", &path);
                let copied = blocking(move || {
                    let mut out = HashWriter::new(File::create(&path)?);
                    io::copy(&mut BufReader::with_capacity(1 << 20, content), &mut out)?;
                    out.get_writer().sync_all().map(|()| Digest::so_far(out.get_hasher()))
                });
                if copied.await.map_err(failed)? != digest {
                    return Err(Error::BadBundle {
                        path: self.path,
                        reason: "it changed while it was read".to_owned(),
                    });
                }
            }
        }
        self.contents.files().into_iter().try_for_each(|digest| cache.mark_imported(digest))?;
        staged.iter().try_for_each(|(path, digest)| cache.keep_as(path, *digest).map(drop))?;
        self.contents.add_to_index(cache).map(|()| self.contents)
    }
}

/// Reads the archive by hand, because tar libraries skip bytes that must be checked here.
struct BundleReader {
    input: HashReader<Sha256, BufReader<File>>,
    position: u64,
}

impl BundleReader {
    /// Reads a header, which must be that of the plain file `name`, and returns the size.
    fn header(&mut self, name: &str) -> io::Result<u64> {
        let mut header = Header::new_old();
        self.input.read_exact(header.as_mut_bytes())?;
        self.position += 512;
        let found = String::from_utf8_lossy(&header.path_bytes()).into_owned();
        if found != name || header.entry_type() != EntryType::Regular {
            return Err(fault(format!("it has an entry {found:?} where the file {name} should be")));
        }
        header.entry_size()
    }

    /// Gives an entry's content to `read`, and then checks its padding.
    fn content<T>(&mut self, size: u64, read: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
        let mut content = (&mut self.input).take(size);
        let value = read(&mut content)?;
        if content.limit() > 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let padding = size.next_multiple_of(512) - size;
        self.position += size + padding;
        self.zeros(padding as usize).map(|()| value)
    }

    fn zeros(&mut self, count: usize) -> io::Result<()> {
        let mut bytes = vec![0; count];
        self.input.read_exact(&mut bytes)?;
        if bytes.iter().all(|byte| *byte == 0) { Ok(()) } else { Err(fault("it was altered between its files")) }
    }

    fn small(&mut self, size: u64) -> io::Result<Vec<u8>> {
        if size > MAX_INDEX_BYTES {
            return Err(fault(format!("its list of contents is larger than {} MiB", MAX_INDEX_BYTES >> 20)));
        }
        let mut bytes = Vec::new();
        self.content(size, |content| content.read_to_end(&mut bytes)).map(|_| bytes)
    }
}

fn check(file: File) -> io::Result<(Contents, Vec<(Digest, Content)>)> {
    let shared = std::sync::Arc::new(file.try_clone()?);
    let mut reader = BundleReader { input: HashReader::new(BufReader::with_capacity(1 << 20, file)), position: 0 };
    let size = reader.header(INDEX)?;
    let contents = parse_index(&reader.small(size)?)?;

    let mut blobs = Vec::new();
    for digest in contents.files() {
        let size = reader.header(&format!("blobs/{digest}"))?;
        blobs.push((digest, Content::region(shared.clone(), reader.position, size)));
        if reader.content(size, |content| Digest::of_reader(content))? != digest {
            return Err(fault(format!("its file {digest} was altered")));
        }
    }

    let size = reader.header(CHECKSUM)?;
    let whole = Digest::so_far(reader.input.get_hasher());
    if reader.small(size)? != whole.to_string().as_bytes() {
        return Err(fault("it was altered: its own checksum does not match"));
    }
    reader.zeros(1024)?;
    match reader.input.read(&mut [0])? {
        0 => Ok((contents, blobs)),
        _ => Err(fault("something was added after its end")),
    }
}

fn parse_index(bytes: &[u8]) -> io::Result<Contents> {
    let unreadable = |error| fault(format!("its list of contents cannot be read: {error}"));
    let index: serde_json::Value = serde_json::from_slice(bytes).map_err(unreadable)?;
    if index["format"] != FORMAT {
        return Err(fault(format!("its format is {}, and this kubewright reads {FORMAT}", index["format"])));
    }
    let contents: Contents = serde_json::from_value(index).map_err(unreadable)?;
    // These become directories on nodes, and words in their settings.
    let is_plain = |word: &String| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
    };
    let tags = contents.package_sets.iter().flat_map(|set| &set.images).map(|image| &image.tag);
    let ids = contents.package_sets.iter().map(|set| &set.id).chain(contents.crio.iter().map(|crio| &crio.id));
    if let Some(word) = ids.chain(tags).find(|word| !is_plain(word)) {
        return Err(fault(format!("it names a package {word:?}")));
    }
    match contents.package_sets.iter().find(|set| set.crio.is_some() || !set.has_every_image()) {
        Some(set) => Err(fault(format!("its package {} is not whole", set.id))),
        None => Ok(contents),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};

    use super::*;
    use crate::bundle::write::write_archive;
    use crate::{Architecture, Crio};

    fn bundle(id: &str) -> Vec<u8> {
        let (mut contents, programs) = (Contents::new(Architecture::Amd64), Digest::of("programs"));
        let version = kw_spec::Version::new(1, 34, 3);
        contents.crio.push(Crio { id: id.to_owned(), version, architecture: Architecture::Amd64, programs });
        let index = serde_json::to_vec(&contents).unwrap();
        let files =
            [(INDEX.to_owned(), index.as_slice().into()), (format!("blobs/{programs}"), b"programs"[..].into())];
        let mut bytes = Vec::new();
        write_archive(&files, &mut bytes).unwrap();
        bytes
    }

    fn opens(bytes: &[u8]) -> bool {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        file.rewind().unwrap();
        check(file).is_ok()
    }

    #[test]
    fn no_byte_can_be_changed_lost_or_added() {
        let whole = bundle("crio-1");
        assert!(opens(&whole) && !opens(&[&whole[..], &[0]].concat()));
        for at in 0..whole.len() {
            let mut altered = whole.clone();
            altered[at] ^= 1;
            assert!(!opens(&altered) && !opens(&whole[..at]), "at byte {at}");
        }
    }

    #[test]
    fn a_package_cannot_name_another_folder() {
        for id in ["../../etc", "..", "a b", ""] {
            assert!(!opens(&bundle(id)), "{id:?}");
        }
    }
}
