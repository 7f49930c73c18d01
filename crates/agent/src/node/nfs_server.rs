//! A host as an NFS server.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Request;
use super::packages::remove_sent_agents;
use super::sys::{
    Run, cmd, exists, fs, has_program, is_active, is_container, list, name_of, poll, program_of, remove, remove_file,
    set_umask, text,
};

/// All that kubewright keeps on an NFS server. It is apart from a node's directories, since it outlasts a reset.
pub const NFS_HOME: &str = "/var/lib/kubewright-nfs";
const GANESHA: &str = "nfs-kubewright.service";

#[derive(Debug, Serialize, Deserialize)]
pub struct SurveyNfs;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct NfsSurvey {
    /// The kernel has a server, or can load one.
    pub has_nfsd: bool,
    pub has_exportfs: bool,
    /// Something other than the kernel listens on the port.
    pub has_other_server: bool,
    /// The operator has exports that the kernel's server would publish if it were started.
    pub has_dormant_exports: bool,
    /// The directories that the operator lists or the kernel serves, escaped as in /etc/exports.
    pub exported: Vec<String>,
}

impl Request for SurveyNfs {
    const NAME: &'static str = "survey-nfs";
    type Response = NfsSurvey;

    fn run(self) -> Result<NfsSurvey> {
        let kernel_serves = text("/proc/fs/nfsd/threads").trim().parse().unwrap_or(0) > 0;
        let is_listener = |line: &str| matches!(line.split_whitespace().collect::<Vec<_>>()[..], [_, own, _, "0A", ..] if own.ends_with(":0801"));
        let listens = ["/proc/net/tcp", "/proc/net/tcp6"].iter().any(|table| text(table).lines().any(is_listener));
        let files = list("/etc/exports.d", "*exports").into_iter().chain(["/etc/exports".into()]);
        let theirs: Vec<_> =
            files.filter(|file| name_of(file) != "kubewright.exports").flat_map(|file| exported(&text(file))).collect();
        let is_loaded = text("/proc/filesystems").split_whitespace().any(|name| name == "nfsd");
        Ok(NfsSurvey {
            // A container's kernel is not its own to load a module into.
            has_nfsd: !is_container() && (is_loaded || cmd!("modinfo", "nfsd").succeeds()),
            has_exportfs: has_program("exportfs"),
            has_other_server: listens && !kernel_serves,
            has_dormant_exports: !theirs.is_empty() && !kernel_serves,
            exported: [theirs, exported(&text("/var/lib/nfs/etab"))].concat(),
        })
    }
}

fn exported(table: &str) -> Vec<String> {
    let paths = table.lines().map(str::trim_start).filter_map(|line| match line.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => line.split_whitespace().next(),
    });
    paths.filter(|path| path.starts_with('/')).map(str::to_owned).collect()
}

/// Sees that a directory can be exported. The answer is its owner and its group.
#[derive(Debug, Serialize, Deserialize)]
pub struct PrepareExport {
    pub path: String,
    /// For a new export, whose directory is made if need be: who gets it if it is root's, and empty.
    pub new_owner: Option<u32>,
}

impl Request for PrepareExport {
    const NAME: &'static str = "prepare-export";
    type Response = [u32; 2];

