//! etcd's snapshots: a member's database, followed by its SHA-256.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use digest_io::IoWrapper;
use sha2::{Digest, Sha256};

const DIGEST_BYTES: u64 = 32;
/// A database is made of pages, whose size is a multiple of this.
const SECTOR_BYTES: u64 = 512;

pub(crate) fn sha256(input: impl Read) -> io::Result<[u8; 32]> {
    let mut hasher = IoWrapper(Sha256::new());
    io::copy(&mut io::BufReader::with_capacity(256 << 10, input), &mut hasher).map(|_| hasher.0.finalize().into())
}

/// The check that etcd makes before it restores one.
pub fn is_whole(mut snapshot: &File) -> io::Result<bool> {
    let size = snapshot.metadata()?.len();
    if size < SECTOR_BYTES || size % SECTOR_BYTES != DIGEST_BYTES {
        return Ok(false);
    }
    snapshot.rewind()?;
    let (computed, mut stored) = (sha256(snapshot.take(size - DIGEST_BYTES))?, [0; 32]);
    snapshot.read_exact(&mut stored).map(|()| computed == stored)
}

/// Makes a snapshot of a copy of a stopped member's database.
pub fn append_digest(mut database: &File) -> io::Result<()> {
    database.rewind()?;
    let digest = sha256(database)?;
    database.write_all(&digest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(bytes: &[u8]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        file
    }

    #[test]
    fn anything_added_changed_or_cut_off_is_noticed() {
        let database: Vec<u8> = (0..8192u32).map(|index| (index % 251) as u8).collect();
        let whole = [&database[..], &Sha256::digest(&database)].concat();
        let made = file(&database);
        append_digest(&made).unwrap();
        assert!(is_whole(&made).unwrap() && is_whole(&file(&whole)).unwrap());

        let mut flipped = whole.clone();
        flipped[4000] ^= 1;
        let (greeted, padded) = ([b"welcome\n", &whole[..]].concat(), [&[b'\n'; 512], &whole[..]].concat());
        for bytes in [&greeted, &padded, &flipped, &database, &whole[512..], &Sha256::digest([])[..], &[]] {
            assert!(!is_whole(&file(bytes)).unwrap(), "{} bytes", bytes.len());
        }
    }
}
