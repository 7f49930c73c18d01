//! Writing a bundle.

use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use digest_io::HashWriter;
use tar::EntryType;

use super::{CHECKSUM, Contents, INDEX};
use crate::archive::{append, header};
use crate::content::Content;
use crate::{Cache, Digest, Error, Result};

impl Contents {
    /// `to` is replaced only by a whole bundle. Returns its size.
    pub fn write(&self, cache: &Cache, to: &Path) -> Result<u64> {
        let blobs =
            self.files().into_iter().map(|digest| Ok((format!("blobs/{digest}"), Content::open(&cache.blob(digest))?)));
        let index = serde_json::to_vec_pretty(self).expect("maps with text keys always serialize");
        let files: Vec<_> =
            [Ok((INDEX.to_owned(), index.as_slice().into()))].into_iter().chain(blobs).collect::<Result<_>>()?;
        let write = || {
            let dir = std::path::absolute(to)?.parent().map(Path::to_owned).unwrap_or_default();
            // A bundle holds no secret, so it gets the permissions of any new file.
            let staged = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(dir)?;
            write_archive(&files, BufWriter::with_capacity(1 << 20, staged.as_file()))?;
            staged.as_file().sync_all()?;
            Ok(staged.persist(to)?.metadata()?.len())
        };
        write().map_err(Error::io("write", to))
    }
}

pub(super) fn write_archive(files: &[(String, Content)], out: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(HashWriter::new(out));
    files.iter().try_for_each(|(name, content)| append(&mut archive, name, content))?;

    let mut checksum = header(EntryType::Regular, 0o644, 64);
    checksum.set_path(CHECKSUM)?;
    checksum.set_cksum();
    let out = archive.get_mut();
    out.write_all(checksum.as_bytes())?;
    let digest = Digest::so_far(out.get_hasher()).to_string();
    io::copy(&mut digest.as_bytes().chain(io::repeat(0)).take(512), out)?;
    archive.into_inner()?.flush()
}
