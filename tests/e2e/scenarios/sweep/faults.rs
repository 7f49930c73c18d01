//! The four faults, made inside the lab.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::lab::{Run, docker, tool};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill,
    CutOff,
    PowerOff,
    FullDisk,
}

pub const FAULTS: [Fault; 4] = [Fault::Kill, Fault::CutOff, Fault::PowerOff, Fault::FullDisk];

/// A directory that was moved into memory, where it can be made full without a byte being written.
pub struct Disk(PathBuf);

impl Disk {
    const SIZE: &str = "12g";

    pub fn under(directory: &Path) -> Result<Self> {
        let script = r#"new=$(mktemp -d); mount -t tmpfs -o size=$2 disk "$new"; cp -a "$1/." "$new"
            mount --bind "$new" "$1"; umount "$new"; rmdir "$new""#;
        tool("sh -ec").args([script, "disk"]).arg(directory).arg(Self::SIZE).ok().map(|_| Self(directory.to_owned()))
    }

    fn resize(&self, size: &str) -> Result<()> {
        tool(&format!("mount -o remount,size={size}")).arg(&self.0).ok().map(drop)
    }

    pub fn fill(&self) -> Result<()> {
        // It cannot be made smaller than what it holds, which may have grown meanwhile.
        crate::lab::eventually("the disk is full", || {
            let usage = rustix::fs::statvfs(&self.0)?;
            self.resize(&((usage.f_blocks - usage.f_bfree) * usage.f_frsize).to_string())
        })
    }

    pub fn free(&self) -> Result<()> {
        self.resize(Self::SIZE)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = tool("umount --lazy").arg(&self.0).ok();
    }
}

fn rules(container: &str, text: &str) -> Result<()> {
    let process = docker(&format!("inspect --format {{{{.State.Pid}}}} {container}"))?;
    tool(&format!("nsenter --net --target {process} nft -f -")).given(text).map(drop)
}

/// Its packets vanish, in both directions.
pub fn cut_off(container: &str) -> Result<()> {
    let chains = "chain in { type filter hook prerouting priority -400; iifname eth0 drop; }
        chain out { type filter hook postrouting priority 400; oifname eth0 drop; }";
    rules(container, &format!("table inet cut {{\n{chains}\n}}"))
}

pub fn join_again(container: &str) -> Result<()> {
    rules(container, "table inet cut; delete table inet cut")
}
