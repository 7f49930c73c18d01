//! What the user should know before a cluster is changed.

use kw_features::etcd::DataDir;
use kw_packages::Upstream;
use kw_spec::Source;

use crate::prelude::*;

pub fn of(state: &ClusterState) -> Vec<String> {
    let spec = &state.spec;
    let mut notices = Vec::new();
    if spec.control_planes().any(|node| !state.placement(node).has_joined()) {
        notices.extend(even_count(state));
    }
    if state.stage == Stage::Creating {
        notices.extend(of_version(state, spec.kubernetes_version));
    }
    notices.extend(state.leaving.iter().map(|node| unfinished_removal(state, node)));
    if state.stage == Stage::Creating && !state.is_local() && state.source() == Source::Catalog {
        let version = spec.kubernetes_version;
        notices.push(format!(
            "the etcd and CoreDNS from the package source `catalog` are not those that kubeadm would choose for Kubernetes {version}"
        ));
    }
    if state.stage == Stage::Creating {
        notices.extend(spec.control_planes().find_map(|node| {
            let directory = DataDir::of(state, node).redirected()?.to_owned();
            Some(format!(
                "etcd's dataDir {directory} would not outlast a restart, so it leads to {}",
                kubeadm::ETCD_DIRECTORY
            ))
        }));
        if spec.nodes.iter().any(|node| kubelet::awaits_a_cloud(state, node)) {
            notices.push("with `cloud-provider: external`, nodes take no workloads until a cloud controller has taken their taint off".to_owned());
        }
    }
    if state.cni.is_none() {
        let has_firewalld = spec.nodes.iter().any(|node| node.system.firewall == Some(kw_spec::Firewall::Firewalld));
        notices.extend(match spec.network.plugin {
            Plugin::Weave => Some(
                "Weave Net is discontinued: it gets no security fixes, and its old iptables may not read this cluster's rules"
                    .to_owned(),
            ),
            Plugin::Calico | Plugin::Multus if has_firewalld => {
                Some("Calico's makers ask for firewalld to be off".to_owned())
            }
            _ => None,
        });
    }
    notices
}

/// For a cluster that is made at `version`, or goes there.
pub fn of_version(state: &ClusterState, version: Version) -> Vec<String> {
    let support = [Upstream::table().end_of_life(version), Upstream::table().untried(version)];
    support.into_iter().flatten().chain(upgrade::notes(state, state.spec.kubernetes_version, version)).collect()
}

pub fn unfinished_removal(state: &ClusterState, node: &Node) -> String {
    let (title, cluster) = (node.title(), &state.spec.name);
    format!("the removal of {title} is unfinished: run `kubewright delete -n {} {cluster}`", node.name)
}

pub fn even_count(state: &ClusterState) -> Option<String> {
    let count = state.spec.control_planes().count();
    count
        .is_multiple_of(2)
        .then(|| format!("{count} control planes survive no more failures than {}: etcd needs a majority", count - 1))
}
