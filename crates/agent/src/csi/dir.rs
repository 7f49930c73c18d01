//! Directories on a share, opened one part at a time so that no link leads out, and worked on as a chosen user.
//!
//! A server squashes root, and believes a client about everyone else. So what root may not do, a directory's owner can.

use std::ffi::CStr;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;
use rustix::path::Arg;
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};

const MAX_DEPTH: usize = 400;
const MAX_FILE_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl User {
    /// Whoever this thread is, which to begin with is root.
    pub fn own() -> Self {
        Self { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() }
    }

    pub fn owning(found: &Stat) -> Self {
        Self { uid: found.st_uid, gid: found.st_gid }
    }

    /// Only this thread changes, and only for the time of `work`.
    pub fn does<T>(self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let before = Self::own();
        let outcome = self.assume().and_then(|()| work());
        before.assume().and(outcome)
    }

    fn assume(self) -> io::Result<()> {
        if self != Self::own() {
            set_thread_res_uid(None, Uid::ROOT, None)?;
            set_thread_res_gid(None, Gid::from_raw(self.gid), None)?;
            set_thread_res_uid(None, Uid::from_raw(self.uid), None)?;
        }
        Ok(())
    }
}

pub fn is_denied(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// Does `work` as the current user, and if that is refused, as `user`.
pub fn or_as<T>(user: User, work: impl Fn() -> io::Result<T>) -> io::Result<T> {
    work().or_else(|error| if is_denied(&error) { user.does(work) } else { Err(error) })
}

pub struct Dir(OwnedFd);

impl Dir {
    const OPEN: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, Self::OPEN, Mode::empty())?))
    }

    /// A path that means this very directory, whatever is renamed meanwhile.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(fs::fstat(&self.0)?)
    }

    /// Does `work` as the current user, or else as the directory's owner.
    pub fn within<T>(&self, work: impl Fn() -> io::Result<T>) -> io::Result<T> {
        or_as(User::owning(&self.stat()?), work)
    }

    pub fn child(&self, name: impl Arg + Copy) -> io::Result<Self> {
        self.within(|| Ok(Self(fs::openat(&self.0, name, Self::OPEN, Mode::empty())?)))
    }

    /// With `make`, missing ones are made.
    pub fn walk(&self, parts: &[String], make: bool) -> io::Result<Self> {
        parts.iter().try_fold(Self(self.0.try_clone()?), |parent, name| match parent.child(name) {
            Err(error) if make && error.kind() == io::ErrorKind::NotFound => parent.make(name, 0o755),
            found => found,
        })
    }

    pub fn look(&self, name: impl Arg + Copy) -> io::Result<Option<Stat>> {
        self.within(|| match fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            found => Ok(Some(found?)),
        })
    }

    /// One that is there already will do.
    pub fn make(&self, name: &str, mode: u32) -> io::Result<Self> {
        match fs::mkdirat(&self.0, name, Mode::from_raw_mode(mode)) {
            Ok(()) | Err(Errno::EXIST) => self.child(name),
            Err(error) => Err(error.into()),
        }
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        let change = || match self.stat()?.st_mode & 0o7777 == mode {
            true => Ok(()),
            false => Ok(fs::chmod(self.path(), Mode::from_raw_mode(mode))?),
        };
        self.within(change)?;
        // A server silently drops the set-group-id bit for one who is not in the group, as squashed root is not.
        User::owning(&self.stat()?).does(change)
    }

    /// An owner may give a directory to a group that it is in.
    pub fn set_group(&self, gid: u32) -> io::Result<()> {
        or_as(User { uid: self.stat()?.st_uid, gid }, || Ok(fs::chown(self.path(), None, Some(Gid::from_raw(gid)))?))
    }

    pub fn rename(&self, name: &str, to: &Self, new_name: &str) -> io::Result<()> {
        Ok(fs::renameat(&self.0, name, &to.0, new_name)?)
    }

    pub fn names(&self) -> io::Result<Vec<std::ffi::CString>> {
        self.within(|| {
            let listing = fs::openat(&self.0, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
            let names = fs::Dir::new(listing)?.map(|entry| Ok(entry?.file_name().to_owned()));
            names.filter(|name| !name.as_ref().is_ok_and(|name| [c".", c".."].contains(&name.as_c_str()))).collect()
        })
    }

    pub fn read(&self, name: impl Arg + Copy) -> io::Result<Option<Vec<u8>>> {
        let (flags, mut bytes) = (OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Vec::new());
        match fs::openat(&self.0, name, flags, Mode::empty()) {
            Err(Errno::NOENT) => Ok(None),
            opened => std::fs::File::from(opened?).take(MAX_FILE_BYTES).read_to_end(&mut bytes).map(|_| Some(bytes)),
        }
    }

    /// Whole or not at all.
    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let staged = format!(".{name}");
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut file = std::fs::File::from(fs::openat(&self.0, &staged, flags, Mode::from_raw_mode(0o644))?);
        file.write_all(content).and_then(|()| file.sync_all())?;
        drop(file);
        self.rename(&staged, self, name)
    }

    /// With all that is in it, whoever owns that. It never enters another file system.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.remove_at(&name.into_c_str()?, 0)
    }

    fn remove_at(&self, name: &CStr, depth: usize) -> io::Result<()> {
        let Some(found) = self.look(name)? else { return Ok(()) };
        let mut flags = AtFlags::empty();
        if FileType::from_raw_mode(found.st_mode) == FileType::Directory {
            let child = self.child(name)?;
            if depth > MAX_DEPTH || child.stat()?.st_dev != self.stat()?.st_dev {
                return Err(io::Error::other(format!(
                    "{name:?} is another file system, or lies deeper than {MAX_DEPTH} directories"
                )));
            }
            // It may work without this.
            let _ = child.set_mode(found.st_mode & 0o7777 | 0o700);
            child.names()?.iter().try_for_each(|name| child.remove_at(name, depth + 1))?;
            flags = AtFlags::REMOVEDIR;
        }
        // In a sticky directory, only the entry's own owner may.
        or_as(User::owning(&found), || self.within(|| Ok(fs::unlinkat(&self.0, name, flags)?)))
    }
}
