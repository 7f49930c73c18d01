//! A node's kubeadm documents. Its certificates, manifests and kubelet settings all come from these.

use std::collections::{BTreeMap, BTreeSet};

use kw_packages::{Digest, IMAGE_REPOSITORY, ImageRole, Payload};
use kw_spec::{FlagName, Role, System};
use serde_json::{Value, json};

use super::node::NodeView;
use super::{PROXY_PORT, audit};
use crate::Record;
use crate::pki::ENCRYPTION_CONFIG;
use crate::release::{KubeadmApi, Release};

pub const CONFIG: &str = "/etc/kubernetes/kubeadm.yaml";

/// `kubeadm init phase WORDS…` on a node's documents.
pub fn phase(payload: &Payload, words: &[&str]) -> Vec<String> {
    let program = payload.program("kubeadm");
    [&[&*program, "init", "phase"], words, &["--config", CONFIG]].concat().into_iter().map(str::to_owned).collect()
}

/// The phases that leave `kubeadm init` with only certificates and kubeconfigs to make.
pub fn all_but_certificates(payload: &Payload) -> String {
    let last = if Release::of(payload.kubernetes).has_join_phase { ",show-join-command" } else { "" };
    format!(
        "preflight,kubeconfig/kubelet,etcd,control-plane,kubelet-start,wait-control-plane,upload-config,upload-certs,\
         mark-control-plane,bootstrap-token,kubelet-finalize,addon{last}"
    )
}

fn api(payload: &Payload) -> KubeadmApi {
    Release::of(payload.kubernetes).kubeadm_api
}

pub fn documents(view: &NodeView) -> Vec<Value> {
    let cluster = match view.node.role {
        Role::ControlPlane => cluster(view.record, view.payload),
        Role::Worker => {
            // kubeadm takes an authority without its key for a control plane that is half made, so point it elsewhere.
            let mut document = common(view.record, view.payload);
            document["certificatesDir"] = json!("/etc/kubernetes/pki/none");
            document
        }
    };
    vec![init(view), cluster, kubelet(view), proxy(view.record)]
}

pub fn file(documents: &[Value]) -> String {
    documents.iter().map(kw_spec::yaml::to_string).collect::<Vec<_>>().join("---\n")
}

/// Of two with one name, the later counts.
fn arguments<'a>(payload: &Payload, pairs: impl IntoIterator<Item = (&'a str, String)>) -> Value {
    let pairs: BTreeMap<_, _> = pairs.into_iter().collect();
    match api(payload) {
        KubeadmApi::V1beta4 => pairs.into_iter().map(|(name, value)| json!({ "name": name, "value": value })).collect(),
        KubeadmApi::V1beta2 | KubeadmApi::V1beta3 => json!(pairs),
    }
}

fn users(flags: &BTreeMap<FlagName, String>) -> impl Iterator<Item = (&str, String)> {
    flags.iter().map(|(name, value)| (name.as_str(), value.clone()))
}

pub fn init(view: &NodeView) -> Value {
    let address = view.record.placement(view.node).address;
    json!({
        "apiVersion": api(view.payload).name(),
        "kind": "InitConfiguration",
        // kubeadm cannot be told to make no token. Our nodes need none, so it expires at once.
        "bootstrapTokens": [{ "ttl": "1s" }],
        "localAPIEndpoint": { "advertiseAddress": address, "bindPort": view.record.spec.api_server_port() },
        "nodeRegistration": {
            "name": view.node.name,
            "criSocket": format!("unix://{}", view.payload.runtime_socket()),
            "kubeletExtraArgs": arguments(view.payload, [("node-ip", address.to_string())].into_iter().chain(users(&view.node.kubelet_args))),
        },
    })
}

/// The part of the cluster's settings that matters to a worker.
fn common(record: &Record, payload: &Payload) -> Value {
    let spec = &record.spec;
    json!({
        "apiVersion": api(payload).name(),
        "kind": "ClusterConfiguration",
        "clusterName": spec.name.dns_label(),
        "kubernetesVersion": format!("v{}", payload.kubernetes),
        "controlPlaneEndpoint": format!("127.0.0.1:{PROXY_PORT}"),
        "imageRepository": record.registries.site.as_ref().map_or(IMAGE_REPOSITORY, |site| site.prefix()),
        "networking": { "podSubnet": spec.network.pod_subnet, "serviceSubnet": spec.network.service_subnet },
    })
}

