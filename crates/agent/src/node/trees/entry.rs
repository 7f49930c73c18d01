//! What is recorded of a file.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, RawMode};
use rustix::io::Errno;

crate::protobuf::messages! {
    Entry {
        1 (bytes = "vec") name: Vec<u8>,
        /// With the bits of its type. A hard link has none.
        2 (uint32) mode: u32,
        3 (uint32) uid: u32,
        4 (uint32) gid: u32,
        /// This and the next two only for a regular file.
        5 (int64) modified_seconds: i64,
        6 (uint32) modified_nanoseconds: u32,
        7 (uint64) size: u64,
        /// Where a symbolic link leads, or the earlier name of a hard link's file.
        8 (bytes = "vec") link: Vec<u8>,
        9 (uint64) device: u64,
        10 (message, repeated) attributes: Vec<Attribute>,
        11 (bool) has_other_names: bool,
    }
    /// An extended attribute. Access control lists and capabilities are such.
    Attribute {
        1 (bytes = "vec") name: Vec<u8>,
        2 (bytes = "vec") value: Vec<u8>,
    }
    FileChange {
        1 (message, required) entry: Entry,
        2 (enumeration = "FileAction") action: i32,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum FileAction {
    /// Its owner, mode, time and attributes.
    Adjust = 0,
    /// In place of whatever is there. A regular file's content follows, and then the SHA-256 of that.
    Put = 1,
    /// With all that is in it.
    Remove = 2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Directory,
    File,
    SymbolicLink,
    HardLink,
    /// A pipe or a device.
    Special(FileType),
}

impl Entry {
    pub fn path(&self) -> &Path {
        OsStr::from_bytes(&self.name).as_ref()
    }

    pub fn target(&self) -> &Path {
        OsStr::from_bytes(&self.link).as_ref()
    }

    pub fn kind(&self) -> Kind {
        match FileType::from_raw_mode(self.mode as RawMode) {
            FileType::Directory => Kind::Directory,
            FileType::RegularFile => Kind::File,
            FileType::Symlink => Kind::SymbolicLink,
            FileType::Unknown => Kind::HardLink,
            other => Kind::Special(other),
        }
    }
}

/// In order. SELinux's label is the engine's to give.
pub(super) fn attributes(path: &Path) -> io::Result<Vec<Attribute>> {
    let sized = |read: &dyn Fn(&mut [u8]) -> rustix::io::Result<usize>| {
        let mut bytes = vec![0; read(&mut [])?];
        read(&mut bytes).map(|_| bytes)
    };
    let names = match sized(&|bytes| rustix::fs::llistxattr(path, bytes)) {
        Err(Errno::NOTSUP) => return Ok(Vec::new()),
        names => names?,
    };
    let mut names: Vec<&[u8]> = names.split(|byte| *byte == 0).collect();
    names.retain(|name| !name.is_empty() && *name != b"security.selinux");
    names.sort();
    let read = |name: &[u8]| {
        Ok(Attribute { name: name.to_vec(), value: sized(&|bytes| rustix::fs::lgetxattr(path, name, bytes))? })
    };
    names.into_iter().map(read).collect()
}
