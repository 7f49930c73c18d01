//! All that is outside the admin's machine, how it changes by itself, and what must never happen in it.

use std::collections::{BTreeMap, BTreeSet};

use kw_features::control_plane::{API_SERVER, ETCD, LIVE};
use kw_host::{Inventory, MachineSpec};
use serde_json::json;

use super::api::Objects;
use super::etcd::Etcd;
use super::machine::{Machine, Power, REBOOT_REQUIRED, version_in};

/// After this many seconds without a report, a Node is no longer Ready.
const NODE_GRACE_PERIOD: u32 = 8;

#[derive(Clone, Default)]
pub struct World {
    /// In seconds.
    pub now: u64,
    /// By the node's name, which is also its host's or its container's. A container's entry stands for its volume.
    pub machines: BTreeMap<String, Machine>,
    pub inventory: Inventory,
    pub containers: BTreeMap<String, MachineSpec>,
    /// Every etcd cluster that there has been, by its token. A restore makes a new one.
    pub etcds: BTreeMap<String, Etcd>,
    /// The one that last had a quorum.
    pub current: String,
    pub had_quorum: bool,
    /// The command is one that takes the whole control plane down.
    pub may_lose_quorum: bool,
    /// The invariants that have been broken.
    pub violations: BTreeSet<String>,
}

impl World {
    pub fn machine(&mut self, name: &str) -> &mut Machine {
        self.machines.get_mut(name).unwrap_or_else(|| panic!("there is no machine {name}"))
    }

    pub fn etcd(&self) -> &Etcd {
        &self.etcds[&self.current]
    }

    pub fn objects(&mut self) -> &mut Objects {
        &mut self.etcds.get_mut(&self.current).expect("etcd has been started").objects
    }

    pub fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        self.violations.extend((!holds).then(violation));
    }

    /// An API server needs the member of etcd beside it.
    pub fn serves_api(&self, name: &str) -> bool {
        self.machines.get(name).is_some_and(|machine| machine.started_pod(API_SERVER).is_some())
            && self.serves_etcd(name)
    }

    /// A control plane uses its own API server, and a worker those that its HAProxy lists.
    fn reaches_api(&self, name: &str) -> bool {
        let files = &self.machines[name].files;
        if files.contains_key("/etc/kubernetes/pki/ca.key") {
            return self.serves_api(name);
        }
        let proxy = files.get("/etc/kubewright/haproxy.cfg").map_or("", String::as_str);
        self.machines.iter().any(|(other, own)| self.serves_api(other) && proxy.contains(&format!("{}:", own.address)))
    }

    /// Lets one second pass.
    pub fn tick(&mut self) {
        self.now += 1;
        let names: Vec<String> = self.machines.keys().cloned().collect();
        for name in &names {
            match self.machines[name].power {
                Power::Rebooting(0) => self.machine(name).boot(),
                Power::Rebooting(left) => self.machine(name).power = Power::Rebooting(left - 1),
                Power::On | Power::Off => {}
            }
            let is_new = self.machines[name].pods.get(ETCD).is_some_and(|pod| !pod.has_started);
            let has_etcd = !is_new || self.start_etcd(name);
            let machine = self.machine(name);
            machine.pods.iter_mut().for_each(|(manifest, pod)| pod.has_started = *manifest != ETCD || has_etcd);
            machine.sync_pods();
        }
        self.check();
        if self.had_quorum {
            names.iter().for_each(|name| self.report_node(name));
        }
    }

    pub fn wait(&mut self, seconds: u32) {
        (0..seconds).for_each(|_| self.tick());
    }

    fn report_node(&mut self, name: &str) {
        let reports = self.machines[name].runs_kubelet() && self.reaches_api(name);
        let machine = self.machine(name);
        machine.silence = if reports { 0 } else { machine.silence + 1 };
        let (silence, version) = (machine.silence, machine.kubelet);
        if let Some(version) = version.filter(|_| reports) {
            let node = self.objects().entry(format!("nodes//{name}"));
            node.or_insert_with(|| json!({ "metadata": { "name": name } }))["status"] = json!({
                "conditions": [{ "type": "Ready", "status": "True" }],
                "nodeInfo": { "kubeletVersion": format!("v{version}") },
            });
        } else if let Some(node) = self.objects().get_mut(&format!("nodes//{name}"))
            && silence > NODE_GRACE_PERIOD
        {
            node["status"]["conditions"] =
                json!([{ "type": "Ready", "status": "Unknown", "message": "its kubelet is silent" }]);
        }
    }

    /// The invariants that hold at all times.
    pub fn check(&mut self) {
        let running: BTreeSet<String> =
            self.machines.keys().filter_map(|name| Some(self.running_member(name)?.0.to_owned())).collect();
        self.require(running.len() < 2, || "old and restored data ran together".to_owned());

        let with_quorum = running.into_iter().find(|token| self.has_quorum(token));
        // With fewer than three, no member can restart without that.
        if self.had_quorum && !self.may_lose_quorum && self.etcd().voters().count() >= 3 {
            self.require(with_quorum.is_some(), || "etcd lost its quorum".to_owned());
        }
        self.had_quorum = with_quorum.is_some();
        if let Some(token) = with_quorum {
            self.current = token;
        }
    }

    pub fn start_kubelet(&mut self, name: &str) {
        let machine = &self.machines[name];
        let Some(version) = machine.files.get("/etc/systemd/system/kubelet.service").and_then(|unit| version_in(unit))
        else {
            return self.require(false, || format!("{name} has no kubelet to start"));
        };
        let is_upgraded = machine.kubelet.is_some_and(|former| former != version);
        let servers: Vec<&String> = match machine.files.get(&format!("{LIVE}/{API_SERVER}")) {
            Some(own) => vec![own],
            None => self.machines.values().filter_map(|other| Some(&other.pods.get(API_SERVER)?.manifest)).collect(),
        };
        let is_in_order = servers.iter().all(|manifest| version_in(manifest) >= Some(version));
        self.require(is_in_order, || format!("the kubelet of {name} was newer than an API server"));
        if is_upgraded {
            self.require_drained(name, "its kubelet was upgraded");
        }
        let machine = self.machine(name);
        machine.kubelet = Some(version);
        machine.active_units.insert("kubelet".to_owned());
    }

    /// On kubewright's request.
    pub fn shut_down(&mut self, name: &str, power: Power) {
        if self.machines[name].has(REBOOT_REQUIRED) {
            self.require_drained(name, "it was rebooted");
        }
        self.machine(name).shut_down(power);
    }

    pub fn require_drained(&mut self, name: &str, event: &str) {
        let objects = self.objects();
        let is_cordoned =
            objects.get(&format!("nodes//{name}")).is_none_or(|node| node["spec"]["unschedulable"] == true);
        let is_drained = is_cordoned && objects.values().all(|object| object["spec"]["nodeName"] != name);
        self.require(is_drained, || format!("{name} was not drained when {event}"));
    }

    /// An accident, which breaks no invariant.
    pub fn crash(&mut self, name: &str) {
        self.machine(name).shut_down(Power::Off);
        if let Some(container) = self.inventory.machines.get_mut(name) {
            container.running = false;
        }
        self.had_quorum = false;
        self.wait(NODE_GRACE_PERIOD + 2);
    }
}