/// What the control plane's manifests are made from.
pub fn cluster_without_names(record: &Record, payload: &Payload) -> Value {
    let mut manager = vec![
        // We give each node its range, so that its network is ready before its kubelet starts.
        ("allocate-node-cidrs", "false".to_owned()),
        ("node-cidr-mask-size", record.spec.pod_capacity().node_prefix().to_string()),
        // At the default of 20 requests a second, it spends five seconds on its own start-up.
        // The API server's own fairness rules still protect it.
        ("kube-api-qps", "100".to_owned()),
        ("kube-api-burst", "300".to_owned()),
    ];
    let mut scheduler = Vec::new();
    if record.local.is_some() && record.spec.control_planes().count() == 1 {
        // With no rival, an election only makes a restart wait for the old lease to end.
        manager.push(("leader-elect", "false".to_owned()));
        scheduler.push(("leader-elect", "false".to_owned()));
    }
    let mut document = common(record, payload);
    if api(payload) == KubeadmApi::V1beta4 {
        document["encryptionAlgorithm"] = json!("ECDSA-P256");
        // kubeadm's own Corefile is too new for the catalog's CoreDNS, so that comes with our add-ons.
        document["dns"] = json!({ "disabled": true });
    }
    // kubeadm chooses etcd's flags by this tag.
    document["etcd"] = json!({ "local": { "imageTag": payload.image(ImageRole::Etcd).tag } });
    let encryption = record.local.is_none().then(|| ("encryption-provider-config", ENCRYPTION_CONFIG.to_owned()));
    let quick_stop = Release::of(payload.kubernetes).quick_stop.map(|(name, value)| (name, value.to_owned()));
    // The kubelet expands `$(NAME)` in a pod's arguments.
    let flags = users(&record.spec.api.args).map(|(name, value)| (name, value.replace('$', "$$")));
    document["apiServer"] = json!({ "extraArgs": arguments(payload, encryption.into_iter().chain(quick_stop).chain(audit::flags(record)).chain(flags)) });
    if record.spec.api.audit_log {
        document["apiServer"]["extraVolumes"] = audit::volumes();
    }
    document["controllerManager"] = json!({ "extraArgs": arguments(payload, manager) });
    document["scheduler"] = json!({ "extraArgs": arguments(payload, scheduler) });
    document
}

pub fn cluster(record: &Record, payload: &Payload) -> Value {
    let mut document = cluster_without_names(record, payload);
    document["apiServer"]["certSANs"] = json!(certificate_names(record));
    document
}

pub fn certificate_names(record: &Record) -> BTreeSet<String> {
    let own = record
        .spec
        .control_planes()
        .flat_map(|node| [node.name.to_string(), record.placement(node).address.to_string()]);
    let api = &record.spec.api;
    let hosts = record
        .spec
        .control_planes()
        .filter_map(|node| node.host.as_ref())
        .chain(api.endpoint.as_ref().map(|endpoint| &endpoint.host));
    // An alias from `~/.ssh/config` need not be a DNS name.
    let hosts = hosts.map(ToString::to_string).filter(|host| !host.contains('_'));
    let names =
        own.chain(hosts).chain(api.extra_names.iter().map(ToString::to_string)).chain(record.former_names.clone());
    names.chain(["localhost".to_owned(), "127.0.0.1".to_owned()]).map(|name| name.to_lowercase()).collect()
}

pub fn kubelet(view: &NodeView) -> Value {
    let mut document = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": { "x509": { "clientCAFile": "/etc/kubernetes/pki/ca.crt" } },
        "cgroupDriver": if view.uses_systemd_cgroups() { "systemd" } else { "cgroupfs" },
        "maxPods": view.record.spec.pod_capacity().pods_per_node(),
        "resolvConf": view.resolv_conf(),
    });
    if let System { reserved_cpu: Some(cpu), reserved_memory: Some(memory), .. } = &view.node.system {
        document["systemReserved"] = json!({ "cpu": cpu.for_kubernetes(), "memory": memory.for_kubernetes() });
    }
    if view.facts.shares_kernel {
        // The swap and the disk are the host's, and a full laptop is no reason to evict pods.
        document["failSwapOn"] = json!(false);
        document["imageGCHighThresholdPercent"] = json!(100);
        document["evictionHard"] =
            json!({ "nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%" });
    }
    if !view.facts.may_raise_limits {
        document["oomScoreAdj"] = json!(0);
    }
    document
}

fn proxy(record: &Record) -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": "iptables",
        "clusterCIDR": record.spec.network.pod_subnet,
        // The size of the connection table is a setting of the whole kernel.
        "conntrack": { "maxPerCore": 0 },
    })
}

/// The parts of `kubeadm init` that act on the API.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ApiPhase {
    Proxy,
    Settings,
    NodeAccess,
}

impl ApiPhase {
    pub const ALL: [Self; 3] = [Self::Proxy, Self::Settings, Self::NodeAccess];

    pub fn words(self) -> &'static [&'static str] {
        match self {
            Self::Proxy => &["addon", "kube-proxy"],
            Self::Settings => &["upload-config", "all"],
            Self::NodeAccess => &["bootstrap-token", "--skip-token-print"],
        }
    }

    /// The key and the value that record this phase as done for this cluster.
    pub fn mark(self, record: &Record, payload: &Payload) -> (String, String) {
        let input = match self {
            Self::Proxy => json!([proxy(record), common(record, payload)]),
            Self::Settings => cluster(record, payload),
            Self::NodeAccess => Value::Null,
        };
        (self.words()[0].to_owned(), Digest::of_value(&input).short())
    }
}
