//! The services and settings of one node.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use kw_host::File;
use kw_packages::{ImageRole, NodeImage, PackageSet};
use kw_spec::{IpFamily, Node, Plugin, ProxyMode, Role};
use serde_json::{Value, json};

use super::{Component, PROXY_PORT, converted, firewall, kubeadm, overlay, template};
use crate::ClusterState;
use crate::observe::Facts;

/// On each node's loopback: where pods reach a resolver that is on the loopback too.
const RELAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 20, 53);
const RELAY_RESOLV_CONF: &str = "/etc/kubewright/resolv.conf";
/// In memory: no pod outlives a reboot, so no lease of an address should.
const POD_LEASES: &str = "/run/kubewright/leases";
/// The agent, under the name that makes it a CNI plugin.
const POLICY_PLUGIN: &str = "kubewright-policy";

pub const KUBELET_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";

/// All that a node's rendering depends on.
#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub record: &'a ClusterState,
    pub payload: &'a PackageSet,
    pub node: &'a Node,
    pub facts: &'a Facts,
}

impl NodeView<'_> {
    /// What must be in place before the kubelet starts.
    pub fn foundations(&self) -> Vec<Component> {
        let plain = self.values();
        let values = converted(&plain);
        let mut kernel = vec![File::executable("/etc/kubewright/kernel.sh", template!("kernel.sh.j2", &values))];
        if !self.facts.shares_kernel {
            kernel.push(File::public("/etc/sysctl.d/99-kubewright.conf", template!("sysctl.conf", &values)));
        }
        let network = vec![
            File::public("/etc/kubewright/rules.nft", template!("rules.nft", &values)),
            File::executable("/etc/kubewright/network.sh", template!("network.sh.j2", &values)),
        ];
        let cni = self.has_builtin_network().then(|| File::public("/etc/cni/net.d/10-kubewright.conflist", self.cni()));
        let mut components = vec![
            Component::new("kernel", kernel).service("kubewright-kernel", template!("kernel.service", &values)),
            Component::new("network", network).service("kubewright-network", template!("network.service", &values)),
            self.runtime(plain),
            Component::new("cni", cni.into_iter().collect()),
            self.registries(),
            self.api_proxy(),
            self.kubeadm(),
        ];
        components.extend(self.logins());
        components.extend(super::etcd::link(self.record, self.node));
        // A local cluster's control planes all go down at once.
        if self.record.local.is_some()
            && self.node.role == Role::ControlPlane
            && self.record.spec.control_planes().count() > 1
        {
            components.push(
                Component::new("leases", Vec::new()).service("kubewright-leases", template!("leases.service", &values)),
            );
        }
        if self.needs_relay() {
            let resolv_conf = File::public(RELAY_RESOLV_CONF, template!("resolv.conf", &values));
            components.push(
                Component::new("dns-relay", vec![resolv_conf])
                    .service("kubewright-dns-relay", template!("dns-relay.service", &values)),
            );
        }
        components
    }

    /// What names the cluster's members, and so changes when they do.
    pub fn membership(&self) -> Vec<Component> {
        let members = self.has_firewall().then(|| firewall::members(self.record));
        self.ways_to_control_planes().into_iter().chain(members).collect()
    }

    /// The part of that which names only the control planes.
    pub fn ways_to_control_planes(&self) -> Vec<Component> {
        let registries = self.record.registries.own.as_ref().map(|_| self.registries());
        [self.api_proxy(), self.kubeadm()].into_iter().chain(registries).collect()
    }

    pub fn api_proxy(&self) -> Component {
        let spec = &self.record.spec;
        let addresses: Vec<_> = spec.control_planes().map(|node| self.record.placement(node).address).collect();
        // A template that fails only for these addresses is left for HAProxy to refuse, in the node's words.
        let config = proxy_config(spec.api.proxy_template.as_deref(), &addresses, spec.api_server_port())
            .unwrap_or_else(|reason| reason);
        Component::new("api-proxy", vec![File::public("/etc/kubewright/haproxy.cfg", config + "\n")]).service(
            "kubewright-api-proxy",
            template!("api-proxy.service", &json!({ "payload": self.payload.folder() })),
        )
    }

    fn kubeadm(&self) -> Component {
        Component::new("kubeadm", vec![File::private(kubeadm::CONFIG, kubeadm::file(&kubeadm::documents(self)))])
    }

    /// In a container on cgroup v1, systemd now and then removes a pod's group while the kubelet is
    /// making it, and the pod waits out a back-off. There the kubelet manages its groups itself.
    pub(super) fn uses_systemd_cgroups(&self) -> bool {
        !(self.facts.shares_kernel && self.facts.cgroup_v1)
    }

    fn has_builtin_network(&self) -> bool {
        self.record.spec.network.plugin == Plugin::Builtin
    }

    /// The plugin talks to the agent's pod, which an upgrade replaces only after every node has moved.
    fn policy_plugin(&self) -> Option<&'static str> {
        let mut payloads = self.record.payload.iter().chain([self.payload]);
        payloads.all(|payload| payload.has_policy_plugin).then_some(POLICY_PLUGIN)
    }

    pub fn has_programs(&self) -> bool {
        self.facts.has(self.payload)
    }

    /// Users' images that are on their way from another runtime.
    pub fn has_packed_images(&self) -> bool {
        self.facts.files.iter().any(|path| path.starts_with("/var/lib/kubewright/packed-images/"))
    }

    pub fn lacks_images(&self) -> bool {
        self.lacks_any(self.payload_images())
    }

    /// Whether it lacks an image of another project's pod network, or of the ingress add-on.
    pub fn lacks_extras(&self) -> bool {
        let ClusterState { spec, overlay, ingress, .. } = self.record;
        spec.network.plugin.is_third_party() && overlay.is_none()
            || spec.addons.ingress.is_some()
                && (ingress.is_none() || super::ingress::filter_image(self.record).is_none())
            || self.record.extra_images().next().is_some() && self.lacks_any(self.record.extra_images())
    }

    fn lacks_any(&self, mut images: impl Iterator<Item = NodeImage>) -> bool {
        self.facts.images.as_ref().is_none_or(|installed| images.any(|image| !image.is_among(installed)))
    }

    pub fn kubelet(&self) -> Component {
        let values = converted(&self.values());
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
            inputs: match (kubeadm::certificate_names(self.record), kubeadm::etcd_names(self.record)) {
                (api, etcd) if etcd.is_empty() => json!(api),
                both => json!(both),
            },
            ..Component::new("certificates", Vec::new())
        }
    }

    pub fn etcd(&self) -> Component {
        let own = kubeadm::cluster_without_names(self.record, self.payload)["etcd"]["local"].clone();
        let is_patched = own.as_object().is_some_and(|fields| fields.len() > 1);
        Component {
            made: &[ETCD_MANIFEST],
            inputs: if is_patched { own } else { json!(self.payload.image(ImageRole::Etcd).tag) },
            ..Component::new("etcd", Vec::new())
        }
    }

    pub fn control_plane(&self) -> Component {
        Component {
            made: &[
                "/etc/kubernetes/manifests/kube-apiserver.yaml",
                "/etc/kubernetes/manifests/kube-controller-manager.yaml",
                "/etc/kubernetes/manifests/kube-scheduler.yaml",
            ],
            inputs: kubeadm::cluster_without_names(self.record, self.payload),
            ..Component::new("control-plane", super::audit::policy(self.record).into_iter().collect())
        }
    }

    fn payload_images(&self) -> impl Iterator<Item = NodeImage> {
        let is_control_plane = self.node.role == Role::ControlPlane;
        let is_needed = move |role: ImageRole| match role {
            ImageRole::Registry => is_control_plane && self.record.registries.own.is_some(),
            other => is_control_plane || !other.is_control_plane(),
        };
        let needed = self.payload.images.iter().filter(move |image| is_needed(image.role));
        needed.map(|image| image.on_node(self.record.registries.site.as_ref()))
    }

    /// The images that this node needs.
    pub fn images(&self) -> impl Iterator<Item = NodeImage> {
        self.payload_images().chain(self.record.extra_images())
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
            Role::ControlPlane => {
                format!("https://{}:{}", self.record.placement(self.node).address, self.record.spec.api_server_port())
            }
            Role::Worker => format!("https://127.0.0.1:{PROXY_PORT}"),
        }
    }

    pub(super) fn needs_relay(&self) -> bool {
        let resolvers = &self.facts.resolvers;
        self.record.spec.network.ip_family == IpFamily::Ipv6
            || !self.facts.uses_resolved
                && (resolvers.is_empty() || resolvers.iter().any(|address| address.is_loopback()))
    }

    /// Pods that have only IPv6 reach the relay at the node's own address.
    fn relay(&self) -> Option<IpAddr> {
        let is_v6 = self.record.spec.network.ip_family == IpFamily::Ipv6;
        self.needs_relay().then(|| if is_v6 { self.record.addresses(self.node)[0] } else { RELAY_ADDRESS.into() })
    }

    /// Only addresses, numbers and our own paths, so none of it needs quoting.
    pub(super) fn values(&self) -> Value {
        let (record, network) = (self.record, &self.record.spec.network);
        let of_family = |((address, range), (pods, services)): ((IpAddr, ipnet::IpNet), _)| {
            let gateway = range.hosts().find(|first| *first != range.network());
            let (table, flag) = if address.is_ipv4() { ("ip", "") } else { ("ip6", " -6") };
            json!({
                "table": table,
                "flag": flag,
                "address": address,
                "podRange": range,
                "podGateway": gateway,
                "podSubnet": pods,
                "serviceSubnet": services,
            })
        };
        let own = record.addresses(self.node).into_iter().zip(record.pod_ranges(self.node));
        let subnets = network.pod_subnets().into_iter().zip(network.service_subnets());
        let local = record.local.as_ref();
        json!({
            "families": own.zip(subnets).map(of_family).collect::<Value>(),
            "nodeSubnetV6": local.filter(|_| network.ip_family.has_ipv6()).map(|local| local.subnet_v6()),
            "balancerPool": local.filter(|local| network.load_balancers && !local.is_apart).map(|local| local.balancer_pool()),
            "ipvs": network.kube_proxy_mode == ProxyMode::Ipvs,
            "payload": self.payload.folder(),
            "runtime": self.payload.runtime_unit(),
            "pause": record.image_name(self.payload.image(ImageRole::Pause)),
            "mayRaiseLimits": self.facts.may_raise_limits,
            "podSubnet": network.pod_subnet,
            "podSubnetV6": network.pod_subnet_v6,
            "podLeases": POD_LEASES,
            "offline": network.offline,
            "refusalLimits": self.refusal_limits(),
            "nodeSubnet": record.local.as_ref().map(|local| local.subnet),
            "gateway": record.local.as_ref().and_then(|local| local.subnet.hosts().next()),
            "builtinNetwork": self.has_builtin_network(),
            "policyPlugin": self.policy_plugin(),
            "systemdCgroups": self.uses_systemd_cgroups(),
            "sharesKernel": self.facts.shares_kernel,
            "selinux": self.node.system.selinux.unwrap_or_default(),
            "relay": self.relay(),
            "relaySocket": self.relay().map(|address| SocketAddr::new(address, 53)),
            "searchDomains": self.facts.search_domains,
            "server": self.kubelet_server(),
            "kubeletCertificate": KUBELET_CERTIFICATE,
        })
    }

    fn cni(&self) -> String {
        // Any host may come to have a peer on another subnet, so its pods leave room for the tunnel.
        let overhead = if self.node.host.is_some() { overlay::traits(Plugin::Builtin).overhead } else { 0 };
        let mtu =
            self.record.spec.network.mtu.map_or(self.facts.mtu.unwrap_or(1500) - overhead, |mtu| mtu.get().into());
        let ranges = self.record.pod_ranges(self.node).into_iter().map(|range| json!([{ "subnet": range }]));
        let routes = self
            .record
            .spec
            .network
            .ip_family
            .pick::<&str>("0.0.0.0/0", "::/0")
            .into_iter()
            .map(|all| json!({ "dst": all }));
        let link = json!({
            "type": "ptp",
            "mtu": mtu,
            "ipam": {
                "type": "host-local",
                "dataDir": POD_LEASES,
                "ranges": ranges.collect::<Value>(),
                "routes": routes.collect::<Value>(),
            },
        });
        let ports = json!({ "type": "portmap", "capabilities": { "portMappings": true } });
        let limits: BTreeMap<_, _> = self.refusal_limits().into_iter().map(|limit| (limit, "0")).collect();
        let tuning = (!limits.is_empty()).then(|| json!({ "type": "tuning", "sysctl": limits }));
        let policy = self.policy_plugin().map(|name| json!({ "type": name }));
        let plugins = [link, ports].into_iter().chain(tuning).chain(policy).collect::<Value>();
        format!("{:#}\n", json!({ "cniVersion": "0.4.0", "name": "kubewright", "plugins": plugins }))
    }

    /// The settings by which Linux refuses six packets and is then silent. One look-up sends more than that, and when
    /// a whole cluster starts at once, the first ones come before the DNS does. So local nodes and their pods lift them.
    fn refusal_limits(&self) -> Vec<&'static str> {
        let limits = self.record.spec.network.ip_family.pick("net/ipv4/icmp_ratelimit", "net/ipv6/icmp/ratelimit");
        if self.record.local.is_some() { limits } else { Vec::new() }
    }
}

