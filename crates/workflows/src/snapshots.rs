//! Taking a snapshot of a local cluster, and resetting one.

use kw_features::snapshots::{self, Own, Snapshot};
use kw_spec::SnapshotName;

use crate::observe;
use crate::prelude::*;
use crate::workflow::{Draft, Locks, Prepared, Workflow};

pub struct TakeSnapshot(pub SnapshotName);

#[async_trait(?Send)]
impl Workflow for TakeSnapshot {
    fn command(&self) -> &'static str {
        "create snapshot"
    }

    fn locks(&self) -> Locks {
        Locks::ThisMachine
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let context = open_running(draft, "`kubewright backup` saves a cluster on hosts").await?;
        if let Some(command) = draft.env.home.cluster(&draft.name).unfinished_reset() {
            return Err(Error::refused(
                format!("cluster {} is half way through a reset", draft.name),
                format!("run `{command}` again"),
            ));
        }
        draft.plan = Plan::of(snapshots::TakeSnapshot {
            name: self.0.clone(),
            replaces: Snapshot::exists(&draft.env.home, &self.0),
        });
        let left_out = snapshots::left_out(&context.state().spec);
        draft
            .plan
            .notices
            .extend((!left_out.is_empty()).then(|| format!("left out of the snapshot: {}", left_out.join(", "))));
        Ok(Some(context))
    }

    fn summary(&self, state: &ClusterState, took: &str) -> String {
        format!(
            "snapshot {0} is taken ({took}): `kubewright reset {1} --to {0}` goes back to it",
            self.0, state.spec.name
        )
    }
}

/// To this snapshot, or else to how the cluster's creation left it.
pub struct Reset(pub Option<SnapshotName>);

#[async_trait(?Send)]
impl Workflow for Reset {
    fn command(&self) -> &'static str {
        "reset"
    }

    fn locks(&self) -> Locks {
        Locks::ThisMachine
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let context = open_running(draft, "`kubewright restore` puts a cluster on hosts back to a backup").await?;
        let (state, cluster) = (context.state(), draft.env.home.cluster(&draft.name));
        let snapshot = match &self.0 {
            Some(name) => Snapshot::named(&draft.env.home, name)?,
            None => Own::Origin.open(&cluster)?.or(Own::Created.open(&cluster)?).ok_or_else(|| {
                Error::failed(
                    format!("this machine has no record of how its creation left cluster {}", draft.name),
                    "take a snapshot with `kubewright create snapshot NAME`, and name that with --to",
                )
            })?,
        };
        snapshot.check()?;
        snapshots::check_fit(&snapshot, &state)?;
        snapshots::plan_reset(&mut draft.plan, &state, &Arc::new(snapshot), &After::new(), &After::new());
        let left_out = snapshots::left_out(&state.spec);
        draft.plan.notices.extend((!left_out.is_empty()).then(|| format!("left as they are: {}", left_out.join(", "))));
        Ok(Some(context))
    }

    fn summary(&self, state: &ClusterState, took: &str) -> String {
        let to = self.0.as_ref().map_or("how its creation left it".to_owned(), |name| format!("snapshot {name}"));
        format!("cluster {} is back to {to} ({took})", state.spec.name)
    }
}

/// Only etcd is needed, so a reset also cures an API server that some object keeps from being ready.
async fn open_running(draft: &Draft, for_hosts: &str) -> Result<Context> {
    let context = draft.open().await?;
    let state = context.state();
    if !state.is_local() {
        return Err(Error::usage(
            format!("cluster {} is on hosts, and snapshots are for local clusters", draft.name),
            for_hosts,
        ));
    }
    state.check_finished()?;
    if let Some(notice) = state.unfinished_rollout() {
        return Err(Error::refused(notice, "finish that first"));
    }
    context.secrets()?;
    observe::check_started(&context, |_| true).await?;
    for node in state.spec.control_planes() {
        if context.api_is_ready_on(node).await {
            context.set_serving(node);
            break;
        }
    }
    context.set_serving_if_none(state.first_control_plane());
    Ok(context)
}
