//! The registry add-on: Distribution on each control plane, with the agent in front of it.

use std::collections::BTreeSet;

use kw_packages::{Digest, ImageRole, PackageSet};
use serde_json::json;

use super::{addons, template};
use crate::ClusterState;
use crate::api::Object;
use crate::record::OwnRegistry;

/// Of its DaemonSet, and of the Secret with its keys and its login.
pub const NAME: &str = "kubewright-registry";

/// The hosts that its certificate is good for.
pub fn hosts(own: &OwnRegistry) -> BTreeSet<String> {
    own.names.iter().filter_map(|name| Some(name.as_str().split_once(':')?.0.to_owned())).collect()
}

/// None, where the cluster has no such add-on.
pub fn objects(record: &ClusterState, payload: &PackageSet) -> Vec<Object> {
    let Some((own, image)) = record.registries.own.as_ref().zip(payload.registry_image()) else { return Vec::new() };
    let members: Vec<_> = record.spec.control_planes().map(|node| record.placement(node).address.to_string()).collect();
    let mut arguments = ["registry", "--root=/images", "--socket=/run/registry/socket"].map(str::to_owned).to_vec();
    arguments.extend([format!("--port={}", own.port), format!("--members={}", members.join(","))]);
    arguments.extend(own.authority.as_ref().map(|_| "--keys=/keys".to_owned()));
    let nodes = record.spec.nodes.iter().map(|node| ipnet::Ipv4Net::from(record.placement(node).address));
    let pullers: String = nodes.chain([record.spec.network.pod_subnet]).map(|subnet| format!("{subnet}\n")).collect();
    let values = json!({
        "pullers": pullers,
        "name": NAME,
        "names": Digest::of_value(&hosts(own)).short(),
        // A host that goes on to another cluster must not serve this one's images there.
        "folder": format!("/var/lib/kubewright/registry/{}", record.id),
        "secure": own.authority.is_some(),
        "port": own.port,
        "registryImage": record.image_name(image),
        "agentImage": record.image_name(payload.image(ImageRole::Agent)),
        "arguments": arguments,
    });
    addons::parse(&template!("registry.yaml", &values))
}

/// The key and the value that record it as installed.
pub fn mark(record: &ClusterState, payload: &PackageSet) -> Option<(String, String)> {
    let digests: Vec<String> = objects(record, payload).iter().map(|object| object.digest().clone()).collect();
    (!digests.is_empty()).then(|| ("registry".to_owned(), Digest::of_value(&digests).short()))
}
