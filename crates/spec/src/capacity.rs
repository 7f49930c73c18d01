//! How the cluster's pod CIDR is divided into one for each node.

use ipnet::{Ipv4Net, Ipv6Net};

use crate::Network;

/// The smallest pod CIDR that leaves a node room for its system pods and a few more.
const LONGEST_PREFIX: u8 = 28;
/// Kubernetes' own default limit, and the prefix length that goes with it.
const USUAL_MAX_PODS: u32 = 110;
const USUAL_PREFIX: u8 = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PodCapacity {
    subnet: Ipv4Net,
    node_prefix: u8,
    subnet_v6: Ipv6Net,
}

impl PodCapacity {
    /// Gives each node as large a pod CIDR as `maxNodes` allows, from a /24 down to a /28.
    pub(crate) fn of(network: &Network) -> Self {
        let subnet = network.pod_subnet.trunc();
        let node_bits = u32::from(network.max_nodes.get()).next_power_of_two().ilog2() as u8;
        let node_prefix = (subnet.prefix_len() + node_bits).clamp(USUAL_PREFIX, LONGEST_PREFIX);
        Self { subnet, node_prefix, subnet_v6: network.pod_subnet_v6 }
    }

    pub fn node_prefix(&self) -> u8 {
        self.node_prefix
    }

    /// This gives at least 256 pod CIDRs, which is more than a local cluster has nodes.
    pub fn node_prefix_v6(&self) -> u8 {
        (self.subnet_v6.prefix_len() + 8).max(64)
    }

    /// The IPv6 pod CIDR that goes with one of [`Self::ranges`].
    pub fn range_v6(&self, range: Ipv4Net) -> Ipv6Net {
        let number = (range.network().to_bits() - self.subnet.network().to_bits()) >> (32 - self.node_prefix);
        let start = self.subnet_v6.network().to_bits() | u128::from(number) << (128 - self.node_prefix_v6());
        Ipv6Net::new_assert(start.into(), self.node_prefix_v6())
    }

    pub fn nodes(&self) -> usize {
        self.node_prefix.checked_sub(self.subnet.prefix_len()).map_or(0, |bits| 1 << bits)
    }

    /// Each pod CIDR loses its network, gateway and broadcast addresses.
    pub fn pods_per_node(&self) -> u32 {
        ((1 << (32 - self.node_prefix)) - 3).min(USUAL_MAX_PODS)
    }

    pub fn ranges(&self) -> impl Iterator<Item = Ipv4Net> + use<> {
        self.subnet.subnets(self.node_prefix).into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_leave_room_for_64_nodes_where_the_subnet_allows() {
        for (subnet, nodes, pods) in
            [("10.244.0.0/16", 256, 110), ("192.168.144.0/20", 64, 61), ("10.0.0.0/24", 16, 13), ("10.0.0.0/29", 0, 13)]
        {
            let network = Network { pod_subnet: subnet.parse().unwrap(), ..Network::default() };
            let capacity = PodCapacity::of(&network);
            assert_eq!((capacity.nodes(), capacity.pods_per_node()), (nodes, pods), "{subnet}");
            assert_eq!(capacity.ranges().count(), nodes);
        }
    }
}
