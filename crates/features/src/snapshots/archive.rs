//! A snapshot as one file: a tar archive of its directory, with the digest of each file at the end.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use kw_state::Home;

use super::objects;
use super::store::{MANIFEST, Manifest, OBJECTS, Snapshot, create_private};
use crate::prelude::*;

/// As `sha256sum` prints them.
const DIGESTS: &str = "SHA256SUMS";
const UNPACKED: &str = ".import-";
const LONGEST_DOCUMENT: u64 = 16 << 20;

/// It takes the place of an earlier export, and of nothing else.
pub fn export(snapshot: &Snapshot, to: &Path) -> Result<()> {
    snapshot.check()?;
    if to.metadata().is_ok_and(|own| !own.is_file() || own.len() > 0 && !is_an_export(to)) {
        return Err(Error::refused(format!("{} exists, and is not a snapshot", to.display()), "name another file"));
    }
    let failed = || kw_state::Error::io("write", to);
    let dir = std::path::absolute(to).map_err(failed())?.with_file_name("");
    let staged = || tempfile::Builder::new().prefix(".kubewright-").tempfile_in(&dir).map_err(failed());
    let (portable, mut listed, archive) = (staged()?, staged()?, staged()?);
    objects::write_portable(&snapshot.file(OBJECTS)?, portable.as_file(), |_| true)?;

    let write = || {
        let manifest =
            Manifest { origin: None, objects: Digest::of_file(portable.path())?, ..snapshot.manifest.clone() };
        listed.write_all(&kw_state::encode(&manifest))?;
        let first =
            [(MANIFEST, listed.path()), (OBJECTS, portable.path())].map(|own| (own.0.to_owned(), own.1.to_owned()));
        let (mut tar, mut digests) =
            (tar::Builder::new(BufWriter::with_capacity(1 << 20, archive.as_file())), String::new());
        for (name, path) in
            first.into_iter().chain(manifest.bulk().map(|(name, _)| (name.clone(), snapshot.path(&name))))
        {
            digests += &line(&name, &path)?;
            tar.append_data(&mut header(path.metadata()?.len()), name, File::open(path)?)?;
        }
        tar.append_data(&mut header(digests.len() as u64), DIGESTS, digests.as_bytes())?;
        tar.into_inner()?.flush()?;
        archive.as_file().sync_all()?;
        Ok(archive.persist(to).map(drop)?)
    };
    Ok(write().map_err(failed())?)
}

fn header(size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    header
}

fn line(name: &str, path: &Path) -> io::Result<String> {
    Ok(format!("{}  {name}\n", Digest::of_file(path)?))
}

fn is_an_export(path: &Path) -> bool {
    let mut start = [0; MANIFEST.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MANIFEST.as_bytes()
}

/// Unpacks and checks all of it. The files last as long as the result does.
pub fn import(home: &Home, path: &Path) -> Result<Snapshot> {
    let file = File::open(path).map_err(kw_state::Error::io("open", path))?;
    if !is_an_export(path) {
        let hint = "`kubewright export snapshot` writes one; unpack it first if it was compressed";
        return Err(Error::usage(format!("{} is not a snapshot", path.display()), hint));
    }
    kw_state::make_private_dir(&home.snapshots())?;
    remove_abandoned(&home.snapshots());
    let scratch = tempfile::Builder::new().prefix(UNPACKED).tempdir_in(home.snapshots());
    let scratch = scratch.map_err(kw_state::Error::io("write in", &home.snapshots()))?;
    unpack(file, path, scratch.path())?;
    let mut snapshot = Snapshot::open(scratch.path().to_owned(), None)?;
    // Whatever the file says, it is no cluster's own.
    (snapshot.manifest.origin, snapshot.scratch) = (None, Some(scratch));
    snapshot.check().map(|()| snapshot)
}

/// What a command that was killed has left. No creation takes a day.
fn remove_abandoned(dir: &Path) {
    for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|own| own.modified()).ok().and_then(|time| time.elapsed().ok());
        if entry.file_name().to_string_lossy().starts_with(UNPACKED) && age > Some(Duration::from_secs(86_400)) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}

fn unpack(file: File, path: &Path, into: &Path) -> Result<()> {
    let damaged =
        |reason: &dyn ToString| kw_state::Error::Damaged { path: path.to_owned(), reason: reason.to_string() };
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 20, file));
    let mut entries = archive.entries().map_err(|error| damaged(&error))?;
    let mut next = |name: &str, longest: u64| {
        let entry = entries.next().transpose().map_err(|error| damaged(&error))?;
        let mut entry = entry.ok_or_else(|| damaged(&"it is cut short"))?;
        if *entry.path_bytes() != *name.as_bytes() || entry.size() > longest {
            return Err(damaged(&format!("it lacks {name}")));
        }
        let to = into.join(name);
        let copied = create_private(&to).and_then(|mut file| io::copy(&mut entry, &mut file));
        if copied.map_err(kw_state::Error::io("write", &to))? < entry.size() {
            return Err(damaged(&"it is cut short"));
        }
        line(name, &to).map_err(kw_state::Error::io("read", &to))
    };
    let read = |name: &str| std::fs::read(into.join(name)).map_err(kw_state::Error::io("read", &into.join(name)));

    let mut digests = next(MANIFEST, LONGEST_DOCUMENT)?;
    let manifest: Manifest = kw_state::decode(path, &read(MANIFEST)?)?;
    for (name, bytes) in [(OBJECTS.to_owned(), u64::MAX)].into_iter().chain(manifest.bulk()) {
        digests += &next(&name, bytes)?;
    }
    next(DIGESTS, LONGEST_DOCUMENT)?;
    if read(DIGESTS)? == digests.as_bytes() {
        Ok(())
    } else {
        Err(damaged(&"its content does not match its digests").into())
    }
}
