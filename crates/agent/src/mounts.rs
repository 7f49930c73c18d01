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
    /// Of this mount, whatever the file system's others are.
    pub is_read_only: bool,
}

pub fn mounts() -> io::Result<Vec<Mounted>> {
    Ok(parse(&String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo")?)))
}

#[cfg(target_os = "linux")]
pub fn mounted_at(path: &std::path::Path) -> io::Result<Option<Mounted>> {
    // Only its parent is looked at, for links.
    let real =
        path.parent().zip(path.file_name()).and_then(|(parent, name)| Some(parent.canonicalize().ok()?.join(name)));
    Ok(mounts()?.into_iter().rfind(|mount| mount.point == real.as_deref().unwrap_or(path)))
}

pub fn parse(table: &str) -> Vec<Mounted> {
    let entry = |line: &str| {
        let (own, of_system) = line.split_once(" - ")?;
        let (kind, options) = (of_system.split(' ').next()?, of_system.rsplit(' ').next()?);
        let mut fields = own.split(' ').skip(4);
        let (point, is_read_only) = (unescape(fields.next()?), fields.next()?.split(',').any(|flag| flag == "ro"));
        Some(Mounted { point, kind: kind.to_owned(), options: options.to_owned(), is_read_only })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_read_only_by_its_own_flags() {
        let table =
            "7 1 0:9 /a /mnt/a ro,relatime shared:1 - nfs4 nas:/ rw,hard\n8 1 0:9 /b /mnt/b rw - nfs4 nas:/ rw,hard\n";
        assert_eq!(Vec::from_iter(parse(table).iter().map(|mount| mount.is_read_only)), [true, false]);
    }
}
