//! Running a workflow: it is prepared without changing anything, approved, and then applied.

use std::sync::Arc;

use kw_cluster::applied::phases;
use kw_cluster::state::{Phase, host_folders};
use kw_cluster::{ClusterState, Context, Environment, Error, Result, Stage};
use kw_engine::{ApprovedPlan, Consent, Event, Lease, Loss, Plan, Question, Reporter, execute};
use kw_features::kubeadm::ApiPhase;
use kw_features::kubeconfig;
use kw_features::kubeconfig::RestoreAdminAccess;
use kw_features::system::{Gap, RestoreWorkload};
use kw_features::upgrade::AdoptPackages;
use kw_spec::{Cluster, ClusterName};

use crate::losses;
use crate::scope::Scope;
use crate::workflow::{Commit, Draft, Failure, Locks, Workflow};

pub struct Operation<'a> {
    workflow: &'a dyn Workflow,
    draft: Draft,
    context: Option<Context>,
    losses: Vec<Loss>,
}

pub struct ApprovedOperation<'a> {
    plan: ApprovedPlan,
    operation: Operation<'a>,
}

impl<'a> Operation<'a> {
    pub async fn prepare(
        env: Environment,
        name: &ClusterName,
        workflow: &'a dyn Workflow,
        is_preview: bool,
    ) -> Result<Self> {
        workflow.file().map(Cluster::check).transpose()?;
        let is_locked = !is_preview && workflow.locks() != Locks::None;
        let writer = is_locked.then(|| env.home.cluster(name).lock(workflow.command())).transpose()?;
        let mut draft = Draft {
            before: env.whole_record(name).ok().flatten(),
            env,
            name: name.clone(),
            is_preview,
            plan: Plan::default(),
            commit: Commit::Nothing,
            repairs_admin_access: false,
            stops_cluster: false,
            restoring: None,
            allocations: None,
            scratch: None,
        };
        let (mut context, mut losses) = (workflow.prepare(&mut draft).await?, Vec::new());
        if let Some(context) = &mut context {
            context.writer = writer;
            if needs_admin_access(context, &draft).await? {
                draft.plan.begin_with(Plan::of(RestoreAdminAccess));
            }
            losses = losses::of(context, &draft).await?;
            let needs = draft.plan.needs(&context.record())?;
            if !is_preview && !needs.is_empty() {
                context.supply()?.check_reach(&needs, context.record().architecture).await?;
            }
        }
        Ok(Self { workflow, draft, context, losses })
    }

    pub fn plan(&self) -> &Plan {
        &self.draft.plan
    }

    /// What the plan would destroy.
    pub fn losses(&self) -> &[Loss] {
        &self.losses
    }

    pub fn stops_cluster(&self) -> bool {
        self.draft.stops_cluster
    }

    /// The only way to something that can be applied.
    pub fn approve(mut self, consent: &Consent, ask: Question) -> Result<ApprovedOperation<'a>> {
        assert!(!self.draft.is_preview, "a preview holds no lock");
        let plan = ApprovedPlan::new(std::mem::take(&mut self.draft.plan), &self.losses, consent, ask)?;
        Ok(ApprovedOperation { plan, operation: self })
    }
}

