//! Bare hosts from `scripts/lab`, and LIMA's files for them.

use std::process::Command;

use anyhow::Result;

use super::{Run, repository, scratch, tool};

#[derive(Clone)]
pub struct Host {
    pub address: String,
    /// Its host name, which for a container is also the container's.
    pub name: String,
}

fn lab(arguments: &str) -> Result<String> {
    Command::new(repository().join("scripts/lab")).args(arguments.split_whitespace()).ok()
}

pub fn start<const N: usize>(options: &str) -> Result<[Host; N]> {
    let host = |address: &str| {
        let stem = if options.contains("--vm") { "vm" } else { "lab" };
        Host {
            address: address.to_owned(),
            name: format!("{stem}{}", address.trim_start_matches("10.214.").replace('.', "-")),
        }
    };
    super::IS_EMULATING.fetch_or(options.contains("--vm"), std::sync::atomic::Ordering::Relaxed);
    let hosts: Vec<Host> = lab(&format!("up {N} {options}"))?.lines().map(host).collect();
    hosts.try_into().map_err(|_| anyhow::anyhow!("scripts/lab did not print {N} addresses"))
}

pub fn remove_all() -> Result<()> {
    lab("down").map(drop)
}

impl Host {
    /// As someone at its console would, behind kubewright's back.
    pub fn console(&self, script: &str) -> Command {
        let (mut command, script) = match self.name.starts_with("vm") {
            true => (self.ssh(), format!("exec bash -ec '{}'", script.replace('\'', r"'\''"))),
            false => (tool(&format!("docker exec -i {} bash -ec", self.name)), script.to_owned()),
        };
        command.arg(script);
        command
    }

    /// OpenSSH's own client, as root.
    pub fn ssh(&self) -> Command {
        let options = "-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR \
            -o ControlMaster=auto -o ControlPersist=20 -o ServerAliveInterval=20";
        let mut ssh =
            tool(&format!("ssh {options} -o ControlPath={}/ssh-%h root@{}", scratch().display(), self.address));
        ssh.env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", repository().join("tests/e2e/lab/password.sh"));
        ssh
    }

    /// As `ssh -L`, for as long as the result is kept.
    pub fn forward(&self, ends: &str) -> Result<super::Background> {
        self.ssh().args(["-N", "-S", "none", "-o", "StreamLocalBindUnlink=yes", "-L", ends]).background()
    }

    /// Go's programs wake thousands of times a second, and each switch of process empties the emulator's caches.
    pub fn slacken_timers(&self) -> Result<()> {
        let slack = "mkdir -p /etc/systemd/system.conf.d; printf '[Manager]\\nTimerSlackNSec=20ms\\n' >$_/slack.conf
            for task in /proc/[0-9]*/task/*; do echo 20000000 >/proc/${task##*/}/timerslack_ns || true; done";
        self.console(slack).ok().map(drop)
    }

    /// Returns once it has booted again.
    pub fn reboot(&self) -> Result<()> {
        let boot = || self.console("cat /proc/sys/kernel/random/boot_id").ok();
        let before = boot()?;
        self.console("systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1s systemctl reboot").ok()?;
        self.ssh().args(["-O", "exit"]).ok()?;
        super::eventually("it has rebooted", || {
            anyhow::ensure!(boot()? != before, "it has the same boot id");
            Ok(())
        })
    }

    pub fn accepts(&self, port: u16) -> bool {
        let address = format!("{}:{port}", self.address).parse().expect("an address");
        std::net::TcpStream::connect_timeout(&address, std::time::Duration::from_secs(3)).is_ok()
    }

    /// Its entry in a LIMA node file, as root.
    pub fn entry(&self) -> String {
        format!("  - host: {}\n    user: root\n    password: lab\n", self.address)
    }
}

pub fn cluster_file(name: &str, master: &Host, more: &str) -> String {
    let address = &master.address;
    format!(
        "apiVersion: lima/clusterconfig/v1alpha2\nspec:\n  clusterName: {name}\n  kubernetesVersion: 1.34.3\n  \
         apiEndpoint: {address}:6443\n  masterHost: {address}\n  masterPassword: lab\n{more}"
    )
}

pub fn node_file(name: &str, masters: &str, workers: &str) -> String {
    let list = |entries: &str| if entries.is_empty() { " {}\n".to_owned() } else { format!("\n{entries}") };
    format!(
        "apiVersion: lima/nodeconfig/v1alpha1\nclusterName: {name}\nspec:\n  masters:{}  workers:{}",
        list(masters),
        list(workers)
    )
}
