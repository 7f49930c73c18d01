//! `/sbin/mount.nfs`, for a node that has none. `mount` runs it for the kubelet's `nfs:` volumes.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Options, Share, statd};

#[derive(Debug, clap::Args)]
pub struct Settings {
    share: Share,
    target: PathBuf,
    #[arg(short)]
    options: Vec<String>,
    /// Mount nothing.
    #[arg(short)]
    fake: bool,
    /// `mount` passes these on, and they change nothing here.
    #[arg(short = 'n', short_aliases = ['s', 'v'], action = clap::ArgAction::Count)]
    others: u8,
}

pub fn run(Settings { share, target, options, fake, .. }: Settings) -> Result<()> {
    if fake { Ok(()) } else { super::mount(&share, &target, &Options::parse(options), start_statd) }
}

/// As a service of its own, since it must outlast whoever asked for the mount.
fn start_statd() -> Result<()> {
    if statd::runs() {
        return Ok(());
    }
    let agent = std::env::current_exe()?;
    let settings = agent.ancestors().nth(2).context("the agent is not in a package set's directory")?.join("etc");
    let said = Command::new("systemd-run")
        .args([
            "--unit=kubewright-statd",
            "--collect",
            &format!("--property=BindReadOnlyPaths={}:/etc", settings.display()),
        ])
        .arg(agent)
        .args(["statd", "/var/lib/kubewright/statd"])
        .output()?;
    let complaint = String::from_utf8_lossy(&said.stderr);
    ensure!(said.status.success() || complaint.contains("already"), "systemd-run said: {}", complaint.trim());
    statd::await_start("kubewright-statd.service", || Ok(statd::runs()))
}
