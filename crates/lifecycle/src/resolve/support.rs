//! What a file may ask for that this program does not have, and what the user should know beforehand.

use kw_packages::Catalog;
use kw_spec::{Cluster, Plugin, Runtime};

use crate::render::node::proxy_config;
use crate::{Error, Record, Result, Stage};

/// What is named is never passed over, or replaced with something else.
pub fn check_support(spec: &Cluster) -> Result<()> {
    let missing = |what: &str, hint: &str| Err(Error::usage(format!("this version of kubewright has no {what}"), hint));
    if spec.runtime == Runtime::Crio {
        return missing("CRI-O", "name `containerd` as the runtime, or name none");
    }
    if !matches!(spec.network.plugin, Plugin::Builtin | Plugin::None) {
        return missing(
            &format!("{:?} network", spec.network.plugin),
            "use `builtin`, or name none and install one yourself",
        );
    }
    if spec.api.audit_log {
        return missing("audit log", "set `auditLog` to false");
    }
    if let Some(template) = &spec.api.proxy_template {
        proxy_config(template, &[std::net::Ipv4Addr::LOCALHOST], spec.api_server_port()).map_err(|reason| {
            Error::usage(
                format!("the HAProxy template cannot be used: {reason}"),
                "it may use `masterIPs` and `apiEndpointPort`",
            )
        })?;
    }
    Ok(())
}

pub fn notices(record: &Record) -> Vec<String> {
    let spec = &record.spec;
    let mut notices = Vec::new();
    if spec.control_planes().any(|node| !record.placement(node).joined) {
        notices.extend(even_count(record));
    }
    for node in &record.leaving {
        notices.push(format!(
            "the removal of {} is unfinished: run `kubewright delete -n {} {}`",
            node.title(),
            node.name,
            spec.name
        ));
    }
    if record.stage == Stage::Creating && record.local.is_none() {
        let version = spec.kubernetes_version;
        if Catalog::builtin().check(version).is_ok() {
            notices.push(format!(
                "the catalog's etcd and CoreDNS are older than kubeadm's own choice for Kubernetes {version}"
            ));
        }
        if spec.runtime == Runtime::Auto {
            notices.push("no runtime is named and CRI-O cannot be had, so the runtime is containerd".to_owned());
        }
        if let Some(registry) = &spec.image_registry {
            notices.push(format!("hosts can pull from {registry}, but Kubernetes' own images come from the store"));
        }
    }
    notices
}

pub fn even_count(record: &Record) -> Option<String> {
    let count = record.spec.control_planes().count();
    count
        .is_multiple_of(2)
        .then(|| format!("{count} control planes survive no more failures than {}: etcd needs a majority", count - 1))
}