/// HAProxy's settings from a user's Jinja2 template or our own, with the variables that LIMA gives one.
pub fn proxy_config(template: Option<&str>, control_planes: &[Ipv4Addr], port: u16) -> Result<String, String> {
    let values = json!({ "masterIPs": control_planes, "apiEndpointPort": port });
    let Some(template) = template else { return Ok(template!("haproxy.cfg", &values)) };
    super::user_template::fill("haproxy.cfg", template, &values)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    /// All the files of a record's first node, if it ran this payload.
    fn files(record: &ClusterState, payload: &PackageSet) -> String {
        let view = NodeView { record, payload, node: &record.spec.nodes[0], facts: &Facts::default() };
        let files = view.foundations().into_iter().flat_map(|component| component.files);
        files.map(|file| String::from_utf8_lossy(&file.content).into_owned()).collect()
    }

    #[test]
    fn a_node_gets_the_policy_plugin_once_the_clusters_agent_can_answer_it() {
        let (mut record, _) = testing::healthy(1, 0);
        let (new, old) = (testing::payload(), PackageSet { has_policy_plugin: false, ..testing::payload() });
        for (of_node, of_cluster, has_plugin) in [(&new, &new, true), (&new, &old, false), (&old, &old, false)] {
            record.payload = Some(of_cluster.clone());
            let files = files(&record, of_node);
            assert_eq!(files.contains(r#""type": "kubewright-policy""#), has_plugin);
            assert_eq!(files.contains("policy/boot.nft"), !has_plugin);
        }
    }

    #[test]
    fn no_rule_needs_fib() {
        let (mut record, _) = testing::healthy(1, 0);
        (record.spec.network.offline, record.spec.network.kube_proxy_mode) = (true, ProxyMode::Ipvs);
        let files = files(&record, &testing::payload());
        assert!(files.contains("oif lo ip daddr") && !files.contains("fib "), "{files}");
    }
}
