//! The services and settings of one node.

use std::net::Ipv4Addr;

use kw_host::File;
use kw_packages::{ImageRole, Payload};
use kw_spec::{Node, Role};
use serde_json::{Value, json};

use super::{Component, PROXY_PORT, kubeadm, template};
use crate::Record;
use crate::api::API_PORT;
use crate::observe::Facts;

/// On each node's loopback: where pods reach a resolver that is on the loopback too.
const RELAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 20, 53);
const RELAY_RESOLV_CONF: &str = "/etc/kubewright/resolv.conf";

pub const KUBELET_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";

/// All that a node's rendering depends on.
#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub record: &'a Record,
    pub payload: &'a Payload,
    pub node: &'a Node,
    pub facts: &'a Facts,
}

impl NodeView<'_> {
    /// What must be in place before the kubelet starts.
    pub fn foundations(&self) -> Vec<Component> {
        let values = self.values();
        let mut components = vec![
            Component::new(
                "network",
                vec![
                    File::public("/etc/kubewright/rules.nft", template!("rules.nft", &values)),
                    File::executable("/etc/kubewright/network.sh", template!("network.sh.j2", &values)),
                ],
            )
            .service("kubewright-network", template!("network.service", &values)),
            Component::new(
                "containerd",
                vec![File::public("/etc/containerd/config.toml", template!("containerd.toml", &values))],
            )
            .service("containerd", template!("containerd.service", &values)),
            Component::new(
                "api-proxy",
                vec![File::public("/etc/kubewright/haproxy.cfg", template!("haproxy.cfg", &values))],
            )
            .service("kubewright-api-proxy", template!("api-proxy.service", &values)),
            Component::new("cni", vec![File::public("/etc/cni/net.d/10-kubewright.conflist", self.cni())]),
            Component::new("registries", self.registries()),
            Component::new("kubeadm", vec![File::private(kubeadm::CONFIG, kubeadm::file(&kubeadm::documents(self)))]),
        ];
        if self.needs_relay() {
            let resolv_conf = File::public(RELAY_RESOLV_CONF, template!("resolv.conf", &values));
            components.push(
                Component::new("dns-relay", vec![resolv_conf])
                    .service("kubewright-dns-relay", template!("dns-relay.service", &values)),
            );
        }
        components
    }

    pub fn kubelet(&self) -> Component {
        let values = self.values();
        let kubeconfig = File::private("/etc/kubernetes/kubelet.conf", template!("kubelet-kubeconfig.yaml", &values));
        Component {
            made: &["/etc/kubernetes/pki/ca.crt", KUBELET_CERTIFICATE, "/var/lib/kubelet/config.yaml"],
            inputs: json!([kubeadm::init(self), kubeadm::kubelet(self)]),
            ..Component::new("kubelet", vec![kubeconfig]).service("kubelet", template!("kubelet.service", &values))
        }
    }

    pub fn certificates(&self) -> Component {
        Component {
            made: &[
                "/etc/kubernetes/pki/apiserver.crt",
                "/etc/kubernetes/pki/etcd/peer.crt",
                "/etc/kubernetes/admin.conf",
                "/etc/kubernetes/scheduler.conf",
            ],
            inputs: json!(kubeadm::certificate_names(self.record)),
            ..Component::new("certificates", Vec::new())
        }
    }

    pub fn etcd(&self) -> Component {
        Component { made: &[ETCD_MANIFEST], ..Component::new("etcd", Vec::new()) }
    }

    pub fn control_plane(&self) -> Component {
        Component {
            made: &[
                "/etc/kubernetes/manifests/kube-apiserver.yaml",
                "/etc/kubernetes/manifests/kube-controller-manager.yaml",
                "/etc/kubernetes/manifests/kube-scheduler.yaml",
            ],
            inputs: kubeadm::cluster_without_names(self.record, self.payload),
            ..Component::new("control-plane", Vec::new())
        }
    }

    /// The images that this node needs.
    pub fn images(&self) -> impl Iterator<Item = &kw_packages::Image> {
        self.payload
            .images
            .iter()
            .filter(|image| self.node.role == Role::ControlPlane || !image.role.is_control_plane())
    }

    /// The file from which the kubelet learns the resolvers that pods can reach.
    pub fn resolv_conf(&self) -> &'static str {
        match (self.needs_relay(), self.facts.uses_resolved) {
            (true, _) => RELAY_RESOLV_CONF,
            (false, true) => "/run/systemd/resolve/resolv.conf",
            (false, false) => "/etc/resolv.conf",
        }
    }

    /// A control plane's kubelet uses its own API server, as under kubeadm. After a reboot it starts
    /// no pod until its first request has failed, which through a proxy takes ten retries.
    fn kubelet_server(&self) -> String {
        match self.node.role {
            Role::ControlPlane => format!("https://{}:{API_PORT}", self.record.placement(self.node).address),
            Role::Worker => format!("https://127.0.0.1:{PROXY_PORT}"),
        }
    }

    fn needs_relay(&self) -> bool {
        let resolvers = &self.facts.resolvers;
        !self.facts.uses_resolved && (resolvers.is_empty() || resolvers.iter().any(|address| address.is_loopback()))
    }

    /// Only addresses, numbers and our own paths, so none of it needs quoting.
    fn values(&self) -> Value {
        let (record, network) = (self.record, &self.record.spec.network);
        json!({
            "payload": self.payload.folder(),
            "pause": self.payload.image(ImageRole::Pause).reference(),
            "mayRaiseLimits": self.facts.may_raise_limits,
            "address": record.placement(self.node).address,
            "podRange": record.placement(self.node).pod_range,
            "podSubnet": network.pod_subnet,
            "serviceSubnet": network.service_subnet,
            "offline": network.offline,
            "nodeSubnet": record.local.subnet,
            "gateway": record.local.subnet.hosts().next(),
            "relay": self.needs_relay().then_some(RELAY_ADDRESS),
            "searchDomains": self.facts.search_domains,
            "masterIPs": record.spec.control_planes().map(|node| record.placement(node).address).collect::<Vec<_>>(),
            "apiEndpointPort": API_PORT,
            "proxyPort": PROXY_PORT,
            "server": self.kubelet_server(),
            "kubeletCertificate": KUBELET_CERTIFICATE,
        })
    }

    fn cni(&self) -> String {
        let list = json!({
            "cniVersion": "0.4.0",
            "name": "kubewright",
            "plugins": [
                {
                    "type": "ptp",
                    "mtu": self.facts.mtu.unwrap_or(1500),
                    "ipam": {
                        "type": "host-local",
                        // In memory: no pod outlives a reboot, so no lease should.
                        "dataDir": "/run/kubewright/leases",
                        "ranges": [[{ "subnet": self.record.placement(self.node).pod_range }]],
                        "routes": [{ "dst": "0.0.0.0/0" }],
                    },
                },
                { "type": "portmap", "capabilities": { "portMappings": true } },
            ],
        });
        format!("{list:#}\n")
    }

    fn registries(&self) -> Vec<File> {
        let insecure = self.record.spec.registries.iter().filter(|registry| registry.insecure);
        let file = |name| {
            File::public(
                format!("/etc/containerd/certs.d/{name}/hosts.toml"),
                template!("hosts.toml", &json!({ "name": name })),
            )
        };
        insecure.map(|registry| file(&registry.name)).collect()
    }
}
