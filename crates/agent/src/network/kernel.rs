//! The node's routing table.

use anyhow::Context;
use futures::TryStreamExt;
use ipnet::Ipv4Net;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteProtocol};
use std::net::Ipv4Addr;

use super::Routes;

/// Marks our routes, so that we remove no one else's. The number is not otherwise assigned.
const OURS: RouteProtocol = RouteProtocol::Other(107);

pub struct Kernel(rtnetlink::Handle);

impl Kernel {
    pub fn open() -> anyhow::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// Tries every change, so that one bad node cuts off no other, and returns the last failure.
    pub async fn set_routes(&self, wanted: &Routes) -> anyhow::Result<()> {
        let table = self.0.route().get(RouteMessageBuilder::<Ipv4Addr>::new().build()).execute();
        let table: Vec<RouteMessage> = table.try_collect().await.context("listing routes")?;
        let mut missing = wanted.clone();
        let mut outcome = Ok(());
        for route in table.into_iter().filter(|route| route.header.protocol == OURS) {
            let Some((range, gateway)) = ends_of(&route) else { continue };
            if wanted.get(&range) == Some(&gateway) {
                missing.remove(&range);
            } else {
                tracing::info!("removing the route to {range}");
                outcome = self
                    .0
                    .route()
                    .del(route)
                    .execute()
                    .await
                    .context(format!("removing the route to {range}"))
                    .and(outcome);
            }
        }
        for (range, gateway) in missing {
            tracing::info!("routing {range} to {gateway}");
            let route = RouteMessageBuilder::<Ipv4Addr>::new()
                .destination_prefix(range.network(), range.prefix_len())
                .gateway(gateway)
                .protocol(OURS);
            let added = self.0.route().add(route.build()).replace().execute().await;
            outcome = added.context(format!("routing {range} to {gateway}")).and(outcome);
        }
        outcome
    }
}

fn ends_of(route: &RouteMessage) -> Option<(Ipv4Net, Ipv4Addr)> {
    let (mut range, mut gateway) = (None, None);
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(address)) => {
                range = Ipv4Net::new(*address, route.header.destination_prefix_length).ok();
            }
            RouteAttribute::Gateway(RouteAddress::Inet(address)) => gateway = Some(*address),
            _ => {}
        }
    }
    range.zip(gateway)
}
