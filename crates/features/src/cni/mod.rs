//! The pod network: what each CNI plugin needs of a host, and waiting until it works.

mod builtin;
mod enforcement;
mod third_party;

use kw_agent::node;
use kw_cluster::evidence::with_evidence;
use kw_spec::PortRange;

use crate::prelude::*;

pub use self::builtin::{NETWORK_HEALTH_PORT, network_component, objects, plugin_component};
pub use self::enforcement::enforcement_faults;
pub use self::third_party::{FetchCni, InstallCni, manifests_checksum};

/// What a pod network needs, besides its manifests.
pub struct Traits {
    /// To be open between nodes.
    pub ports: &'static [PortRange],
    /// IP protocols, likewise.
    pub protocols: &'static [u8],
    /// What it adds to a packet, in bytes.
    pub overhead: u32,
    pub daemons: &'static [&'static str],
}

pub fn traits(plugin: Plugin) -> Traits {
    const VXLAN: &[PortRange] = &[PortRange::udp(4789, 4789)];
    const BGP: &[PortRange] = &[PortRange::tcp(179, 179)];
    const WEAVE: &[PortRange] = &[PortRange::tcp(6783, 6783), PortRange::udp(6783, 6784)];
    const IP_IN_IP: u8 = 4;
    const ESP: u8 = 50;
    let calico = Traits { ports: BGP, protocols: &[IP_IN_IP], overhead: 20, daemons: &["calico-node"] };
    let builtin = Traits { ports: VXLAN, protocols: &[], overhead: 50, daemons: &[] };
    match plugin {
        Plugin::None => Traits { ports: &[], protocols: &[], overhead: 0, daemons: &[] },
        Plugin::Builtin => builtin,
        Plugin::BuiltinMultus => Traits { daemons: &["kube-multus-ds"], ..builtin },
        Plugin::Calico => calico,
        Plugin::Multus => Traits { daemons: &["calico-node", "kube-multus-ds"], ..calico },
        Plugin::Weave => Traits { ports: WEAVE, protocols: &[ESP], overhead: 124, daemons: &["weave-net"] },
    }
}

/// An answer shows that kube-proxy and CoreDNS work, and the routes show that the pod network does.
#[derive(Default)]
pub struct AwaitNetwork {
    /// A worker that is down may be unknown to a backup, and then has no route.
    pub only_to_reached_nodes: bool,
}

impl Step for AwaitNetwork {
    fn info(&self) -> Info {
        Info::waits("await-network", "reach the cluster's DNS from {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, node) = (task.context, task.node());
        let state = context.state();
        let wait = context.env.wait(format!("DNS and the pod network on {}", node.name), 180);

        let peers =
            state.spec.nodes.iter().filter(|peer| !self.only_to_reached_nodes || context.has_reached(peer)).count() - 1;
        // Only our own network's routes can be told from others.
        let peers = if state.spec.network.plugin.has_builtin() { peers } else { 0 };
        let request = node::AwaitNetwork {
            dns: std::net::SocketAddr::new(state.spec.network.dns_address(), 53),
            name: format!("kubernetes.default.svc.{}", state.spec.network.domain()),
            ip: state.packages_of(node)?.program("ip"),
            families: state.spec.network.ip_family.pick("-4", "-6"),
            peers,
            seconds: wait.seconds(),
        };
        let answered = context.agent(node).call(&request).await?.map_or(Ok(()), |wrong| Err(wait.expired(wrong)));
        with_evidence(context, node, answered).await?;
        if state.spec.network.plugin.has_builtin() {
            enforcement::await_enforcement(context, node).await
        } else {
            Ok(())
        }
    }
}

/// For a cluster where kubewright installed no CNI plugin, since its user may have installed one.
pub async fn check_for_a_network(context: &Context) -> Result<()> {
    let state = context.state();
    for node in state.spec.nodes.iter().filter(|node| context.has_reached(node)) {
        let is_settings = |path: &&String| {
            path.starts_with("/etc/cni/net.d/") && [".conf", ".conflist", ".json"].iter().any(|end| path.ends_with(end))
        };
        if let Some(path) = context.facts(node).await?.files.iter().find(is_settings) {
            return Err(Error::refused(
                format!(
                    "{} has a CNI plugin already ({path}), and {} cannot be installed over it",
                    node.title(),
                    state.spec.network.plugin
                ),
                "remove that plugin first, and its file from every node",
            ));
        }
    }
    Ok(())
}
