//! A file's content, read from where it lies when it is needed, so that no program or layer is ever held in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crate::{Error, Result};

#[derive(Clone, Default)]
pub struct Content {
    /// A file, and the start and length of the part to read.
    region: Option<(Arc<File>, u64, u64)>,
    /// Bytes that replace or follow the file's. Any gap is zeros.
    patches: Vec<(u64, Vec<u8>)>,
    size: u64,
    position: u64,
}

impl Content {
    pub fn open(path: &Path) -> Result<Self> {
        File::open(path).and_then(Self::of_file).map_err(Error::io("open", path))
    }

    pub fn of_file(file: File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        Ok(Self::region(file.into(), 0, size))
    }

    pub fn region(file: Arc<File>, start: u64, size: u64) -> Self {
        Self { region: Some((file, start, size)), size, ..Self::default() }
    }

    pub fn zeros(size: u64) -> Self {
        Self { size, ..Self::default() }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn patch(&mut self, at: u64, bytes: Vec<u8>) {
        self.size = self.size.max(at + bytes.len() as u64);
        self.patches.push((at, bytes));
    }

    /// Reads it into memory, so it must be known to be small.
    pub fn bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.clone().read_to_end(&mut bytes).map(|_| bytes)
    }

    pub fn is_program(&self) -> bool {
        let mut start = [0; 4];
        self.clone().read_exact(&mut start).is_ok() && &start == b"\x7fELF"
    }
}

impl From<&[u8]> for Content {
    fn from(bytes: &[u8]) -> Self {
        Self { patches: vec![(0, bytes.to_vec())], size: bytes.len() as u64, ..Self::default() }
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let from = self.position;
        let to = self.size.max(from).min(from.saturating_add(buffer.len() as u64));
        let buffer = &mut buffer[..(to - from) as usize];
        buffer.fill(0);
        if let Some((file, start, size)) = self.region.as_ref().filter(|(.., size)| from < *size) {
            file.read_exact_at(&mut buffer[..(to.min(*size) - from) as usize], start + from)?;
        }
        for (at, bytes) in &self.patches {
            let (first, end) = (from.max(*at), to.min(at + bytes.len() as u64));
            if first < end {
                let within = |start: u64| (first - start) as usize..(end - start) as usize;
                buffer[within(from)].copy_from_slice(&bytes[within(*at)]);
            }
        }
        self.position = to;
        Ok(buffer.len())
    }
}

impl Seek for Content {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(distance) => self.size.saturating_add_signed(distance),
            SeekFrom::Current(distance) => self.position.saturating_add_signed(distance),
        };
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn it_reads_as_the_same_edits_in_memory_would(
            start in 0..9usize,
            patches in prop::collection::vec((0..40usize, prop::collection::vec(any::<u8>(), 1..9)), 0..4),
            step in 1..20usize,
        ) {
            let (mut file, all) = (tempfile::tempfile().unwrap(), Vec::from_iter(1..=40));
            file.write_all(&all).unwrap();
            let (mut content, mut wanted) = (Content::region(file.into(), start as u64, 20), all[start..][..20].to_vec());
            for (at, bytes) in patches {
                wanted.resize(wanted.len().max(at + bytes.len()), 0);
                wanted[at..][..bytes.len()].copy_from_slice(&bytes);
                content.patch(at as u64, bytes);
            }
            let mut found = Vec::new();
            while (&mut content).take(step as u64).read_to_end(&mut found).unwrap() > 0 {}
            prop_assert_eq!(found, wanted);
        }
    }
}
