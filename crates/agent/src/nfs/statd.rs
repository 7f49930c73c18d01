//! `rpc.statd` and rpcbind, without which NFS 3 has no locks. A machine's own are used where they run.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::table;
use crate::rpc;

const START_TIME: Duration = Duration::from_secs(20);
const CHECK_EVERY: Duration = Duration::from_secs(10);

pub struct Statd {
    /// Outlasts a reboot, after which the servers that it lists are told to free this client's locks.
    state: PathBuf,
    children: Mutex<Vec<Child>>,
}

pub fn runs() -> bool {
    rpc::has_statd(Ipv4Addr::LOCALHOST.into())
}

/// Prefers the copy beside the agent.
fn program(name: &str) -> Command {
    let own = std::env::current_exe().map(|ours| ours.with_file_name(name));
    Command::new(own.ok().filter(|path| path.exists()).unwrap_or(name.into()))
}

/// These send no event.
pub fn await_start(name: &str, mut is_up: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_up()? {
        if start.elapsed() > START_TIME {
            bail!("{name} did not answer in {} s", START_TIME.as_secs());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

impl Statd {
    pub fn new(state: &Path) -> Self {
        Self { state: state.to_owned(), children: Mutex::default() }
    }

    pub fn ensure(&self) -> Result<()> {
        let mut children = self.children.lock().expect("never held across a panic");
        children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        let mut start = |name: &str, command: &mut Command, is_up: fn() -> bool| {
            let child = children.push_mut(command.spawn().with_context(|| format!("could not run {name}"))?);
            await_start(name, || child.try_wait()?.map_or(Ok(is_up()), |status| bail!("{name} ended with {status}")))
        };
        let has_rpcbind = || rpc::find(Ipv4Addr::LOCALHOST.into(), rpc::STATD).is_ok();
        // An image has no /run, where both keep their files.
        std::fs::create_dir_all("/run")?;
        if !has_rpcbind() {
            start("rpcbind", program("rpcbind").arg("-f"), has_rpcbind)?;
        }
        if runs() {
            return Ok(());
        }
        ["sm", "sm.bak"].iter().try_for_each(|name| std::fs::create_dir_all(self.state.join(name)))?;
        // A server that is told of a reboot frees this client's locks. So it must not hear of a mere restart.
        let (boot, seen) = (std::fs::read("/proc/sys/kernel/random/boot_id")?, self.state.join("boot"));
        if std::fs::read(&seen).ok().as_ref() != Some(&boot) {
            program("sm-notify").args(["-f", "-P"]).arg(&self.state).status().context("could not run sm-notify")?;
            crate::files::replace(&seen, &boot, None)?;
        }
        start(
            "rpc.statd",
            program("rpc.statd").args(["--foreground", "--no-syslog", "--no-notify", "-P"]).arg(&self.state),
            runs,
        )
    }

    /// Mounts outlast the agent and its children, so this starts them again for as long as a mount needs them.
    pub fn keep_running(&self) -> ! {
        let needs_it =
            |mount: &table::Mounted| mount.kind == "nfs" && mount.options.split(',').all(|word| word != "nolock");
        loop {
            if table::mounts().is_ok_and(|mounts| mounts.iter().any(needs_it))
                && let Err(error) = self.ensure()
            {
                tracing::warn!("locks on NFS 3 do not work: {error:#}");
            }
            std::thread::sleep(CHECK_EVERY);
        }
    }
}
