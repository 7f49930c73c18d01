//! Carrying out an operation that has the user's consent.

use std::sync::Arc;

use super::{Intent, Operation};
use crate::consent::ApprovedPlan;
use crate::{ClusterState, Consent, Context, Error, Question, Reporter, Result, Stage, apply, plan, resolve};

pub struct ApprovedOperation {
    plan: ApprovedPlan,
    pub(super) operation: Operation,
}

impl Operation {
    /// The only way to something that can be applied.
    pub fn approve(mut self, consent: &Consent, ask: Question) -> Result<ApprovedOperation> {
        assert!(!self.preview, "a preview holds no lock");
        let plan = ApprovedPlan::new(std::mem::take(&mut self.plan), &self.losses, consent, ask)?;
        Ok(ApprovedOperation { plan, operation: self })
    }
}

impl ApprovedOperation {
    /// Runs the plan, and returns the cluster's record, if there was a cluster.
    pub async fn apply(mut self, reporter: &Reporter) -> Result<Option<Arc<ClusterState>>> {
        let Some(context) = self.operation.context.take() else { return Ok(None) };
        let intent = &self.operation.intent;
        if !intent.needs_no_lock() && !matches!(intent, Intent::Delete { forget: true, .. }) {
            context.take_lease(intent.command()).await?;
        }
        let outcome = match self.run(&context, reporter).await {
            Err(failure) if context.restoring.is_some() => {
                return Err(self.roll_back(context, failure, reporter).await);
            }
            outcome => outcome,
        };
        // Even after a failure, the control planes get the record as it now is.
        let carried = context.check_lease().await;
        context.release_lease().await;
        outcome.and(carried).map(|()| Some(context.record()))
    }

    async fn run(&mut self, context: &Context, reporter: &Reporter) -> Result<()> {
        let intent = &self.operation.intent;
        if intent.converges() {
            self.begin(context)?;
        } else if let Intent::Update(_) = intent {
            context.amend(|_| ())?;
        } else if matches!(intent, Intent::Delete { forget: false, .. }) && !context.record().nodes.is_empty() {
            // On a full disk this fails, and deleting is just what the user needs then.
            let _ = context.amend(|record| record.stage = Stage::Deleting);
        }
        self.operation.allocations = None;

        let outcome = apply::run(context, &self.plan, intent.command(), reporter).await;
        if outcome.as_ref().is_err_and(Error::left_old_settings) {
            context.amend(ClusterState::go_back_to_proven)?;
        }
        outcome?;
        if intent.converges() {
            context.amend(|record| {
                (record.stage, record.unverified) = (Stage::Created, false);
                record.proven.take_if(|_| intent.scope() != plan::Scope::Newcomers);
                record.note_joined(intent.scope());
            })?;
        }
        Ok(())
    }

    /// Puts the record on disk before anything is made, so that `delete cluster` can always find it all.
    fn begin(&self, context: &Context) -> Result<()> {
        let (record, has_file) = (context.record(), self.operation.intent.has_file());
        if let Some(share) = record.spec.storage.share.as_ref().filter(|_| record.stage != Stage::Created) {
            std::fs::create_dir_all(share).map_err(kw_state::Error::io("create the shared folder", share))?;
        }
        let is_here = record.local.as_ref().is_some_and(|local| local.endpoint.starts_with("unix://"));
        let folders = resolve::host_folders(&record.spec).into_iter().filter(|folder| !folder.exists());
        for folder in folders.filter(|_| is_here && has_file && record.spec.naming == kw_spec::Naming::Kind) {
            std::fs::create_dir_all(folder).map_err(kw_state::Error::io("create the mounted folder", folder))?;
        }
        if let Some(writer) = &context.writer {
            if context.restoring.is_some() {
                writer.set_unreadable_aside()?;
            }
            writer.save_secrets(&*context.secrets()?)?;
        }
        let before = self.operation.before.as_ref().map(ClusterState::proven_settings);
        context.amend(|record| {
            record.unverified = !self.plan.plan().steps.is_empty();
            record.proven = None;
            record.proven = before.filter(|before| *before != record.proven_settings());
        })
    }
}
