//! Pausing a local cluster, and letting it go on.

use kw_cluster::state::is_running;

use crate::prelude::*;
use crate::workflow::{Draft, Locks, Prepared, Workflow};

pub struct Pause;

#[async_trait(?Send)]
impl Workflow for Pause {
    fn command(&self) -> &'static str {
        "pause"
    }

    /// A node that is paused could not be asked to give up the lease.
    fn locks(&self) -> Locks {
        Locks::ThisMachine
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let context = draft.open().await?;
        let state = context.state();
        if !state.is_local() {
            return Err(Error::usage(
                format!("cluster {} is on hosts, which cannot be paused", draft.name),
                "`pause` is for local clusters",
            ));
        }
        state.check_finished()?;
        let inventory = context.inventory().await?;
        let running = state.spec.nodes.iter().filter(|node| is_running(&inventory, &state, node));
        draft.plan.on_each(machines::PauseMachine, running, &After::new());
        Ok(Some(context))
    }

    fn summary(&self, state: &ClusterState, took: &str) -> String {
        format!("cluster {0} is paused ({took}): `kubewright start {0}` lets it go on", state.spec.name)
    }
}

/// `None` unless every node is paused. Nothing can have gone missing in such a node, so there is nothing to look for.
pub(crate) async fn resumption(context: &Context) -> Result<Option<Plan>> {
    let (state, mut plan) = (context.state(), Plan::default());
    let machines = context.inventory().await?.machines;
    let is_paused =
        |node: &Node| machines.get(&container_name(&state.spec.name, &node.name)).is_some_and(|own| own.paused);
    if state.stage != Stage::Created || !state.spec.nodes.iter().all(is_paused) {
        return Ok(None);
    }
    let resumed = plan.on_each(machines::ResumeMachine, &state.spec.nodes, &After::new());
    plan.add(control_plane::AwaitApi, None, &[&resumed]);
    Ok(Some(plan))
}
