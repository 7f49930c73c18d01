//! Holding a node still, while its volumes and the cluster's objects are read or written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::{join_all, try_join_all};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::Request;
use super::sys::{Run, block_on, cmd, exists, fs, input, list, lock, main_process, name_of, remove, say, text};
use crate::pods::{Container, PodSandbox, Runtime};

pub(super) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
/// After this long, a controller manager might wake to find the nodes' leases run out, and mark their pods as not ready.
/// A new one first gives every node its grace period.
const LONG_SLEEP: Duration = Duration::from_secs(20);
/// What is not frozen by then is waiting in the kernel, and runs no code of its own either.
const FREEZING: Duration = Duration::from_secs(5);
const POD_LOGS: &str = "/var/log/pods";

/// A conversation. The agent freezes the kubelet and every pod but etcd and the API server, and prints a line. It may
/// then be sent [`EndPods`]. It thaws them when its input ends, as it does too if the caller is killed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Freeze {
    pub runtime_socket: PathBuf,
}

/// By the pods' UIDs. A pod that is in none of the sets, and is no static pod, is removed. The answer is the IDs of the
/// containers that still run.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EndPods {
    pub kept: BTreeSet<String>,
    /// They keep their addresses, and get new containers.
    pub restarted: BTreeSet<String>,
    /// They start as if they had never run.
    pub anew: BTreeSet<String>,
    /// It is restarted, so that it acts on no half of the change.
    pub controller_manager: bool,
}

impl Request for Freeze {
    const NAME: &'static str = "freeze";
    type Response = ();

    fn run(self) -> Result<()> {
        // An agent whose caller was killed may still be thawing.
        let _turn = lock("/run/kubewright-freeze.lock")?;
        let mut node = FrozenNode {
            runtime: block_on(Runtime::connect(&self.runtime_socket))?,
            kubelet: main_process("kubelet.service"),
            since: Instant::now(),
            cgroups: BTreeMap::new(),
            ended: Vec::new(),
            restarts_kubelet: false,
        };
        let held = node.freeze().and_then(|()| {
            say(&())?;
            input().lines().try_for_each(|line| say(&node.end(&serde_json::from_str(&line?)?)?))
        });
        let thawed = node.thaw();
        held.and(thawed)
    }
}

struct FrozenNode {
    runtime: Runtime,
    kubelet: Option<Pid>,
    since: Instant,
    /// By the pod's UID.
    cgroups: BTreeMap<String, Cgroup>,
    /// They are removed only after the thaw, since a CNI plugin may need its own pod for that.
    ended: Vec<PodSandbox>,
    restarts_kubelet: bool,
}

