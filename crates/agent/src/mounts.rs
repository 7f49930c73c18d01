//! What is mounted, from the kernel's table. Looking at a mount itself would wait for its server.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

#[derive(Debug, PartialEq, Eq)]
pub struct Mounted {
    pub point: PathBuf,
    pub kind: String,
    /// Of the file system, with commas between.
    pub options: String,
}

pub fn mounts() -> io::Result<Vec<Mounted>> {
    Ok(parse(&String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo")?)))
}

#[cfg(target_os = "linux")]
pub fn is_mounted(path: &std::path::Path) -> io::Result<bool> {
    // Only its parent is looked at, for links.
    let real =
        path.parent().zip(path.file_name()).and_then(|(parent, name)| Some(parent.canonicalize().ok()?.join(name)));
    Ok(mounts()?.iter().any(|mount| mount.point == real.as_deref().unwrap_or(path)))
}

pub fn parse(table: &str) -> Vec<Mounted> {
    let entry = |line: &str| {
        let (own, of_system) = line.split_once(" - ")?;
        let (kind, options) = (of_system.split(' ').next()?, of_system.rsplit(' ').next()?);
        Some(Mounted { point: unescape(own.split(' ').nth(4)?), kind: kind.to_owned(), options: options.to_owned() })
    };
    table.lines().filter_map(entry).collect()
}

fn unescape(field: &str) -> PathBuf {
    let mut parts = field.split('\\');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let (code, rest) = part.split_at_checked(3).unwrap_or(("", part));
        bytes.extend(u8::from_str_radix(code, 8).into_iter().chain(rest.bytes()));
    }
    OsString::from_vec(bytes).into()
}