    fn run(self) -> Result<[u32; 2]> {
        let (path, directory) = (&self.path, Path::new(&self.path));
        let real = cmd!("realpath", "-m", "--", path).run()?;
        let real = real.trim_end_matches('\n');
        ensure!(real == path, "{path} goes through a link; export {real} itself");
        ensure!(
            directory.is_dir() || self.new_owner.is_some(),
            "{path} is gone; put it back, or end its export with `kubewright delete export`"
        );
        let existing = directory.ancestors().find(|own| exists(own)).unwrap_or(directory);
        let kind = cmd!("stat", "-f", "-c", "%T", "--", existing).run()?;
        ensure!(
            !["overlay", "tmpfs", "nfs"].iter().any(|unfit| kind.starts_with(unfit)),
            "{path} is on {}, where file handles do not last; use a directory on a disk (in a container, under /var)",
            kind.trim_end()
        );
        set_umask(0o022);
        fs::create_dir_all(path)?;
        let is_empty = fs::read_dir(path)?.flatten().all(|entry| entry.file_name() == "lost+found");
        if self.new_owner.is_some() && is_empty && fs::metadata(path)?.uid() == 0 {
            std::os::unix::fs::chown(path, self.new_owner, self.new_owner)?;
        }
        Ok(fs::metadata(path).map(|found| [found.uid(), found.gid()])?)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ChangeNfs {
    /// Ends exports of the kernel's server, each given as `CLIENT:PATH`.
    Unexport(Vec<String>),
    /// Starts or reloads NFS-Ganesha from this directory of programs, and removes any other.
    StartGanesha {
        programs: PathBuf,
        seconds: u64,
    },
    StopGanesha,
    /// Opens firewalld to exactly these addresses and subnets.
    OpenFirewall(Vec<String>),
    /// Removes all that kubewright keeps here, once it has no export left.
    Leave,
}

impl Request for ChangeNfs {
    const NAME: &'static str = "change-nfs";
    type Response = ();

    fn run(self) -> Result<()> {
        match self {
            Self::Unexport(targets) => targets.iter().for_each(|target| drop(cmd!("exportfs", "-u", target).run())),
            Self::StartGanesha { programs, seconds } => start_ganesha(&programs, seconds)?,
            Self::StopGanesha => {
                cmd!("systemctl", "disable", "--quiet", "--now", GANESHA).succeeds();
                remove_file(format!("/etc/systemd/system/{GANESHA}"))?;
                cmd!("systemctl", "daemon-reload").run()?;
            }
            Self::OpenFirewall(clients) => open_firewall(&clients)?,
            Self::Leave => {
                remove_file("/etc/exports.d/kubewright.exports")?;
                for name in ["programs", "recovery", "ganesha.conf", "exports.json"] {
                    remove(Path::new(NFS_HOME).join(name))?;
                }
                let _ = fs::remove_dir(NFS_HOME);
                // A node needs its agent until it is reset.
                if !exists("/etc/kubewright") {
                    remove_sent_agents()?;
                }
            }
        }
        Ok(())
    }
}

/// Ganesha passes over an export that it cannot serve, and says so only in its log.
fn start_ganesha(programs: &Path, seconds: u64) -> Result<()> {
    fs::create_dir_all(Path::new(NFS_HOME).join("recovery"))?;
    cmd!("journalctl", "--sync").run()?;
    let last = cmd!("journalctl", "--lines", "1", "--show-cursor", "--quiet").printed();
    let cursor = last.lines().find_map(|line| line.strip_prefix("-- cursor: ")).unwrap_or_default();
    let said = || {
        cmd!("journalctl", "--unit", GANESHA, "--after-cursor", cursor, "--output", "cat", "--no-pager", "--quiet")
            .printed()
    };
    cmd!("systemctl", "daemon-reload").run()?;
    cmd!("systemctl", "enable", "--quiet", GANESHA).run()?;
    let is_running = program_of(GANESHA) == Some(fs::canonicalize(programs.join("bin/ganesha.nfsd"))?);
    cmd!("systemctl", if is_running { "reload" } else { "restart" }, GANESHA).run()?;

    let has_any = |text: &str, signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    let ends = ["NFS SERVER INITIALIZED", "Reread exports complete", "Main process exited"];
    let has_ended = poll(Duration::from_secs(seconds), || has_any(&said(), &ends));
    let log = said();
    let last_five: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(5)).collect();
    ensure!(has_ended, "NFS-Ganesha did not start in {seconds} s: {}", last_five.join("\n"));
    let is_fault = |line: &&str| {
        has_any(line, &[":CONFIG :CRIT", ":CONFIG :MAJ", ":EXPORT :CRIT", ":EXPORT :MAJ", ":FSAL :CRIT", ":FSAL :MAJ"])
            || has_any(line, &[":FATAL", "error while loading", "Main process exited"])
    };
    let faults = log.lines().filter(is_fault);
    let faults: Vec<_> = faults
        .map(|line| {
            line.rsplit_once("ganesha.nfsd-").and_then(|(_, rest)| rest.split_once("] ")).map_or(line, |own| own.1)
        })
        .collect();
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    list(Path::new(NFS_HOME).join("programs"), "*").iter().filter(|other| *other != programs).try_for_each(remove)
}

fn open_firewall(clients: &[String]) -> Result<()> {
    const POLICY: &str = "/etc/firewalld/policies/kubewright-nfs.xml";
    let rule =
        |client| super::firewall::accept(&format!(r#"<source address="{client}"/><port protocol="tcp" port="2049"/>"#));
    let wanted =
        if clients.is_empty() { String::new() } else { super::firewall::policy("HOST", clients.iter().map(rule)) };
    // A reload drops the operator's temporary rules, so it needs a reason.
    if !exists("/etc/firewalld") || wanted == text(POLICY) {
        return Ok(());
    }
    fs::create_dir_all("/etc/firewalld/policies")?;
    if wanted.is_empty() {
        fs::remove_file(POLICY)?
    } else {
        fs::write(POLICY, wanted)?
    }
    if is_active("firewalld") {
        cmd!("firewall-cmd", "--quiet", "--reload").run()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_export_is_the_first_word_of_its_line() {
        let table = "# /not\n\n  /a\\040b *(rw)\n\"/c d\" h(ro) \\\n  other(rw)\n/e\t10.0.0.0/8\n";
        assert_eq!(exported(table), ["/a\\040b", "/c d", "/e"]);
    }
}
