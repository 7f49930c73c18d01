//! Testing the ports between hosts, whatever stands between them, before a new host's services start.

use kw_agent::node::{HoldPorts, Port, ReachPorts};
use kw_spec::PortRange;

use super::{ETCD, KUBELET};
use crate::cni;
use crate::prelude::*;

const MOST_SHOWN: usize = 20;

/// It names the hosts on which nothing of the cluster listens yet.
pub struct ProbePorts(pub BTreeSet<NodeName>);

/// A host that answers, with the subnet of its address.
type Peer<'a> = (&'a Node, Option<ipnet::Ipv4Net>);

impl Step for ProbePorts {
    fn info(&self) -> Info {
        Info::waits("probe-ports", "test the ports between the hosts")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, state) = (task.context, task.context.state());
        let is_up = |node: &&Node| {
            self.0.contains(&node.name) || context.has_reached(node) && state.placement(node).has_joined()
        };
        let describe = async |node| Ok::<_, Error>((node, context.facts(node).await?.subnet));
        let paths = self.paths(&state, &try_join_all(state.spec.nodes.iter().filter(is_up).map(describe)).await?);

        let (mut held, mut asked) = (BTreeMap::<_, (_, BTreeSet<Port>)>::new(), BTreeMap::new());
        let seconds = context.env.wait("a port", 10).seconds();
        for &(from, to, port) in &paths {
            let new = || (from, ReachPorts { held: Vec::new(), others: Vec::new(), seconds });
            let (_, request) = asked.entry(&from.name).or_insert_with(new);
            if self.0.contains(&to.name) {
                held.entry(&to.name).or_insert((to, BTreeSet::new())).1.insert(port);
                request.held.push(port);
            } else {
                request.others.push(port);
            }
        }
        // A host answers for as long as its stream is open.
        let (open, streams): (Vec<_>, Vec<_>) = held.values().map(|_| tokio::io::duplex(1)).unzip();
        let hold = held.values().zip(streams).map(async |((node, ports), mut stream)| {
            context.agent(node).feed(&HoldPorts(ports.iter().copied().collect()), &mut stream).await
        });
        let probe = async {
            let _open = open;
            let seconds = context.env.wait("a host to listen", 30).seconds();
            try_join_all(held.values().map(async |(node, ports)| {
                let own = ReachPorts { held: ports.iter().copied().collect(), others: Vec::new(), seconds };
                context.agent(node).call(&own).await
            }))
            .await?;
            try_join_all(asked.values().map(async |(node, request)| context.agent(node).call(request).await)).await
        };
        let (_, missed) = futures::try_join!(try_join_all(hold), probe)?;

        let each =
            asked.values().zip(missed).flat_map(|((from, _), missed)| missed.into_iter().map(move |own| (from, own)));
        let fault = |(from, (Port { address, number, is_udp }, reason)): (&&Node, _)| {
            format!(
                "{} cannot reach {address} on {number}/{}: {reason}",
                from.title(),
                if is_udp { "udp" } else { "tcp" }
            )
        };
        let faults: Vec<String> = each.map(fault).take(MOST_SHOWN).collect();
        if faults.is_empty() {
            return Ok(());
        }
        Err(Error::failed(
            format!("ports that the cluster needs are blocked:\n{}", faults.join("\n")),
            "open them in any firewall or security group between the hosts, or name the hosts' own firewall in \
             `system.firewall`; then run the same command again",
        ))
    }
}

impl ProbePorts {
    /// From whom, to whom, and the port, where either is new. The pod network's are tested only around a ring, so that
    /// their number grows no faster than the hosts'.
    fn paths<'a>(&self, state: &ClusterState, peers: &[Peer<'a>]) -> Vec<(&'a Node, &'a Node, Port)> {
        let (plugin, api) = (state.spec.network.plugin, state.spec.api_server_port());
        let mut wanted = Vec::new();
        for (control_plane, _) in peers.iter().filter(|(node, _)| node.role == Role::ControlPlane) {
            for (node, _) in peers {
                wanted.extend([(*node, *control_plane, PortRange::tcp(api, api)), (*control_plane, *node, KUBELET)]);
                wanted.extend((node.role == Role::ControlPlane).then_some((*node, *control_plane, ETCD)));
            }
        }
        for ((from, subnet), (to, _)) in peers.iter().zip(peers.iter().cycle().skip(1)) {
            // The built-in network has no tunnel between neighbours.
            if !plugin.has_builtin() || subnet.is_some_and(|own| !own.contains(&state.placement(to).address)) {
                wanted.extend(cni::traits(plugin).ports.iter().map(|ports| (*from, *to, *ports)));
            }
        }
        let is_new = |node: &Node| self.0.contains(&node.name);
        // Only a new host answers over UDP.
        wanted.retain(|(from, to, ports)| from.name != to.name && (is_new(to) || is_new(from) && !ports.udp));
        let each = |(from, to, ports): (&'a Node, &'a Node, PortRange)| {
            let address = state.placement(to).address;
            (ports.first..=ports.last).map(move |number| (from, to, Port { address, number, is_udp: ports.udp }))
        };
        wanted.into_iter().flat_map(each).collect()
    }
}
