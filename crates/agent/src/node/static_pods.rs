//! A control plane's static pods: their manifests, and their restart after those are replaced.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Request;
use super::sys::{Run, fs, host_network_processes, is_active, list, name_of, poll, remove, text, with_bind_mount};

const LIVE: &str = "/etc/kubernetes/manifests";
const PREVIOUS: &str = "/etc/kubewright/previous";
/// For each pod that is restarting, a file with the checksum of its old manifest, and then the logs that it had.
/// Any other log is of a container that has started since.
const RESTARTING: &str = "/etc/kubewright/restarting";
/// Longer than any caller waits.
const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadManifests {
    /// A command line of kubeadm whose manifests are wanted too, or empty.
    pub kubeadm: Vec<String>,
}

/// Texts by file name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Manifests {
    pub live: BTreeMap<String, String>,
    /// What kubewright last generated.
    pub base: BTreeMap<String, String>,
    /// What kubeadm would write now.
    pub new: BTreeMap<String, String>,
    /// What to go back to, should a change that is under way fail.
    pub previous: BTreeMap<String, String>,
    /// Pods whose restart was begun, and not seen through.
    pub pending: BTreeMap<String, String>,
}

impl Request for ReadManifests {
    const NAME: &'static str = "read-manifests";
    type Response = Manifests;

    fn run(self) -> Result<Manifests> {
        let mut new = BTreeMap::new();
        if !self.kubeadm.is_empty() {
            let directory = tempfile::Builder::new().prefix("kubewright-manifests.").tempdir_in("/run")?;
            fs::create_dir_all(LIVE)?;
            // kubeadm writes to one place only, so it is shown another directory there.
            with_bind_mount(directory.path(), LIVE).args(&self.kubeadm).run()?;
            new = texts(directory.path());
        }
        let [live, base, previous, pending] = [LIVE, "/etc/kubewright/base", PREVIOUS, RESTARTING].map(texts);
        Ok(Manifests { live, base, new, previous, pending })
    }
}

fn texts(directory: impl AsRef<Path>) -> BTreeMap<String, String> {
    let files = list(directory, "*").into_iter().filter(|path| path.is_file());
    files.map(|path| (name_of(&path).replace(|letter: char| !letter.is_ascii_graphic(), "_"), text(&path))).collect()
}

/// Files that a manifest names. The answer has the first 4 MiB, in base64, of each that holds anything.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadFiles {
    pub paths: Vec<String>,
}

impl Request for ReadFiles {
    const NAME: &'static str = "read-files";
    type Response = BTreeMap<String, String>;

    fn run(self) -> Result<Self::Response> {
        let mut files = BTreeMap::new();
        for path in self.paths.into_iter().filter(|path| Path::new(path).is_file()) {
            let mut content = Vec::new();
            if fs::File::open(&path)?.take(4 << 20).read_to_end(&mut content)? > 0 {
                files.insert(path, BASE64_STANDARD.encode(content));
            }
        }
        Ok(files)
    }
}

/// Follows static pods whose manifests are replaced. The answer is what stands in their way, if anything does.
#[derive(Debug, Serialize, Deserialize)]
pub enum WatchStaticPods {
    /// Notes these manifests, and their pods' logs.
    Begin(Vec<String>),
    /// Waits until each has a new log, unless there is no kubelet to start it.
    AwaitStart,
    /// Looks for one that has failed twice.
    FindCrash,
    /// Forgets them, and the manifests to go back to.
    Done,
}

impl Request for WatchStaticPods {
    const NAME: &'static str = "watch-static-pods";
    type Response = Option<String>;

