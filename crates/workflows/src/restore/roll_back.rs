//! Putting a cluster back as it was, after a restore has failed.

use kw_engine::{ApprovedPlan, Consent, Lease, Loss, LossKind, execute};
use miette::Diagnostic;

use super::Restore;
use crate::operation::Operation;
use crate::prelude::*;
use crate::workflow::Failure;

/// Returns the error to report: the failure, and what became of the cluster.
pub async fn run(Failure { error: failure, lease, draft, losses, begun }: Failure, reporter: &Reporter) -> Error {
    let (context, before) = (&lease.context, draft.before);
    let (state, restoring) = (context.state(), draft.restoring.expect("only a restore is rolled back"));
    let (name, replaced) = (&state.spec.name, restoring.replaced.get().cloned());
    let has_stopped = begun.iter().any(PlannedStep::is::<backup::StopControlPlane>);
    // Clients may have seen the backup's revisions once a member's kubelet has been started.
    let is_member = |step: &PlannedStep| state.spec.control_planes().any(|node| Some(&node.name) == step.node.as_ref());
    let has_started = begun.iter().any(|step| step.is::<kubelet::StartKubelet>() && is_member(step));

    let had_data = losses.iter().any(|loss| loss.kind == LossKind::Etcd);
    // A cluster whose API was down is better off with the backup's data, once that is being served.
    let is_better_off = state.stage == Stage::Created && !restoring.api_worked;
    let has_way_back = had_data && !is_better_off && (!has_started || replaced.is_some());
    let holds_lock = lease.check().await.is_ok();
    let Some(before) = before.filter(|before| before.stage == Stage::Created && has_way_back && holds_lock) else {
        lease.release().await;
        return failure;
    };

    // The nodes keep the build that they have been given.
    let before = ClusterState {
        revision: state.revision.clone(),
        restored_revision: state.restored_revision,
        packages: state.packages.clone(),
        infrastructure: state.infrastructure.clone(),
        unverified: true,
        ..before
    };
    let dir = context.env.home.cluster(name);
    let displaced = (replaced.is_some() && !restoring.is_undo).then(|| restoring.earlier_undo.clone());
    let outcome = match replaced.filter(|_| has_started) {
        None => put_back(lease, before, [has_stopped, restoring.api_worked], reporter).await,
        // Clients may have seen the restored revisions, so the earlier data too must get new ones.
        Some(backup) => {
            let (env, undo_is_saved) = (context.env.clone(), true);
            let begun =
                context.amend(|state| *state = ClusterState { stage: Stage::Restoring, undo_is_saved, ..before });
            lease.release().await;
            drop(lease);
            let again = async {
                begun?;
                let undo = Restore { backup, onto: None, is_undo: true };
                let operation = Operation::prepare(env, name, &undo, false).await?;
                let is_agreed =
                    |loss: &Loss| losses.iter().any(|own| (own.kind, &own.subject) == (loss.kind, &loss.subject));
                let consent = Consent { yes: operation.losses().iter().all(is_agreed), ..Consent::default() };
                operation.approve(&consent, &|| None)?.apply(reporter).await
            };
            Box::pin(again).await.map(drop)
        }
    };
    // `--undo` is again for the last restore that succeeded.
    let outcome = outcome.and_then(|()| match displaced {
        Some(earlier) => Ok(dir.lock("restore")?.reinstate_undo_backup(earlier.as_deref())?),
        None => Ok(()),
    });
    let cause = with_causes(&failure);
    match outcome {
        Ok(()) => Error::failed(
            format!("{cause}\nnothing was restored: cluster {name} has its own data, as before"),
            match &failure {
                Error::Step { source, .. } => source.downcast_ref::<Error>().and_then(|cause| cause.help()),
                other => other.help(),
            }
            .map_or("correct the cause, and run the same command again".to_owned(), |hint| hint.to_string()),
        ),
        Err(second) => Error::failed(
            format!("{cause}\ngoing back failed too: {}", with_causes(&second)),
            format!("correct the cause. Then run the same command again, or `kubewright restore --undo {name}`"),
        ),
    }
}

/// No member has served the backup's data, so each takes up its own again.
async fn put_back(
    lease: Lease,
    before: ClusterState,
    [has_stopped, api_worked]: [bool; 2],
    reporter: &Reporter,
) -> Result<()> {
    let context = &lease.context;
    let work = async {
        let plan = plan(&context.reached_control_planes(), has_stopped && api_worked);
        let back =
            execute(&lease, &ApprovedPlan::new(plan, &[], &Consent::default(), &|| None)?, "restore", reporter).await;
        // Where nothing was stopped, all that can have been left is an unpacked snapshot.
        if has_stopped {
            back?;
        }
        context.amend(|state| *state = before)?;
        lease.check().await
    };
    let outcome = work.await;
    lease.release().await;
    outcome
}

/// For a restore that failed before any member had started on the backup's data.
pub fn plan(members: &[Node], await_api: bool) -> Plan {
    let mut plan = Plan::default();
    let back = plan.on_each(backup::PutEtcdBack, members, &After::new());
    plan.add_if(await_api, control_plane::AwaitApi, None, &[&back]);
    plan
}
