//! What a bundle must hold: all that is wanted by the plans that would create a cluster, and then upgrade it.

use std::net::Ipv4Addr;
use std::path::Path;

use kw_packages::{Architecture, Artifact, Registries};
use kw_spec::{Cluster, Runtime, Version};

use crate::observe::Observed;
use crate::pki::Secrets;
use crate::plan::{self, Scope};
use crate::record::{Goal, Placement};
use crate::{ClusterState, Environment, Result, resolve};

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
    let local = spec.is_local().then(|| crate::operation::nowhere(env, &spec.name));
    let mut record = ClusterState::new(spec, architecture, local);
    let mut observed = Observed::nothing();
    for (node, range) in record.spec.nodes.iter().zip(record.spec.pod_capacity().ranges()) {
        record.nodes.insert(node.name.clone(), Placement::new(Ipv4Addr::UNSPECIFIED, range));
        observed.nodes.extend(node.host.as_ref().map(|_| (node.name.clone(), Ok(Default::default()))));
    }
    resolve::read_authorities(&mut record)?;
    let notices = Vec::from_iter(
        (record.spec.runtime == Runtime::Auto).then(|| resolve::choose_runtime(&mut record, &env.store)).flatten(),
    );

    let mut plan = plan::converge(&record, &observed, Scope::All);
    if let Some(version) = upgrade_to {
        let hops = resolve::hops(&record, Goal { version, ..record.goal() }, true, &env.store)?;
        plan.then(plan::roll_out(&record, &hops, None, Path::new("")));
    }
    let registries = Registries { site: None, ..resolve::access(&record, &secrets) };
    Ok(BundleList { wants: plan.wants(&record)?, registries, notices })
}
