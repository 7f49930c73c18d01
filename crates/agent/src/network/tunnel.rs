//! VXLAN, for nodes that are not on one link.
//!
//! A node's end has the first address of its pod CIDR, and a hardware address made from the node's
//! own address. So each node can work out every other's end from its Node object alone.

use std::net::Ipv4Addr;

use anyhow::Context;
use futures::TryStreamExt;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::neighbour::NeighbourFlags;
use rtnetlink::{Handle, LinkVxlan, RouteMessageBuilder};

const NAME: &str = "kubewright0";
const NETWORK_ID: u32 = 107;
const PORT: u16 = 4789;

pub struct Tunnel<'a> {
    kernel: &'a Handle,
    index: u32,
}

fn hardware_address(node: Ipv4Addr) -> Vec<u8> {
    [&[0x02, 0x6b][..], &node.octets()].concat()
}

impl<'a> Tunnel<'a> {
    /// Makes this node's end if it is missing. Its MTU follows that of `link`.
    pub async fn open(
        kernel: &'a Handle,
        (range, address): (Ipv4Net, Ipv4Addr),
        link: Option<u32>,
    ) -> anyhow::Result<Self> {
        let find = async || kernel.link().get().match_name(NAME).execute().try_next().await.ok().flatten();
        if find().await.is_none() {
            let device = LinkVxlan::new(NAME, NETWORK_ID)
                .local(address)
                .port(PORT)
                .learning(false)
                .address(hardware_address(address));
            let device = if let Some(link) = link { device.dev(link) } else { device };
            kernel.link().add(device.up().build()).execute().await?;
        }
        let index = find().await.context("its device is gone")?.header.index;
        kernel.address().add(index, range.network().into(), 32).replace().execute().await?;
        Ok(Self { kernel, index })
    }

    /// Teaches the tunnel where the node at `address` is, and points `route` at it.
    pub async fn lead_to(
        &self,
        range: Ipv4Net,
        address: Ipv4Addr,
        route: RouteMessageBuilder<Ipv4Addr>,
    ) -> anyhow::Result<RouteMessageBuilder<Ipv4Addr>> {
        let (neighbours, far_end) = (self.kernel.neighbours(), hardware_address(address));
        neighbours.add(self.index, range.network().into()).link_layer_address(&far_end).replace().execute().await?;
        neighbours
            .add_bridge(self.index, &far_end)
            .destination(address.into())
            .flags(NeighbourFlags::Own)
            .replace()
            .execute()
            .await?;
        Ok(route.gateway(range.network()).output_interface(self.index).onlink())
    }
}
