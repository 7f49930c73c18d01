//! Where the data at a path is kept.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Request;
use super::sys::{Run, cmd};
use crate::mounts::{Mounted, mounts};

/// The answer has one location for each path, in order. It changes nothing.
#[derive(Debug, Serialize, Deserialize)]
pub struct Locate {
    pub paths: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// The path with its links followed. It need not exist.
    pub real: String,
    /// The type of the file system that holds it, such as `ext4` or `tmpfs`.
    pub file_system: String,
    pub mount_point: PathBuf,
    pub is_directory: bool,
    pub has_entries: bool,
    /// It is a file, a link or a block device, or has one at some depth.
    pub has_data: bool,
}

impl Location {
    pub fn is_in_memory(&self) -> bool {
        ["tmpfs", "ramfs"].contains(&&*self.file_system)
    }

    /// In a container, the root file system is its writable layer.
    pub fn is_on_root(&self) -> bool {
        self.mount_point.as_os_str() == "/"
    }
}

impl Request for Locate {
    const NAME: &'static str = "locate";
    type Response = Vec<Location>;

    fn run(self) -> Result<Vec<Location>> {
        let mounts = mounts()?;
        Ok(self.paths.iter().map(|path| locate(path, &mounts)).collect())
    }
}

/// What might wait for a server is left to programs, which can be given up.
fn locate(path: &str, mounts: &[Mounted]) -> Location {
    let resolved = cmd!("timeout", "-s", "KILL", "10", "realpath", "-m", "--", path).run();
    let real = resolved.as_deref().map_or(path, |real| real.strip_suffix('\n').unwrap_or(real));
    let place = std::path::Path::new(real);
    // Of several on one mount point, the last is on top.
    let mount = mounts.iter().filter(|mount| place.starts_with(&mount.point)).max_by_key(|mount| &mount.point);
    let (file_system, mount_point) = mount.map(|mount| (mount.kind.clone(), mount.point.clone())).unwrap_or_default();
    let is_one_of = |kinds: &[&str]| kinds.iter().any(|kind| file_system.starts_with(kind));

    // A network's file system is not entered, since its server may hang.
    let (is_directory, has_entries, has_data) = if resolved.is_err() || is_one_of(&["nfs", "cifs"]) {
        (true, false, false)
    } else {
        let has_data = if is_one_of(&["proc", "sysfs", "devtmpfs", "cgroup"]) {
            place.metadata().is_ok_and(|found| found.file_type().is_block_device())
        } else {
            !cmd!("timeout", "10", "find", real)
                .args("( -type f -o -type l -o -type b ) -print -quit".split(' '))
                .printed()
                .is_empty()
        };
        (place.is_dir(), place.read_dir().is_ok_and(|mut entries| entries.next().is_some()), has_data)
    };
    Location { real: real.to_owned(), file_system, mount_point, is_directory, has_entries, has_data }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::node::testing::Tree;

    #[test]
    fn links_are_followed_and_a_share_is_not_entered() {
        let tree = Tree::with(["disk/a/b/file", "share/file"]);
        let root = tree.root().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("disk/bare/directory")).unwrap();
        std::os::unix::fs::symlink("disk/a", root.join("link")).unwrap();
        let mounts = [("", "overlay"), ("disk", "tmpfs"), ("disk", "ext4"), ("share", "nfs4")].map(|(point, kind)| {
            Mounted { point: root.join(point), kind: kind.to_owned(), options: String::new(), is_read_only: false }
        });
        let found = |path: &str| {
            let found = locate(root.join(path).to_str().unwrap(), &mounts);
            (found.file_system, [found.is_directory, found.has_entries, found.has_data])
        };
        assert_eq!(found("link"), ("ext4".to_owned(), [true, true, true]));
        assert_eq!(found("disk/bare"), ("ext4".to_owned(), [true, true, false]));
        assert_eq!(found("disk/a/b/file"), ("ext4".to_owned(), [false, false, true]));
        assert_eq!(found("diskette/absent"), ("overlay".to_owned(), [false; 3]));
        assert_eq!(found("share"), ("nfs4".to_owned(), [true, false, false]));
    }
}