impl FrozenNode {
    fn freeze(&mut self) -> Result<()> {
        self.kubelet.map(|kubelet| kill_process(kubelet, Signal::STOP)).transpose()?;
        let pods = block_on(self.runtime.pods())?;
        let is_meant = |uid: &str| {
            pods.iter().any(|(pod, _)| pod.uid() == uid && !matches!(pod.component(), Some("etcd" | "kube-apiserver")))
        };
        self.cgroups = Cgroup::of_pods().filter(|(uid, _)| is_meant(uid)).collect();
        for (pod, _) in
            pods.iter().filter(|(pod, containers)| is_meant(pod.uid()) && containers.iter().any(Container::is_running))
        {
            ensure!(
                self.cgroups.contains_key(pod.uid()),
                "pod {} has no cgroup of its own, and so cannot be frozen",
                pod.uid()
            );
        }
        // cgroup v1 may need to be told again.
        while self
            .cgroups
            .values()
            .try_fold(false, |is_late, own| own.freeze().map(|is_frozen| is_late || !is_frozen))?
            && self.since.elapsed() < FREEZING
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    fn end(&mut self, request: &EndPods) -> Result<BTreeSet<String>> {
        // A kubelet never starts a pod again that it has seen end, and would report it as failed.
        let homes = request.anew.iter().map(|uid| Path::new("/var/lib/kubelet/pods").join(uid));
        let homes: Vec<PathBuf> = homes.filter(|home| home.is_dir()).collect();
        self.restarts_kubelet |= !homes.is_empty();

        let (mut running, mut doomed) = (BTreeSet::new(), Vec::new());
        for (pod, containers) in block_on(self.runtime.pods())? {
            let is_kept = match pod.is_static() {
                true => !(request.controller_manager && pod.component() == Some(CONTROLLER_MANAGER)),
                false => request.kept.contains(pod.uid()),
            };
            if is_kept {
                running.extend(containers.into_iter().filter(Container::is_running).map(|own| own.id));
                continue;
            }
            doomed.push((pod.uid().to_owned(), containers));
            if !pod.is_static() && !request.restarted.contains(pod.uid()) {
                self.ended.push(pod);
            }
        }
        self.remove_containers(&doomed)?;
        self.bar_ended(request)?;
        for scratch in homes.iter().flat_map(|home| list(home.join("volumes/kubernetes.io~empty-dir"), "*")) {
            fs::read_dir(scratch)?.try_for_each(|entry| remove(entry?.path()))?;
        }
        Ok(running)
    }

    /// A kubelet that wakes may see that a pod has stopped before it hears that the pod is gone. It would start it again,
    /// and the runtime would make its volumes' directories anew. It cannot while a file is where the pod's logs go, and it
    /// clears that away with the other logs of deleted pods.
    fn bar_ended(&self, request: &EndPods) -> Result<()> {
        list(POD_LOGS, "*").into_iter().filter(|bar| bar.is_file()).try_for_each(remove)?;
        for pod in self.ended.iter().filter(|pod| !request.anew.contains(pod.uid())) {
            for logs in list(POD_LOGS, &format!("*_{}", pod.uid())) {
                remove(&logs)?;
                fs::write(logs, "")?;
            }
        }
        Ok(())
    }

    /// They are killed before they are thawed, so they write nothing more.
    fn remove_containers(&self, pods: &[(String, Vec<Container>)]) -> Result<()> {
        let frozen = || pods.iter().filter_map(|(uid, containers)| Some((self.cgroups.get(uid)?, containers)));
        frozen().for_each(|(cgroup, containers)| containers.iter().for_each(|own| cgroup.kill(&own.id)));
        frozen().try_for_each(|(cgroup, _)| cgroup.thaw())?;
        let all = pods.iter().flat_map(|(_, containers)| containers);
        block_on(try_join_all(all.map(|container| self.runtime.remove_container(container)))).map(drop)
    }

    /// Does all of it, whatever fails.
    fn thaw(self) -> Result<()> {
        let mut outcome = if self.since.elapsed() > LONG_SLEEP { self.remove_controller_manager() } else { Ok(()) };
        for cgroup in self.cgroups.values() {
            outcome = outcome.and(cgroup.thaw());
        }
        // What a CNI plugin cannot remove now, the kubelet tries again.
        let removals = join_all(self.ended.iter().map(|pod| self.runtime.remove_sandbox(pod)));
        let _ = block_on(async { tokio::time::timeout(Duration::from_secs(10), removals).await });
        let Some(kubelet) = self.kubelet else { return outcome };
        kill_process(kubelet, if self.restarts_kubelet { Signal::KILL } else { Signal::CONT })?;
        if self.restarts_kubelet {
            cmd!("systemctl", "restart", "kubelet.service").run()?;
        }
        outcome
    }

    fn remove_controller_manager(&self) -> Result<()> {
        let pods = block_on(self.runtime.pods())?.into_iter();
        let own = pods.filter(|(pod, _)| pod.component() == Some(CONTROLLER_MANAGER));
        self.remove_containers(&Vec::from_iter(own.map(|(pod, containers)| (pod.uid().to_owned(), containers))))
    }
}

/// A pod's, in the hierarchy that has the freezer.
struct Cgroup(PathBuf);

impl Cgroup {
    /// With each pod's UID. A cluster that runs in a pod has its own pods deeper down.
    fn of_pods() -> impl Iterator<Item = (String, Self)> {
        let root =
            if exists("/sys/fs/cgroup/cgroup.controllers") { "/sys/fs/cgroup" } else { "/sys/fs/cgroup/freezer" };
        let all = WalkDir::new(root).max_depth(4).into_iter().filter_entry(|entry| entry.file_type().is_dir());
        all.flatten().filter_map(|entry| Some((pod_uid(&name_of(entry.path()))?, Self(entry.into_path()))))
    }

    /// Returns whether all its processes have stopped.
    fn freeze(&self) -> Result<bool> {
        self.set("FROZEN", "1")?;
        Ok(text(self.0.join("freezer.state")).trim() == "FROZEN"
            || text(self.0.join("cgroup.events")).contains("frozen 1"))
    }

    fn thaw(&self) -> Result<()> {
        self.set("THAWED", "0")
    }

    /// A cgroup that is gone has nothing to freeze.
    fn set(&self, in_v1: &str, in_v2: &str) -> Result<()> {
        let files =
            [("freezer.state", in_v1), ("cgroup.freeze", in_v2)].map(|(file, value)| (self.0.join(file), value));
        Ok(files.into_iter().filter(|(file, _)| exists(file)).try_for_each(|(file, value)| fs::write(file, value))?)
    }

    /// CRI-O's conmon is left to report the container's end.
    fn kill(&self, container: &str) {
        let own = list(&self.0, &format!("*{container}*")).into_iter().filter(|own| !name_of(own).contains("conmon"));
        for file in own.flat_map(WalkDir::new).flatten().filter(|entry| entry.file_name() == "cgroup.procs") {
            for process in text(file.path()).lines().filter_map(|id| Pid::from_raw(id.parse().ok()?)) {
                let _ = kill_process(process, Signal::KILL);
            }
        }
    }
}

/// From a cgroup's name, under either of the kubelet's drivers.
fn pod_uid(name: &str) -> Option<String> {
    let of_systemd = || Some(name.strip_suffix(".slice")?.rsplit_once("-pod")?.1.replace('_', "-"));
    name.strip_prefix("pod").map(str::to_owned).or_else(of_systemd)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pods_cgroup_is_known_under_both_drivers() {
        let names = ["pod1a-2b", "kubepods-burstable-pod1a_2b.slice", "kubepods", "kubepods-besteffort.slice"];
        let uid = Some("1a-2b".to_owned());
        assert_eq!(names.map(super::pod_uid), [uid.clone(), uid, None, None]);
    }
}
