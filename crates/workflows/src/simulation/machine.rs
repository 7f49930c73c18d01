//! One host or container: its files, its services and its static pods.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use kw_features::control_plane::{API_SERVER, ETCD, LIVE};
use kw_spec::Version;

pub const API_CERTIFICATE: &str = "/etc/kubernetes/pki/apiserver.crt";
pub const DATABASE: &str = "/var/lib/etcd/member/snap/db";
pub const MEMBERSHIP: &str = "/etc/kubewright/member";
pub const REBOOT_REQUIRED: &str = "/run/reboot-required";

#[derive(Clone)]
pub struct Machine {
    pub address: Ipv4Addr,
    pub is_container: bool,
    pub is_arm64: bool,
    pub power: Power,
    pub files: BTreeMap<String, String>,
    pub enabled_units: BTreeSet<String>,
    pub active_units: BTreeSet<String>,
    pub images: BTreeSet<String>,
    /// By the name of the manifest. They outlast a kubelet that is stopped.
    pub pods: BTreeMap<&'static str, StaticPod>,
    /// The kubelet that was last started.
    pub kubelet: Option<Version>,
    /// For how many seconds the kubelet has not reached an API server.
    pub silence: u32,
    pub lease: Option<HeldLease>,
    pub has_updates: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Power {
    On,
    Off,
    /// It boots in this many seconds.
    Rebooting(u32),
}

#[derive(Clone)]
pub struct StaticPod {
    pub manifest: String,
    /// The API server's certificate, as it was when the pod was made.
    pub certificate: Option<String>,
    pub has_started: bool,
}

#[derive(Clone)]
pub struct HeldLease {
    pub ends: u64,
    pub admin_machine: String,
    pub command_id: String,
    pub holder: String,
}

/// The version of the first of kubewright's programs that a text names.
pub fn version_in(text: &str) -> Option<Version> {
    text.split_once("/opt/kubewright/v")?.1.split('/').next()?.parse().ok()
}

impl Machine {
    pub fn new(address: Ipv4Addr, is_container: bool) -> Self {
        Self {
            address,
            is_container,
            is_arm64: false,
            power: if is_container { Power::Off } else { Power::On },
            files: BTreeMap::new(),
            enabled_units: BTreeSet::new(),
            active_units: BTreeSet::new(),
            images: BTreeSet::new(),
            pods: BTreeMap::new(),
            kubelet: None,
            silence: 0,
            lease: None,
            has_updates: true,
        }
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    pub fn write(&mut self, path: impl Into<String>, text: impl Into<String>) {
        self.files.insert(path.into(), text.into());
    }

    /// The files whose paths start with `prefix`, without it.
    pub fn under(&self, prefix: &str) -> BTreeMap<String, String> {
        let inside = |(path, text): (&String, &String)| Some((path.strip_prefix(prefix)?.to_owned(), text.clone()));
        self.files.iter().filter_map(inside).collect()
    }

    pub fn remove_under(&mut self, prefix: &str) {
        self.files.retain(|path, _| !path.starts_with(prefix));
    }

    pub fn runs_kubelet(&self) -> bool {
        self.active_units.contains("kubelet")
    }

    pub fn started_pod(&self, manifest: &str) -> Option<&StaticPod> {
        self.pods.get(manifest).filter(|pod| pod.has_started)
    }

    pub fn boot(&mut self) {
        (self.power, self.active_units) = (Power::On, self.enabled_units.clone());
    }

    pub fn shut_down(&mut self, power: Power) {
        (self.power, self.lease) = (power, None);
        self.active_units.clear();
        self.pods.clear();
        self.remove_under("/run/");
    }

    /// The kubelet makes, replaces and removes pods to match their manifests.
    pub fn sync_pods(&mut self) {
        if !self.runs_kubelet() {
            return;
        }
        for name in [ETCD, API_SERVER] {
            let wanted = self.files.get(&format!("{LIVE}/{name}"));
            if self.pods.get(name).map(|pod| &pod.manifest) != wanted {
                self.pods.remove(name);
                let certificate = self.files.get(API_CERTIFICATE).cloned();
                let pod = wanted.cloned().map(|manifest| StaticPod { manifest, certificate, has_started: false });
                self.pods.extend(pod.map(|pod| (name, pod)));
            }
        }
    }
}
