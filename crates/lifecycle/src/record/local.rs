//! Where a cluster of containers is.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};
use kw_host::Owner;
use kw_spec::NodeName;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Local {
    pub endpoint: String,
    pub owner: Owner,
    /// A /24. Its lower half is for nodes, the next quarter for Services, and the last for others' containers.
    pub subnet: Ipv4Net,
    pub node_image: Option<String>,
    /// This machine is not on the engine's networks, as when the engine is in a virtual machine.
    #[serde(default)]
    pub is_apart: bool,
    /// There, these ports of localhost stand in for load balancers' addresses.
    #[serde(default)]
    pub balancer_ports: Vec<u16>,
    /// The control planes that start etcd together. On hosts one starts it, so that none waits for a quorum.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub founders: Vec<NodeName>,
}

impl Local {
    pub fn new(endpoint: &str, owner: Owner, subnet: Ipv4Net) -> Self {
        let endpoint = endpoint.to_owned();
        Self {
            endpoint,
            owner,
            subnet,
            node_image: None,
            is_apart: false,
            balancer_ports: Vec::new(),
            founders: Vec::new(),
        }
    }

    /// Made from the IPv4 one, so it is as free as that.
    pub fn subnet_v6(&self) -> Ipv6Net {
        Ipv6Net::new_assert(self.address_v6(self.subnet.network()), 64)
    }

    pub fn address_v6(&self, address: Ipv4Addr) -> Ipv6Addr {
        let [a, b, c, d] = address.octets().map(u16::from);
        Ipv6Addr::new(0xfd6b, 0x7700 | a, b << 8 | c, 0, 0, 0, 0, d)
    }

    /// The addresses of Services of type LoadBalancer.
    pub fn balancer_pool(&self) -> Ipv4Net {
        Ipv4Net::new_assert(Ipv4Addr::from_bits(self.subnet.network().to_bits() | 128), 26)
    }
}
