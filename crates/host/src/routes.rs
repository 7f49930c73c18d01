//! The networks that this machine can already reach.

use std::net::IpAddr;

use ipnet::Ipv4Net;

use crate::{Error, Result};

/// The destinations of this machine's routes, a VPN's included.
pub fn local_subnets() -> Result<Vec<Ipv4Net>> {
    let routes = route_manager::RouteManager::new()
        .and_then(|mut manager| manager.list())
        .map_err(Error::io("list this machine's routes"))?;
    let subnet = |route: route_manager::Route| match route.destination() {
        // Anything wider than a /8 is a default route, whole or in pieces.
        IpAddr::V4(address) if route.prefix() >= 8 => Ipv4Net::new(address, route.prefix()).ok(),
        _ => None,
    };
    Ok(routes.into_iter().filter_map(subnet).collect())
}
