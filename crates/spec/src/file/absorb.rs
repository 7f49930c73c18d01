//! Settings that a file gives as patches of kubeadm's documents, and that are fields of the model.

use crate::{Cluster, PatchTarget, ProxyMode};

impl Cluster {
    /// Moves into the model what merge patches say of its own fields, since more than kubeadm depends on those.
    pub(crate) fn absorb_patches(&mut self) -> Result<(), String> {
        let network = &mut self.network;
        for patch in self.patches.iter_mut().chain(self.nodes.iter_mut().flat_map(|node| &mut node.patches)) {
            let mut take = |key: &str| patch.merge.shift_remove(key).unwrap_or_default();
            match patch.target {
                PatchTarget::ClusterConfiguration => {
                    let own = take("networking");
                    for (key, of_pods) in [("podSubnet", true), ("serviceSubnet", false)] {
                        own[key].as_str().map(|written| network.set_subnets(of_pods, written)).transpose()?;
                    }
                    if let Some(domain) = own["dnsDomain"].as_str() {
                        network.dns_domain = Some(domain.parse().map_err(|_| "`dnsDomain` is not a DNS name")?);
                    }
                }
                PatchTarget::KubeProxyConfiguration => {
                    if let Some(mode) = take("mode").as_str().filter(|mode| !mode.is_empty()) {
                        network.kube_proxy_mode = serde_json::from_value(mode.into())
                            .map_err(|_| "kube-proxy's `mode` can be iptables, ipvs or nftables")?;
                    }
                }
                PatchTarget::InitConfiguration => {
                    let skipped = take("skipPhases");
                    let (proxy, others): (Vec<_>, Vec<_>) = skipped
                        .as_array()
                        .into_iter()
                        .flatten()
                        .cloned()
                        .partition(|phase| phase == "addon/kube-proxy");
                    network.kube_proxy_mode = if proxy.is_empty() { network.kube_proxy_mode } else { ProxyMode::None };
                    patch.merge.extend((!others.is_empty()).then(|| ("skipPhases".to_owned(), others.into())));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
