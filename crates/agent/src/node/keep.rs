//! Making a directory outlast its node's container.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use super::services::remove_pods;
use super::sys::{Run, cmd, fs, mounts_in};
use super::{Request, UNINTERRUPTED};

const KEPT: &str = "/var/lib/kubewright/kept";

/// Moves a directory to the node's volume, and mounts it in its old place, now and at every boot. The node's pods are
/// restarted. Doctor prints this request as a fix, and the user sends it.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeepDirectory {
    /// It has no links in it, and need not exist.
    pub directory: PathBuf,
    pub runtime_socket: PathBuf,
}

impl Request for KeepDirectory {
    const NAME: &'static str = "keep-directory";
    type Response = ();

    fn run(self) -> Result<()> {
        let kept = kept_path(&self.directory)?;
        let inode = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        if inode(&kept).is_some() && inode(&kept) == inode(&self.directory) {
            return Ok(());
        }
        // The kubelet is started again even if the user presses Ctrl-C or the connection is lost.
        let _guards = (UNINTERRUPTED.blocking_lock(), signal(SignalKind::hangup())?, signal(SignalKind::interrupt())?);
        // Nothing may write during the copy, and the kubelet must bind the new directory into its pods.
        let moved = cmd!("systemctl", "stop", "kubelet").run().and_then(|_| self.move_to(&kept));
        moved.and(cmd!("systemctl", "start", "kubelet").run().map(drop))
    }
}

fn kept_path(directory: &Path) -> Result<PathBuf> {
    let relative = directory.strip_prefix("/").unwrap_or(Path::new(""));
    let is_plain = relative.file_name().is_some() && !relative.components().any(|part| part == Component::ParentDir);
    ensure!(is_plain, "{} must be an absolute path below /, without `..`", directory.display());
    Ok(Path::new(KEPT).join(relative))
}

impl KeepDirectory {
    fn move_to(self, kept: &Path) -> Result<()> {
        let directory = &self.directory;
        let unit = cmd!("systemd-escape", "--path", "--suffix=mount", directory).run()?.trim().to_owned();
        // systemd expands %f to the path that the unit is named after.
        let mount = format!("[Mount]\nWhat={KEPT}%f\nWhere=%f\nOptions=bind\n");
        let text = format!("[Unit]\nBefore=kubelet.service\n{mount}[Install]\nRequiredBy=kubelet.service\n");
        fs::write(format!("/etc/systemd/system/{unit}"), text)?;

        remove_pods(self.runtime_socket, false, 30)?;
        for point in mounts_in(Path::new("/var/lib/kubelet/pods"))? {
            if ["~local-volume/", "volume-subpaths/"].iter().any(|part| point.to_string_lossy().contains(part)) {
                cmd!("umount", point).succeeds();
            }
        }
        [directory, kept].into_iter().try_for_each(fs::create_dir_all)?;
        cmd!("cp", "-aT", directory, kept).run()?;
        cmd!("sync", "-f", kept).run()?;
        // The originals go only once the copy is on disk, and would be mounted after a reboot.
        cmd!("systemctl", "enable", "--quiet", "--", unit).run()?;
        cmd!("find", directory, "-xdev", "-mindepth", "1", "-delete").succeeds();
        cmd!("mount", "--bind", kept, directory).run().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_absolute_path_is_moved() {
        let outcome = |path: &str| {
            kept_path(Path::new(path)).map_or_else(|error| error.to_string(), |to| to.display().to_string())
        };
        insta::assert_snapshot!(["/srv/it's $(here)", "/", "srv", "/srv/../etc"].map(outcome).join("\n"), @r"
        /var/lib/kubewright/kept/srv/it's $(here)
        / must be an absolute path below /, without `..`
        srv must be an absolute path below /, without `..`
        /srv/../etc must be an absolute path below /, without `..`
        ");
    }
}