    fn run(self) -> Result<Option<String>> {
        match self {
            Self::Begin(files) => {
                fs::create_dir_all(RESTARTING)?;
                for file in files {
                    let logs: String = logs(&file).iter().map(|log| format!("{}\n", log.display())).collect();
                    fs::write(format!("{RESTARTING}/{file}"), format!("{}\n{logs}", checksum(&file)?))?;
                }
            }
            Self::Done => [RESTARTING, PREVIOUS].iter().try_for_each(remove)?,
            _ if !is_active("kubelet") => return Ok(Some("no kubelet".to_owned())),
            Self::AwaitStart => {
                for file in replaced() {
                    let has_started = || !new_logs(&file).is_empty();
                    if file == "etcd.yaml" {
                        free_the_kubelet(has_started);
                    }
                    ensure!(poll(PATIENCE, has_started), "the kubelet has not started the pod of {file}");
                }
            }
            Self::FindCrash => {
                let of = |file: String| crash(file.trim_end_matches(".yaml"), new_logs(&file).iter().map(text));
                return Ok(replaced().into_iter().find_map(of));
            }
        }
        Ok(None)
    }
}

/// Before the kubelet starts a new etcd, it asks this node's API server about the pod. Without etcd that hangs for a
/// minute, and the node becomes NotReady. If the API server is gone too, the call fails at once and the kubelet goes on.
fn free_the_kubelet(has_etcd_started: impl Fn() -> bool) {
    poll(PATIENCE, || has_etcd_started() || processes("etcd").is_empty());
    if !has_etcd_started() {
        processes("kube-apiserver").into_iter().for_each(|process| _ = kill_process(process, Signal::KILL));
    }
}

/// Those of that name in pods on this node's network, and so not of a cluster that runs in containers here.
fn processes(name: &str) -> Vec<Pid> {
    let is_a_pods = |process: &&PathBuf| text(process.join("cgroup")).contains("kubepods");
    let id = |process: &PathBuf| Pid::from_raw(name_of(process).parse().ok()?);
    host_network_processes("/proc".as_ref(), name).iter().filter(is_a_pods).filter_map(id).collect()
}

/// As `sha256sum` prints it.
fn checksum(file: &str) -> Result<String> {
    Ok(format!("{}  -", hex::encode(Sha256::digest(fs::read(format!("{LIVE}/{file}"))?))))
}

/// Where the manifest is still the same, the command was killed before it wrote the new one.
fn replaced() -> Vec<String> {
    let is_replaced = |note: &PathBuf| !checksum(&name_of(note)).is_ok_and(|now| text(note).starts_with(&now));
    list(RESTARTING, "*.yaml").into_iter().filter(is_replaced).map(|note| name_of(&note)).collect()
}

fn logs(file: &str) -> Vec<PathBuf> {
    let pod = file.trim_end_matches(".yaml");
    let directories = list("/var/log/pods", &format!("kube-system_{}-*", glob::Pattern::escape(pod)));
    directories.iter().flat_map(|directory| list(directory.join(pod), "*.log")).collect()
}

fn new_logs(file: &str) -> Vec<PathBuf> {
    let old = text(format!("{RESTARTING}/{file}"));
    logs(file).into_iter().filter(|log| old.lines().all(|line| Path::new(line) != log)).collect()
}

fn crash(pod: &str, logs: impl Iterator<Item = String>) -> Option<String> {
    let is_fatal = |line: &&str| ["Error: ", "command failed", "unknown flag"].iter().any(|words| line.contains(words));
    let last_words: Vec<String> =
        logs.filter_map(|log| Some(message(log.lines().rfind(is_fatal)?).chars().take(600).collect())).collect();
    (last_words.len() >= 2).then(|| format!("{pod} does not start:\n{}", last_words[0]))
}

/// A line of a container's log, without its time, stream and flag.
pub(super) fn message(line: &str) -> &str {
    line.splitn(4, ' ').last().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_has_crashed_only_once_it_has_failed_twice() {
        let (failed, fine) = ("T stderr F Error: unknown flag: --x\nT stderr F bye\n", "T stderr F serving\n");
        let found = |logs: &[&str]| crash("etcd", logs.iter().map(|log| log.to_string()));
        assert_eq!(found(&[failed, fine]), None);
        assert_eq!(found(&[failed, fine, failed]).unwrap(), "etcd does not start:\nError: unknown flag: --x");
    }
}
