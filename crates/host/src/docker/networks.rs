//! The engine's networks, and whether this machine is on them.

use std::collections::HashMap;
use std::net::{IpAddr, UdpSocket};

use bollard::models::{Ipam, IpamConfig, Network, NetworkConnectRequest, NetworkCreateRequest, SystemInfo};

use super::provider::NOT_FOUND;
use super::{Engine, Reply};
use crate::{NetworkSpec, Owner, Result};

const DEFAULT_NETWORK: &str = "bridge";
const MTU: &str = "com.docker.network.driver.mtu";

impl Engine {
    async fn network(&self, name: &str) -> Result<Option<Network>> {
        let networks = self.api.list_networks(None).await.doing("list its networks")?;
        Ok(networks.into_iter().find(|found| found.name.as_deref() == Some(name)))
    }

    /// Returns the network that has the name, if it was not made by this call.
    async fn ensure_network(&self, mut request: NetworkCreateRequest, action: &str) -> Result<Option<Network>> {
        // Older engines allow two networks of one name, so look first as well as after a refusal.
        let name = request.name.clone();
        if let Some(found) = self.network(&name).await? {
            return Ok(Some(found));
        }
        // The engine's own MTU setting reaches only its default network.
        let mtu = self.network(DEFAULT_NETWORK).await?.and_then(|default| default.options?.remove_entry(MTU));
        (request.driver, request.options) = (Some("bridge".to_owned()), mtu.map(|mtu| HashMap::from([mtu])));
        match self.api.create_network(request).await.doing(action) {
            Ok(_) => Ok(None),
            Err(refusal) => self.network(&name).await?.ok_or(refusal).map(Some),
        }
    }

    pub(super) async fn create_own_network(&self, owner: &Owner, network: &NetworkSpec) -> Result<()> {
        let NetworkSpec { name, subnet, subnet_v6 } = network;
        let last_quarter = subnet.subnets(subnet.prefix_len() + 2).ok().and_then(Iterator::last);
        let v4 = IpamConfig {
            subnet: Some(subnet.to_string()),
            gateway: subnet.hosts().next().map(|gateway| gateway.to_string()),
            // Podman gives a container only an address within the range, even one that is asked for.
            ip_range: last_quarter.filter(|_| !self.is_podman).map(|part| part.to_string()),
            ..Default::default()
        };
        let v6 = subnet_v6.map(|subnet| IpamConfig { subnet: Some(subnet.to_string()), ..Default::default() });
        let request = NetworkCreateRequest {
            name: name.clone(),
            enable_ipv6: Some(v6.is_some()),
            ipam: Some(Ipam { config: Some([v4].into_iter().chain(v6).collect()), ..Default::default() }),
            labels: Some(owner.labels()),
            ..Default::default()
        };
        let found = self.ensure_network(request, &format!("create network {name} ({subnet})")).await?;
        found.map_or(Ok(()), |found| owner.claim("network", name, found.labels.as_ref()))
    }

    pub(super) async fn join_common_network(&self, container: &str, network: &str) -> Result<()> {
        // Nodes are made side by side, and would each make one.
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let (action, _turn) = (format!("connect {container} to network {network}"), TURN.lock().await);
        self.ensure_network(NetworkCreateRequest { name: network.to_owned(), ..Default::default() }, &action).await?;
        let found = self.api.inspect_container(container, None).await.unless(NOT_FOUND).doing(&action)?;
        if found.and_then(|found| found.network_settings?.networks).is_some_and(|own| own.contains_key(network)) {
            return Ok(());
        }
        let request = NetworkConnectRequest { container: container.to_owned(), ..Default::default() };
        self.api.connect_network(network, request).await.doing(action)
    }

    pub(super) fn is_apart(&self, info: &SystemInfo, networks: &[Network]) -> bool {
        let here = rustix::system::uname();
        let is_here = info.name.as_deref() == here.nodename().to_str().ok()
            && info.kernel_version.as_deref() == here.release().to_str().ok();
        let is_rootless = info.security_options.iter().flatten().any(|option| option.contains("rootless"));
        // Podman makes a bridge only while a container uses it.
        let default = networks.iter().find(|found| !self.is_podman && found.name.as_deref() == Some(DEFAULT_NETWORK));
        let gateway = default.and_then(|found| found.ipam.as_ref()?.config.as_ref()?.first()?.gateway.as_ref());
        let gateway = gateway.and_then(|gateway| gateway.parse::<IpAddr>().ok());
        !is_here || is_rootless || gateway.is_some_and(|gateway| UdpSocket::bind((gateway, 0)).is_err())
    }
}
