//! The pod network between nodes. Within a node, CNI's `ptp` plugin does the work.

#[cfg(target_os = "linux")]
mod kernel;
#[cfg(target_os = "linux")]
mod policy;
#[cfg(target_os = "linux")]
mod tunnel;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

#[cfg(target_os = "linux")]
pub use policy::cni;

/// For each pod CIDR, the address of the node that has it.
type Routes = BTreeMap<IpNet, IpAddr>;

#[cfg(target_os = "linux")]
pub async fn run(own_name: &str, health: SocketAddr) -> anyhow::Result<()> {
    let watches = crate::watch::Watches::in_cluster()?;
    let (kernel, mut losses) = (kernel::Kernel::open()?, kernel::Kernel::losses()?);
    let nodes = watches.all::<Node>().await?;
    let own = || nodes.find(|node| node.name_any() == own_name).map(|node| routes_to(&node)).unwrap_or_default();
    let route = async {
        loop {
            let others = nodes.state().into_iter().filter(|node| node.name_any() != own_name);
            let wanted: Routes = others.flat_map(|node| routes_to(&node)).collect();
            let outcome = kernel.set_routes(&own(), &wanted).await.inspect_err(|error| tracing::warn!("{error:#}"));
            tokio::select! {
                () = watches.next_round(outcome.is_ok()) => {}
                Some(()) = futures::StreamExt::next(&mut losses) => {}
            }
        }
    };
    tokio::select! {
        never = route => never,
        failed = policy::enforce(own_name, || own().into_keys().collect(), &kernel, watches.apart(), health) => failed,
    }
}

#[cfg(not(target_os = "linux"))]
pub async fn run(_: &str, _: SocketAddr) -> anyhow::Result<()> {
    anyhow::bail!("the pod network runs on Linux only")
}

/// Empty until the node has both an address and a pod CIDR.
fn routes_to(node: &Node) -> Routes {
    let route = |range: IpNet| Some((range, addresses(node).find(|own| own.is_ipv4() == range.addr().is_ipv4())?));
    let ranges = node.spec.iter().filter_map(|spec| spec.pod_cidrs.as_ref()).flatten();
    ranges.filter_map(|range| route(range.parse().ok()?)).collect()
}

pub fn addresses(node: &Node) -> impl Iterator<Item = IpAddr> {
    let all = node.status.iter().filter_map(|status| status.addresses.as_ref()).flatten();
    all.filter(|found| found.type_ == "InternalIP").filter_map(|found| found.address.parse().ok())
}
