//! Where the cores' time goes while the clock runs. The lab's `/proc` shows only the lab's processes.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};

/// Linux counts in these on every architecture that we run on.
const TICKS_A_SECOND: f64 = 100.0;

/// A process's time includes that of its children that have ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Share {
    ApiServer,
    OtherControlPlane,
    Kubelets,
    ProxyAndDns,
    Runtime,
    Systemd,
    Helpers,
    Commands,
    Engine,
    Rest,
    Idle,
}

impl Share {
    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "API servers",
            Self::OtherControlPlane => "etcd, controller managers, schedulers",
            Self::Kubelets => "kubelets",
            Self::ProxyAndDns => "kube-proxy, CoreDNS",
            Self::Runtime => "containerd, starting pods",
            Self::Systemd => "systemd, booting nodes",
            Self::Helpers => "the agent, HAProxy, the probe's pods",
            Self::Commands => "commands in the nodes: kubeadm, scripts",
            Self::Engine => "Docker",
            Self::Rest => "the tool itself, the probe, the kernel",
            Self::Idle => "idle",
        }
    }

    /// By the first 15 bytes of a program's name, which is what Linux keeps. Returns its own share and its children's.
    fn of(program: &str, is_in_node: bool) -> [Self; 2] {
        let own = match (program, is_in_node) {
            ("containerd-shim", false) => return [Self::Engine, Self::Commands],
            ("dockerd" | "containerd" | "docker-proxy", false) => Self::Engine,
            (_, false) => Self::Rest,
            ("kube-apiserver", _) => Self::ApiServer,
            ("etcd" | "kube-controller" | "kube-scheduler", _) => Self::OtherControlPlane,
            ("kubelet", _) => Self::Kubelets,
            ("kube-proxy" | "coredns", _) => Self::ProxyAndDns,
            ("containerd" | "containerd-shim" | "pause", _) => Self::Runtime,
            _ if program.starts_with("systemd") => Self::Systemd,
            _ => Self::Helpers,
        };
        [own; 2]
    }
}

/// Processor seconds.
pub struct Profile(pub BTreeMap<Share, f64>);

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace().map(|word| word.parse().unwrap_or(0.0) / TICKS_A_SECOND).collect()
}

fn process(folder: &Path) -> Option<[(Share, f64); 2]> {
    let [stat, status] = ["stat", "status"].map(|name| std::fs::read_to_string(folder.join(name)).ok());
    let (program, fields) = stat.as_ref()?.split_once('(')?.1.rsplit_once(')')?;
    let is_in_node = status?.lines().find(|line| line.starts_with("NSpid"))?.split_whitespace().count() > 2;
    let ([own, children], fields) = (Share::of(program, is_in_node), numbers(fields));
    Some([(own, fields[11] + fields[12]), (children, fields[13] + fields[14])])
}

impl Profile {
    /// Since each process began. Only the difference of two means anything.
    pub fn now() -> Result<Self> {
        let mut shares = BTreeMap::new();
        let folders = Path::new("/proc").read_dir()?.flatten().filter(|entry| !entry.path().is_symlink());
        for (share, seconds) in folders.filter_map(|entry| process(&entry.path())).flatten() {
            *shares.entry(share).or_default() += seconds;
        }
        shares.remove(&Share::Rest);
        let all = numbers(std::fs::read_to_string("/proc/stat")?.lines().next().context("/proc/stat is empty")?);
        let (total, idle) = (all[1..9].iter().sum::<f64>(), all[4] + all[5]);
        shares.extend([(Share::Rest, total - idle - shares.values().sum::<f64>()), (Share::Idle, idle)]);
        Ok(Self(shares))
    }

    pub fn at_work(mut self) -> f64 {
        self.0.remove(&Share::Idle);
        self.0.values().sum()
    }

    pub fn since(mut self, earlier: &Self) -> Self {
        for (share, seconds) in &earlier.0 {
            *self.0.entry(*share).or_default() -= seconds;
        }
        self
    }
}
