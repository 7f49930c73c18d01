//! What a file may ask for that this program does not have, and what the user should know beforehand.

use kw_packages::{Cache, Upstream};
use kw_spec::{Cluster, Plugin, Runtime, Source};

use crate::render::etcd::{self, DataDir};
use crate::render::node::proxy_config;
use crate::{ClusterState, Error, Result, Stage};

/// What is named is never passed over, or replaced with something else.
pub fn check_support(spec: &Cluster) -> Result<()> {
    Upstream::builtin().check(spec.kubernetes_version)?;
    if let Some(template) = &spec.api.proxy_template {
        proxy_config(Some(template), &[std::net::Ipv4Addr::LOCALHOST], spec.api_server_port()).map_err(|reason| {
            Error::usage(
                format!("the HAProxy template cannot be used: {reason}"),
                "it may use `masterIPs` and `apiEndpointPort`",
            )
        })?;
    }
    Ok(())
}

/// For a new cluster whose file leaves that to us. Returns what to tell the user.
pub fn choose_runtime(record: &mut ClusterState, store: &Cache) -> Option<String> {
    let has_crio = store.crio(record.spec.kubernetes_version, record.architecture).is_ok();
    record.spec.runtime = if has_crio { Runtime::Crio } else { Runtime::Containerd };
    (!has_crio).then(|| "no runtime is named and the store has no CRI-O, so the runtime is containerd".to_owned())
}

pub fn notices(record: &ClusterState) -> Vec<String> {
    let spec = &record.spec;
    let mut notices = Vec::new();
    if spec.control_planes().any(|node| !record.placement(node).joined) {
        notices.extend(even_count(record));
    }
    if record.stage == Stage::Creating {
        notices.extend(crate::release::end_of_life(spec.kubernetes_version));
    }
    for node in &record.leaving {
        notices.push(format!(
            "the removal of {} is unfinished: run `kubewright delete -n {} {}`",
            node.title(),
            node.name,
            spec.name
        ));
    }
    if record.stage == Stage::Creating && record.local.is_none() && record.source() == Source::Catalog {
        let version = spec.kubernetes_version;
        notices.push(format!(
            "the catalog's etcd and CoreDNS are not those that kubeadm would choose for Kubernetes {version}"
        ));
    }
    if record.stage == Stage::Creating {
        notices.extend(spec.control_planes().find_map(|node| {
            let directory = DataDir::of(record, node).redirected()?.to_owned();
            Some(format!("etcd's dataDir {directory} would not outlast a restart, so it leads to {}", etcd::USUAL))
        }));
        if spec.nodes.iter().any(|node| crate::render::registration::awaits_a_cloud(record, node)) {
            notices.push("with `cloud-provider: external`, nodes take no workloads until a cloud controller has taken their taint off".to_owned());
        }
    }
    if record.overlay.is_none() {
        let has_firewalld = spec.nodes.iter().any(|node| node.system.firewall == Some(kw_spec::Firewall::Firewalld));
        notices.extend(match spec.network.plugin {
            Plugin::Weave => Some(
                "Weave Net's makers have ended it: it gets no security fixes, and its old iptables may not read this cluster's rules"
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

pub fn even_count(record: &ClusterState) -> Option<String> {
    let count = record.spec.control_planes().count();
    count
        .is_multiple_of(2)
        .then(|| format!("{count} control planes survive no more failures than {}: etcd needs a majority", count - 1))
}
