//! What a bundle must hold: all that is wanted by the plans that would create a cluster, and then upgrade it.

use std::net::Ipv4Addr;
use std::path::Path;

use kw_cluster::state::{Goal, Infrastructure, Placement};
use kw_cluster::{ClusterState, Environment, Result, Secrets};
use kw_features::{addons, runtime, upgrade};
use kw_packages::{Architecture, Artifact, InUse, Registries};
use kw_spec::{Cluster, Runtime, Version};

use crate::observe::Observed;
use crate::scope::Scope;
use crate::{converge, make, rollout};

pub struct BundleList {
    pub wants: Vec<Artifact>,
    /// Without the site's own, which is the one that the bundle is to fill.
    pub registries: Registries,
    pub notices: Vec<String>,
}

/// No host and no engine is asked: the plans are made for nodes that have nothing.
pub fn bundle_list(
    env: &Environment,
    mut spec: Cluster,
    architecture: Architecture,
    upgrade_to: Option<Version>,
) -> Result<BundleList> {
    let mut secrets = Secrets::generate(false)?;
    secrets.take_passwords(&mut spec);
    let local = if spec.is_local() { make::nowhere(env, &spec.name) } else { Infrastructure::Hosts };
    let mut record = ClusterState::new(spec, architecture, local);
    let mut observed = Observed::nothing();
    for (node, range) in record.spec.nodes.iter().zip(record.spec.pod_capacity().ranges()) {
        record.nodes.insert(node.name.clone(), Placement::new(Ipv4Addr::UNSPECIFIED, range));
        observed.nodes.extend(node.host.as_ref().map(|_| (node.name.clone(), Ok(Default::default()))));
    }
    runtime::read_authorities(&mut record)?;
    let notices = Vec::from_iter(
        (record.spec.runtime == Runtime::Auto).then(|| runtime::choose_runtime(&mut record, &env.store)).flatten(),
    );

    let mut plan = converge::plan(&record, &observed, Scope::All, None);
    if let Some(version) = upgrade_to {
        let hops = upgrade::hops(&record, Goal { version, ..record.goal() }, true, &env.store)?;
        plan.then(rollout::plan(&record, &hops, None, Path::new("")));
    }
    let registries = Registries { site: None, ..record.registry_access(&secrets) };
    Ok(BundleList { wants: plan.needs(&record)?, registries, notices })
}

/// What the cache must keep for this cluster's sake.
pub fn in_use(record: &ClusterState) -> InUse {
    let of_nodes = record.nodes.values().filter_map(|placed| placed.payload.as_ref());
    let payloads: Vec<_> = record
        .payload
        .iter()
        .chain(record.target.as_ref().map(|target| &target.payload))
        .chain(of_nodes)
        .cloned()
        .collect();
    let versions = payloads.iter().map(|payload| payload.kubernetes).chain([record.spec.kubernetes_version]).collect();
    InUse {
        versions,
        architecture: record.architecture,
        payloads,
        overlay: record.overlay.clone(),
        addon_images: addons::ALL.iter().filter_map(|addon| addon.fetched_image(record)).collect(),
    }
}
