//! Preparing the removal of a node or of a cluster, and refusing what would lose too much.

use futures::future::join_all;
use kw_host::docker::Engine;
use kw_host::{Inventory, Provider};
use kw_packages::{Architecture, Catalog};
use kw_spec::{Cluster, ClusterName, Node, Role};

use super::Operation;
use super::make::nowhere;
use crate::{ClusterState, Context, Environment, Error, Result, observe, plan, resolve};

impl Operation {
    pub(super) async fn remove_node(
        &mut self,
        context: Context,
        name: &str,
        delete_data: bool,
        forget: bool,
    ) -> Result<Context> {
        let record = context.record();
        record.check_finished()?;
        let node = match record.find_any_node(name) {
            Err(_) if record.has_removed(name) => {
                self.plan.notices.push(format!("{name} has been removed already"));
                return Ok(context);
            }
            node => node?,
        };
        let others: Vec<&Node> = record
            .spec
            .control_planes()
            .filter(|other| other.name != node.name && record.is_etcd_member(other))
            .collect();
        if others.is_empty() {
            let hint = format!("add another first, or run `kubewright delete cluster {}`", record.spec.name);
            return Err(Error::refused(format!("{} is the last control plane", node.title()), hint));
        }
        context.secrets()?;
        let mut observed = observe::everything(&context, Some(node)).await?;
        if forget && node.host.is_some() {
            observed.refusals.remove(&node.name);
            observed.nodes.insert(node.name.clone(), Err(format!("{} is only forgotten", node.title())));
        }
        let mut notices = observed.check_reach(&record, |_| true)?;
        if node.role == Role::ControlPlane {
            check_quorum(&context, node, &others).await?;
        }
        observed.check_api(&record)?;

        if node.host.is_some() && observed.facts(node).is_none() {
            notices.push(format!(
                "{} is not reset, and its kubelet would register again: keep it off, reinstall it, or add it back",
                node.title()
            ));
        }
        let mut after = ClusterState::clone(&record);
        after.depart(node, &context.serving()?);
        if node.role == Role::ControlPlane {
            notices.extend(resolve::even_count(&after));
        }
        if after.local.is_some() && after.registries.own.is_some() && record.registry_node() == node {
            notices.push(format!(
                "{} publishes the registry's port; `kubewright start {}` then moves that",
                node.name, record.spec.name
            ));
        }
        self.plan = plan::remove_node(&after, &observed, node, delete_data);
        self.plan.notices = notices;
        Ok(context)
    }

    pub(super) async fn delete(
        &mut self,
        env: Environment,
        name: &ClusterName,
        forget: bool,
        delete_data: bool,
    ) -> Result<Option<Context>> {
        let record: Option<ClusterState> = match env.home.cluster(name).record() {
            Err(kw_state::Error::DamagedState { .. }) if forget => Some(stand_in(&env, name)),
            Err(damaged @ kw_state::Error::DamagedState { .. }) => {
                let hint = format!(
                    "`kubewright import cluster` rebuilds it from a control plane. With none left, run \
                     `kubewright delete cluster {name} --forget`, and then this command again"
                );
                return Err(Error::failed(damaged.to_string(), hint));
            }
            record => record?,
        };
        let (context, inventory) = match record {
            Some(record) if forget => (Context::detached(env, record), Inventory::default()),
            Some(record) if record.local.is_none() => {
                let context = Context::detached(env, record);
                context.secrets()?;
                // A host that is dead fails its own step, after the others have been reset.
                let observed = observe::nodes(&context).await?;
                observed.check_reach(&context.record(), |_| true)?;
                self.plan = plan::reset_hosts(&context.record(), &observed, delete_data);
                return Ok(Some(context));
            }
            Some(record) => {
                let engine = Engine::for_cluster(Some(&record.local().endpoint), &[]).await?;
                let context = Context::on_engine(env, record, engine);
                let inventory = observe::inventory(&context).await?;
                (context, inventory)
            }
            // The record may be lost while the containers are not.
            None => {
                let (false, Ok(engine)) = (forget, Engine::from_env().await) else { return Ok(None) };
                let record = stand_in(&env, name);
                let inventory = engine.inventory(&record.local().owner).await?;
                if inventory.is_empty() {
                    return Ok(None);
                }
                (Context::on_engine(env, record, engine), inventory)
            }
        };
        self.plan = plan::delete(&inventory);
        Ok(Some(context))
    }
}

/// The control planes that stay must have a working majority among themselves.
async fn check_quorum(context: &Context, node: &Node, others: &[&Node]) -> Result<()> {
    let working = join_all(others.iter().map(|other| context.api_is_ready_on(other))).await;
    let failing: Vec<_> =
        others.iter().zip(&working).filter(|(_, works)| !**works).map(|(other, _)| other.title()).collect();
    if 2 * (others.len() - failing.len()) > others.len() {
        return Ok(());
    }
    Err(Error::refused(
        format!("without {}, etcd would have no quorum, since {} is not working", node.title(), failing.join(", ")),
        "repair or delete the control planes that are not working first",
    ))
}

/// Enough of a record to delete a cluster that has none. It places no node, and is never saved.
fn stand_in(env: &Environment, name: &ClusterName) -> ClusterState {
    let spec = Cluster::plain(name.clone(), Catalog::builtin().default_kubernetes, 1, 0);
    let mut record = ClusterState::new(spec, Architecture::Amd64, Some(nowhere(env, name)));
    record.kubeconfigs = env.kubeconfigs.iter().cloned().collect();
    record
}
