//! Updating a host's own packages, through apt, zypper or dnf.

use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::Request;
use super::sys::{Run, cmd, exists, fs, is_container, list, lock, text, with_bind_mount};

/// kubewright's programs are no packages of the host's, and these must not arrive, or move, beside them.
const HELD: &str =
    "kubelet kubeadm kubectl kubernetes-* cri-tools containerd containerd.io cri-o cri-o-* docker-ce docker.io moby-*";
const UPDATE_LOG: &str = "/run/kubewright-update.log";

#[derive(Debug, PartialEq, Eq)]
enum Manager {
    Apt,
    Zypper,
    Dnf,
}

impl Manager {
    fn of(os_release: &str) -> Self {
        let values = os_release.lines().filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
        let named = |name| match name {
            "debian" | "ubuntu" => Some(Self::Apt),
            "suse" | "sles" => Some(Self::Zypper),
            _ => None,
        };
        values.flat_map(|value| value.split([' ', '"', '\''])).find_map(named).unwrap_or(Self::Dnf)
    }
}

fn apt_get() -> Command {
    let mut command = Command::new("apt-get");
    command.env("DEBIAN_FRONTEND", "noninteractive").args(["-q", "-y", "-o", "DPkg::Lock::Timeout=300"]);
    command
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UpdatePackages;

impl Request for UpdatePackages {
    const NAME: &'static str = "update-packages";
    type Response = ();

    fn run(self) -> Result<()> {
        // A run whose caller was killed goes on.
        let _turn = lock("/run/kubewright-update.lock")?;
        match Manager::of(&text("/etc/os-release")) {
            Manager::Apt => update_with_apt(),
            Manager::Zypper => update_with_zypper(),
            Manager::Dnf => {
                let held = format!("--exclude={}", HELD.replace(' ', ","));
                logged(cmd!("dnf", "--assumeyes", "--refresh", held, "upgrade"), &[]).map(drop)
            }
        }
    }
}

/// It writes to no pipe, which could break. Returns its exit status, which must be 0 or among `also_fine`.
fn logged(command: &mut Command, also_fine: &[i32]) -> Result<i32> {
    let log = std::fs::File::create(UPDATE_LOG).context(UPDATE_LOG)?;
    command.envs([("DEBIAN_FRONTEND", "noninteractive"), ("NEEDRESTART_MODE", "l"), ("ZYPP_LOCK_TIMEOUT", "300")]);
    let status = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).status();
    match status.with_context(|| format!("could not run {}", command.get_program().display()))?.code() {
        Some(code) if code == 0 || also_fine.contains(&code) => Ok(code),
        _ => bail!("{}", cmd!("tail", "-n", "15", UPDATE_LOG).printed()),
    }
}

fn update_with_apt() -> Result<()> {
    const PINS: &str = "/run/kubewright-update.pins";
    fs::write(PINS, format!("Package: {HELD}\nPin: version *\nPin-Priority: -1\n\n{}", text("/etc/apt/preferences")))?;
    let options = ["-o", &format!("Dir::Etc::Preferences={PINS}"), "-o", "Dpkg::Options::=--force-confold"];
    // Neither of the first two waits for unattended upgrades to let go of their locks.
    patiently(cmd!("dpkg", "--force-confold", "--configure", "--pending"))?;
    patiently(apt_get().args(options).args(["-o", "APT::Update::Error-Mode=any", "update"]))?;
    logged(apt_get().args(options).args(["--with-new-pkgs", "upgrade"]), &[]).map(drop)
}

fn patiently(command: &mut Command) -> Result<i32> {
    let is_locked = |said: String| said.contains("Could not get lock") || said.contains("locked by another");
    for _ in 1..60 {
        match logged(command, &[]) {
            Err(_) if is_locked(text(UPDATE_LOG)) => std::thread::sleep(Duration::from_secs(5)),
            outcome => return outcome,
        }
    }
    logged(command, &[])
}

fn update_with_zypper() -> Result<()> {
    const NEEDS_REBOOT: i32 = 102;
    const RUN_AGAIN: i32 = 103;
    // The operator's locks and kubewright's, in a file that zypper is shown in place of its own.
    let (own, both) = ("/etc/zypp/locks", "/run/kubewright-update.locks");
    fs::OpenOptions::new().create(true).append(true).open(own)?;
    let lock = |name| format!("\ntype: package\nmatch_type: glob\ncase_sensitive: on\nsolvable_name: {name}\n");
    fs::write(both, text(own) + &HELD.split(' ').map(lock).collect::<String>())?;
    let zypper = |verb, fine: &[i32]| {
        logged(with_bind_mount(both.as_ref(), own).args(["zypper", "--non-interactive", verb]), fine)
    };
    zypper("refresh", &[])?;
    while zypper("update", &[NEEDS_REBOOT, RUN_AGAIN])? == RUN_AGAIN {}
    Ok(())
}

/// The answer is why the host needs a reboot, if it does.
#[derive(Debug, Serialize, Deserialize)]
pub struct NeedsReboot;

impl Request for NeedsReboot {
    const NAME: &'static str = "needs-reboot";
    type Response = Option<String>;

    fn run(self) -> Result<Option<String>> {
        let booted = text("/proc/stat").lines().find_map(|line| line.strip_prefix("btime ")?.parse::<i64>().ok());
        let mut kernels = list("/boot", "vmlinuz-*").into_iter().flat_map(|kernel| kernel.symlink_metadata());
        let dnf_says = || cmd!("dnf", "--quiet", "--cacheonly", "needs-restarting", "--reboothint").printed();
        let reason = if exists("/run/reboot-required") || exists("/run/reboot-needed") {
            "its package manager asks for one"
        } else if !is_container() && kernels.any(|kernel| booted.is_some_and(|booted| kernel.ctime() >= booted)) {
            "it has a newer kernel"
        } else if dnf_says().lines().any(|line| line.starts_with("Reboot is required")) {
            "dnf asks for one"
        } else {
            return Ok(None);
        };
        Ok(Some(reason.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distribution_is_known_by_its_own_name_or_by_its_kin() {
        let releases = [
            "NAME=x\nID=debian\n",
            "ID=linuxmint\nID_LIKE=\"ubuntu debian\"\n",
            "ID=\"opensuse-leap\"\nID_LIKE=\"suse opensuse\"\n",
            "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\nVARIANT_ID=debian\n",
        ];
        assert_eq!(releases.map(Manager::of), [Manager::Apt, Manager::Apt, Manager::Zypper, Manager::Dnf]);
    }
}
