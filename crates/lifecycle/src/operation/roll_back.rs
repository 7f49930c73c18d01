//! Putting a cluster back as it was, after a restore has failed.

use miette::Diagnostic;

use super::{ApprovedOperation, Intent, Operation};
use crate::backup::Progress;
use crate::consent::ApprovedPlan;
use crate::error::with_causes;
use crate::{ClusterState, Consent, Context, Error, LossKind, Reporter, Result, Stage, apply, plan};

impl ApprovedOperation {
    /// Returns the error to report: the failure, and what became of the cluster.
    pub(super) async fn roll_back(self, context: Context, failure: Error, reporter: &Reporter) -> Error {
        let Operation { before, losses, .. } = self.operation;
        let (record, restoring) =
            (context.record(), context.restoring.as_ref().expect("only a restore is rolled back"));
        let (name, progress, replaced) = (&record.spec.name, restoring.progress(), restoring.replaced.get().cloned());
        let had_data = losses.iter().any(|loss| loss.kind == LossKind::Etcd);
        // A cluster whose API was down is better off with the backup's data, once that is being served.
        let is_better_off = record.stage == Stage::Created && !restoring.api_worked;
        let has_way_back = had_data && !is_better_off && (progress < Progress::Started || replaced.is_some());
        let holds_lock = context.check_lease().await.is_ok();
        let Some(before) = before.filter(|before| before.stage == Stage::Created && has_way_back && holds_lock) else {
            context.release_lease().await;
            return failure;
        };

        // The nodes keep the build that they have been given.
        let before = ClusterState {
            revision: record.revision.clone(),
            restored_revision: record.restored_revision,
            payload: record.payload.clone(),
            local: record.local.clone(),
            unverified: true,
            ..before
        };
        let folder = context.env.home.cluster(name);
        let displaced = (replaced.is_some() && !restoring.is_undo).then(|| restoring.earlier_undo.clone());
        let outcome = match replaced.filter(|_| progress == Progress::Started) {
            None => put_back(context, before, reporter).await,
            // Clients may have seen the restored revisions, so the earlier data too must get new ones.
            Some(backup) => {
                let (env, undo_is_saved) = (context.env.clone(), true);
                let begun =
                    context.amend(|record| *record = ClusterState { stage: Stage::Restoring, undo_is_saved, ..before });
                context.release_lease().await;
                drop(context);
                let again = async {
                    begun?;
                    let intent = Intent::Restore { backup, onto: None, is_undo: true };
                    let operation = Operation::prepare(env, name, intent, false).await?;
                    operation
                        .approve(&Consent { agreed: losses, ..Consent::default() }, &|| None)?
                        .apply(reporter)
                        .await
                };
                Box::pin(again).await.map(drop)
            }
        };
        // `--undo` is again for the last restore that succeeded.
        let outcome = outcome.and_then(|()| match displaced {
            Some(earlier) => Ok(folder.lock("restore")?.reinstate_undo_backup(earlier.as_deref())?),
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
}

/// No member has served the backup's data, so each takes up its own again.
async fn put_back(context: Context, before: ClusterState, reporter: &Reporter) -> Result<()> {
    let restoring = context.restoring.as_ref().expect("only a restore is rolled back");
    let has_stopped = restoring.progress() == Progress::Stopped;
    let work = async {
        let plan = plan::put_back(&context.reached_control_planes(), has_stopped && restoring.api_worked);
        let back =
            apply::run(&context, &ApprovedPlan::new(plan, &[], &Consent::default(), &|| None)?, "restore", reporter)
                .await;
        // Where nothing was stopped, all that can have been left is an unpacked snapshot.
        if has_stopped {
            back?;
        }
        context.amend(|record| *record = before)?;
        context.check_lease().await
    };
    let outcome = work.await;
    context.release_lease().await;
    outcome
}