impl ApprovedOperation<'_> {
    /// Runs the plan, and returns the cluster's state, if there was a cluster.
    pub async fn apply(mut self, reporter: &Reporter) -> Result<Option<Arc<ClusterState>>> {
        let (workflow, Some(context)) = (self.operation.workflow, self.operation.context.take()) else {
            return Ok(None);
        };
        let lease = match workflow.locks() {
            Locks::Cluster => Lease::take(context, workflow.command()).await?,
            Locks::None | Locks::ThisMachine => Lease::unneeded(context),
        };
        let (show, (started, numbers)) = (reporter.clone(), std::sync::mpsc::channel());
        let noting: Reporter = Arc::new(move |step, event| {
            if let Event::Started = event {
                let _ = started.send(step.number);
            }
            show(step, event);
        });
        if let Err(error) = self.run(&lease, &noting).await {
            let begun = numbers.try_iter().map(|number| self.plan.plan().steps[number - 1].clone()).collect();
            let Operation { draft, losses, .. } = self.operation;
            return Err(workflow.recover(Failure { error, lease, draft, losses, begun }, reporter).await);
        }
        let carried = lease.check().await;
        lease.release().await;
        carried.map(|()| Some(lease.context.record()))
    }

    async fn run(&mut self, lease: &Lease, reporter: &Reporter) -> Result<()> {
        let (context, commit) = (&lease.context, self.operation.draft.commit);
        match commit {
            Commit::Nothing => {}
            Commit::State => context.amend(|_| ())?,
            // On a full disk this fails, and deleting is just what the user needs then.
            Commit::Deleting => drop(context.amend(|record| record.stage = Stage::Deleting)),
            Commit::Converge(_) => self.begin(context)?,
        }
        self.operation.draft.allocations = None;
        let outcome = execute(lease, &self.plan, self.operation.workflow.command(), reporter).await;
        if outcome.as_ref().is_err_and(Error::left_old_settings) {
            context.amend(ClusterState::go_back_to_proven)?;
        }
        outcome?;
        let Commit::Converge(scope) = commit else { return Ok(()) };
        context.amend(|record| {
            (record.stage, record.unverified) = (Stage::Created, false);
            record.proven.take_if(|_| scope != Scope::Newcomers);
            for node in record.spec.nodes.clone() {
                if !scope.passes_by(record, &node) {
                    record.place(&node).reach(Phase::Member);
                }
            }
        })
    }

    /// Puts the state on disk before anything is made, so that `delete cluster` can always find it all.
    fn begin(&self, context: &Context) -> Result<()> {
        let (record, has_file) = (context.record(), self.operation.workflow.file().is_some());
        if let Some(share) = record.spec.storage.share.as_ref().filter(|_| record.stage != Stage::Created) {
            std::fs::create_dir_all(share).map_err(kw_state::Error::io("create the shared directory", share))?;
        }
        let is_here = record.containers().is_some_and(|local| local.endpoint.starts_with("unix://"));
        let folders = host_folders(&record.spec).into_iter().filter(|folder| !folder.exists());
        for folder in folders.filter(|_| is_here && has_file && record.spec.naming == kw_spec::Naming::Kind) {
            std::fs::create_dir_all(folder).map_err(kw_state::Error::io("create the mounted directory", folder))?;
        }
        if let Some(writer) = &context.writer {
            if self.operation.draft.restoring.is_some() {
                writer.set_unreadable_aside()?;
            }
            writer.save_secrets(&*context.secrets()?)?;
        }
        let before = self.operation.draft.before.as_ref().map(ClusterState::proven_settings);
        context.amend(|record| {
            record.unverified = !self.plan.plan().steps.is_empty();
            record.proven = None;
            record.proven = before.filter(|before| *before != record.proven_settings());
        })
    }
}

/// `apply` and `renew cert` repair the admins' binding. Other commands bring it back only where kubeadm would.
async fn needs_admin_access(context: &Context, Draft { plan, repairs_admin_access, .. }: &Draft) -> Result<bool> {
    let record = context.record();
    let (Stage::Created, Ok(client)) = (record.stage, context.api()) else { return Ok(false) };
    let mut is_needed = *repairs_admin_access
        || plan.has::<AdoptPackages>()
        || plan.all::<RestoreWorkload>().any(|step| step.0 == Gap::NoKubeProxy);
    if !is_needed && plan.has::<ApiPhase>() {
        let (done, payload) = (phases(&client).await?, record.payload()?);
        let mut marks = plan.all::<ApiPhase>().map(|phase| phase.mark(&record, payload));
        is_needed = marks.any(|(key, digest)| done.get(&key) != Some(&digest));
    }
    Ok(is_needed && kubeconfig::admins_are_revoked(&client).await?)
}
