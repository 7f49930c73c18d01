//! Deleting a cluster: from the engine, from its hosts, or only from this machine's state.

use async_trait::async_trait;
use kw_cluster::{ClusterState, Context, Environment, Error, Result};
use kw_engine::{Action, After, Damage, Info, Plan, Step, Task};
use kw_features::hosts::{Reset, ResetHost};
use kw_features::kubeconfig::RemoveKubeconfig;
use kw_features::machines::{RemoveMachine, RemoveNetwork, RemoveVolume};
use kw_features::storage::{Serving, SetExports};
use kw_host::Inventory;
use kw_packages::{Architecture, Catalog};
use kw_spec::{Cluster, ClusterName};

use crate::observe::Observed;
use crate::workflow::{Commit, Draft, Locks, Prepared, Workflow};
use crate::{make, observe};

#[derive(Clone, Copy)]
pub struct Delete {
    /// Only what this machine keeps of the cluster is removed.
    pub forget: bool,
    pub delete_data: bool,
}

#[async_trait(?Send)]
impl Workflow for Delete {
    fn command(&self) -> &'static str {
        "delete cluster"
    }

    fn locks(&self) -> Locks {
        if self.forget { Locks::ThisMachine } else { Locks::Cluster }
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let (env, name, Self { forget, delete_data }) = (draft.env.clone(), &draft.name.clone(), *self);
        draft.stops_cluster = true;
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
        if !forget && record.as_ref().is_some_and(|record| !record.nodes.is_empty()) {
            draft.commit = Commit::Deleting;
        }
        let (context, inventory) = match record {
            Some(record) if forget => (Context::detached(env, record), Inventory::default()),
            Some(record) if !record.is_local() => {
                let context = Context::detached(env, record);
                context.secrets()?;
                // A host that is dead fails its own step, after the others have been reset.
                let observed = observe::nodes(&context).await?;
                observed.check_reach(&context.record(), |_| true)?;
                draft.plan = reset_hosts(&context.record(), &observed, delete_data);
                return Ok(Some(context));
            }
            Some(record) => {
                let engine = env.connector.engine(Some(&record.local().endpoint), &[]).await?;
                let context = Context::on_engine(env, record, engine);
                let inventory = context.inventory().await?;
                (context, inventory)
            }
            // The state may be lost while the containers are not.
            None => {
                let (false, Ok(engine)) = (forget, env.connector.engine(None, &[]).await) else { return Ok(None) };
                let record = stand_in(&env, name);
                let inventory = engine.provider.inventory(&record.local().owner).await?;
                if inventory.is_empty() {
                    return Ok(None);
                }
                (Context::on_engine(env, record, engine), inventory)
            }
        };
        draft.plan = remove_from_engine(&inventory);
        Ok(Some(context))
    }

    fn summary(&self, record: &ClusterState, took: &str) -> String {
        let name = &record.spec.name;
        if self.forget { format!("cluster {name} is forgotten") } else { format!("cluster {name} is deleted ({took})") }
    }
}

pub fn reset_hosts(record: &ClusterState, observed: &Observed, delete_data: bool) -> Plan {
    let mut plan = Plan::default();
    let (up, down): (Vec<_>, Vec<_>) =
        record.spec.nodes.iter().chain(&record.leaving).partition(|node| observed.facts(node).is_some());
    // A failure ends a plan, so the hosts that are sure to fail come last.
    let mut reset = After::new();
    for group in [up, down] {
        let earlier = reset.clone();
        reset.extend(
            group
                .into_iter()
                .flat_map(|node| plan.add(ResetHost(Reset::to_leave(delete_data)), Some(node), &[&earlier])),
        );
    }
    // Only now, since a node cannot unmount cleanly from a server that is gone.
    let ended: After = record
        .nfs
        .servers
        .keys()
        .flat_map(|host| plan.add(SetExports(host.clone(), Serving::End), None, &[&reset]))
        .collect();
    let unlisted = plan.add(RemoveKubeconfig, None, &[&reset, &ended]);
    plan.add(RemoveState, None, &[&unlisted]);
    if !delete_data {
        plan.notices.push(
            "volumes' data, and any registry's, stays on the hosts, in /var/lib/kubewright; --delete-data removes it too".to_owned(),
        );
    }
    plan
}

/// Removes what the provider has of a cluster, whether or not the state knows of it. A shared
/// directory is only ever mounted, so nothing here can reach into it.
pub fn remove_from_engine(inventory: &Inventory) -> Plan {
    let mut plan = Plan::default();
    let machines: After =
        inventory.machines.keys().flat_map(|name| plan.add(RemoveMachine(name.clone()), None, &[])).collect();
    let volumes = inventory.volumes.iter().map(|name| Action::from(RemoveVolume(name.clone())));
    let networks = inventory.networks.iter().map(|name| RemoveNetwork(name.clone()).into());
    let rest: After = volumes.chain(networks).flat_map(|action| plan.add(action, None, &[&machines])).collect();
    let unlisted = plan.add(RemoveKubeconfig, None, &[&machines, &rest]);
    plan.add(RemoveState, None, &[&unlisted]);
    plan
}

/// Enough of a state to delete a cluster that has none. It places no node, and is never saved.
fn stand_in(env: &Environment, name: &ClusterName) -> ClusterState {
    let spec = Cluster::plain(name.clone(), Catalog::builtin().default_kubernetes, 1, 0);
    let mut record = ClusterState::new(spec, Architecture::Amd64, make::nowhere(env, name));
    record.kubeconfigs = env.kubeconfigs.iter().cloned().collect();
    record
}

pub struct RemoveState;

impl Step for RemoveState {
    fn info(&self) -> Info {
        Info::destroys(Damage::ClusterState, "remove-record", "remove the cluster's state")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        Ok(task.context.writer.as_ref().map_or(Ok(()), |writer| writer.remove())?)
    }
}
