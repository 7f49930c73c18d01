//! The node's routing table.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, TryStreamExt};
use ipnet::{IpNet, Ipv4Net};
use rtnetlink::packet_core::NetlinkPayload;
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol};
use rtnetlink::{MulticastGroup, RouteMessageBuilder};

use super::Routes;
use super::tunnel::Tunnel;

/// Identifies the agent's routes, so that it removes no others. The number is not otherwise assigned.
const ROUTE_PROTOCOL: RouteProtocol = RouteProtocol::Other(107);

pub struct Kernel(rtnetlink::Handle);

impl Kernel {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// Yields when one of the agent's routes is removed, as systemd-networkd and NetworkManager do, and when a link's
    /// subnet comes back, since the routes over it went without a word.
    pub fn losses() -> Result<impl Stream<Item = ()> + Unpin> {
        let (connection, _, messages) =
            rtnetlink::new_multicast_connection(&[MulticastGroup::Ipv4Route, MulticastGroup::Ipv6Route])?;
        tokio::spawn(connection);
        let is_loss = |payload| match payload {
            NetlinkPayload::InnerMessage(RouteNetlinkMessage::DelRoute(route)) => {
                route.header.protocol == ROUTE_PROTOCOL
            }
            NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewRoute(route)) => {
                route.header.protocol != ROUTE_PROTOCOL
                    && route.header.destination_prefix_length < 32
                    && route.header.table == RouteHeader::RT_TABLE_MAIN
            }
            _ => false,
        };
        Ok(messages
            .filter_map(move |(message, _)| std::future::ready(is_loss(message.payload).then_some(())))
            .ready_chunks(10_000)
            .map(drop))
    }

    /// `own` are this node's pod CIDRs and addresses.
    ///
    /// Tries every change, so that one bad node cuts off no other, and returns the last failure.
    pub async fn set_routes(&self, own: &Routes, wanted: &Routes) -> Result<()> {
        let v4 = |route: (&IpNet, &IpAddr)| match route {
            (IpNet::V4(range), IpAddr::V4(address)) => Some((*range, *address)),
            _ => None,
        };
        let outcome = self.set_v4(own.iter().find_map(v4), &wanted.iter().filter_map(v4).collect()).await;
        if own.values().any(IpAddr::is_ipv6) { self.set_v6(wanted).await.and(outcome) } else { outcome }
    }

    /// For each address of this node's pods, the interface that `ptp` has routed it to.
    pub async fn pod_links(&self, ranges: &[IpNet]) -> Result<BTreeMap<IpAddr, u32>> {
        let mut links = BTreeMap::new();
        for range in ranges {
            let table = self.routes(range.addr().is_ipv4()).await?;
            let to_one_address = |route: &&RouteMessage| {
                route.header.table == RouteHeader::RT_TABLE_MAIN
                    && route.header.destination_prefix_length == range.max_prefix_len()
            };
            // Every link has the gateway's address, which is the first of the pod CIDR.
            let gateway = range.hosts().find(|first| *first != range.network());
            let all =
                table.iter().filter(to_one_address).filter_map(|route| destination(route).zip(parts_of(route).link));
            links.extend(all.filter(|(address, _)| range.contains(address) && Some(*address) != gateway));
        }
        Ok(links)
    }

    async fn routes(&self, is_ipv4: bool) -> Result<Vec<RouteMessage>> {
        let (v4, v6) = (RouteMessageBuilder::<Ipv4Addr>::new(), RouteMessageBuilder::<Ipv6Addr>::new());
        self.0
            .route()
            .get(if is_ipv4 { v4.build() } else { v6.build() })
            .execute()
            .try_collect()
            .await
            .context("listing routes")
    }

    /// Only local clusters have IPv6, and their nodes are all neighbours.
    async fn set_v6(&self, wanted: &Routes) -> Result<()> {
        let table = self.routes(false).await?;
        let is_wanted = |route: &RouteMessage| wanted.keys().any(|range| Some(range.addr()) == destination(route));
        let mut outcome = Ok(());
        for route in table.into_iter().filter(|route| route.header.protocol == ROUTE_PROTOCOL && !is_wanted(route)) {
            outcome = self.0.route().del(route).execute().await.context("removing a route").and(outcome);
        }
        for route in wanted {
            let (IpNet::V6(range), IpAddr::V6(address)) = route else { continue };
            let route = RouteMessageBuilder::<Ipv6Addr>::new().destination_prefix(range.network(), range.prefix_len());
            let set =
                self.0.route().add(route.protocol(ROUTE_PROTOCOL).gateway(*address).build()).replace().execute().await;
            outcome = set.context(format!("routing {range} to {address}")).and(outcome);
        }
        outcome
    }

    /// Neighbours are reached directly, and others through the tunnel.
    async fn set_v4(&self, own: Option<(Ipv4Net, Ipv4Addr)>, wanted: &BTreeMap<Ipv4Net, Ipv4Addr>) -> Result<()> {
        let table = self.routes(true).await?;
        let main = table.into_iter().filter(|route| route.header.table == RouteHeader::RT_TABLE_MAIN);
        let (ours, theirs): (Vec<_>, Vec<_>) = main.partition(|route| route.header.protocol == ROUTE_PROTOCOL);
        let theirs: Vec<RouteParts> = theirs.iter().map(parts_of).collect();
        let way_to = |address: Ipv4Addr| {
            theirs.iter().filter(|way| way.range.contains(&address)).max_by_key(|way| way.range.prefix_len())
        };
        let is_neighbour = |address| way_to(address).is_some_and(|way| way.gateway.is_none());

        let mut outcome = Ok(());
        for route in ours.into_iter().filter(|route| !wanted.contains_key(&parts_of(route).range)) {
            let action = format!("removing the route to {}", parts_of(&route).range);
            outcome = self.0.route().del(route).execute().await.context(action).and(outcome);
        }
        let mut tunnel = None;
        if let Some((own, far)) = own.zip(wanted.values().find(|address| !is_neighbour(**address))) {
            let link = way_to(*far).and_then(|way| way.link);
            match Tunnel::open(&self.0, own, link).await {
                Ok(open) => tunnel = Some(open),
                Err(error) => outcome = Err(error.context("making the tunnel")),
            }
        }
        for (&range, &address) in wanted {
            let set = async {
                let route = RouteMessageBuilder::<Ipv4Addr>::new()
                    .destination_prefix(range.network(), range.prefix_len())
                    .protocol(ROUTE_PROTOCOL);
                let route = match &tunnel {
                    _ if is_neighbour(address) => route.gateway(address),
                    Some(tunnel) => tunnel.lead_to(range, address, route).await?,
                    None => anyhow::bail!("it is not a neighbour, and there is no tunnel"),
                };
                Ok(self.0.route().add(route.build()).replace().execute().await?)
            };
            outcome = set.await.context(format!("routing {range} to {address}")).and(outcome);
        }
        outcome
    }
}

fn destination(route: &RouteMessage) -> Option<IpAddr> {
    route.attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Destination(RouteAddress::Inet(address)) => Some(IpAddr::V4(*address)),
        RouteAttribute::Destination(RouteAddress::Inet6(address)) => Some(IpAddr::V6(*address)),
        _ => None,
    })
}

#[derive(Default)]
struct RouteParts {
    range: Ipv4Net,
    gateway: Option<Ipv4Addr>,
    link: Option<u32>,
}

fn parts_of(route: &RouteMessage) -> RouteParts {
    let mut ends = RouteParts::default();
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(address)) => {
                ends.range = Ipv4Net::new(*address, route.header.destination_prefix_length).unwrap_or_default();
            }
            RouteAttribute::Gateway(RouteAddress::Inet(address)) => ends.gateway = Some(*address),
            // Several gateways, or one of another family: not a neighbour either way.
            RouteAttribute::MultiPath(_) | RouteAttribute::Via(_) => ends.gateway = Some(Ipv4Addr::UNSPECIFIED),
            RouteAttribute::Oif(link) => ends.link = Some(*link),
            _ => {}
        }
    }
    ends
}
