//! Running a plan, as much in parallel as its edges and `--serial` allow.

use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kw_cluster::{Error, Result, with_causes};
use kw_spec::NodeName;
use kw_state::{Entry, Outcome};
use miette::Diagnostic;

use crate::consent::ApprovedPlan;
use crate::lease::Lease;
use crate::plan::{Plan, PlannedStep};
use crate::queue::Queue;
use crate::task::Event;

/// For a step that hangs in some way that it has no deadline of its own for.
const STEP_SECONDS: u64 = 600;
const LONG_STEP_SECONDS: u64 = 2 * 3600;

pub type Reporter = Arc<dyn Fn(&PlannedStep, Event) + Send + Sync>;

/// After a failure no step is started, those that only wait are dropped, and the rest may finish.
/// If the cluster's lease is lost, all are dropped at once.
pub async fn execute(lease: &Lease, approved: &ApprovedPlan, command: &str, reporter: &Reporter) -> Result<()> {
    tokio::select! {
        biased;
        lost = lease.keep() => Err(lost),
        ended = run_steps(lease, approved.plan(), command, reporter) => ended,
    }
}

async fn run_steps(lease: &Lease, plan: &Plan, command: &str, reporter: &Reporter) -> Result<()> {
    let context = &lease.context;
    let mut queue = Queue::new(plan, context.env.serial);
    let mut running = FuturesUnordered::new();
    let mut failure = None;
    loop {
        if failure.is_none() {
            running.extend(
                queue.take_ready().into_iter().map(async |step| (step, run_step(lease, step, command, reporter).await)),
            );
        } else if queue.running.iter().all(|number| plan.steps[number - 1].only_waits()) {
            break;
        }
        let Some((step, outcome)) = running.next().await else { break };
        queue.finish(step);
        if let Err(error) = outcome {
            failure.get_or_insert((step, error));
        }
    }
    let Some((step, error)) = failure else { return Ok(()) };
    // A refusal says all by itself, and keeps its exit status.
    if let Error::Refused { .. } | Error::DropsEncryption(_) = error {
        return Err(error);
    }
    let name = &context.state().spec.name;
    let look = step.node.as_ref().map_or(format!("`kubewright status {name}`"), |node| {
        format!("`kubewright ssh -n {name} {node} -- journalctl -n 50`")
    });
    let hint = error
        .help()
        .map_or(format!("what is done is kept, and the same command goes on from here; {look} shows more"), |hint| {
            hint.to_string()
        });
    Err(Error::Step {
        step: step.description.clone(),
        number: step.number,
        total: plan.steps.len(),
        source: error.into(),
        hint,
    })
}

async fn run_step(lease: &Lease, step: &PlannedStep, command: &str, reporter: &Reporter) -> Result<()> {
    let context = &lease.context;
    let note = |outcome, error| {
        let node = step.node.as_ref().map(NodeName::to_string);
        let entry = Entry {
            at: time::OffsetDateTime::now_utc(),
            command: command.to_owned(),
            step: step.name.to_owned(),
            node,
            outcome,
            error,
        };
        // Plans come from observation, so a journal that cannot be written must not stop the work.
        if let Some(Err(error)) =
            context.writer.as_ref().filter(|writer| writer.exists()).map(|writer| writer.note(&entry))
        {
            tracing::warn!(target: "plan", "{}", with_causes(&error));
        }
    };
    lease.check().await?;
    tracing::debug!(target: "plan", "step {}: {}", step.number, step.description);
    note(Outcome::Started, None);
    reporter(step, Event::Started);
    let start = Instant::now();
    let (own, told) = (step.clone(), reporter.clone());
    let work = step.run(context, Arc::new(move |event| told(&own, event)));
    let seconds = if step.is_long { LONG_STEP_SECONDS } else { STEP_SECONDS };
    let outcome = context.env.wait("the step to end", seconds).on(work).await.flatten();
    match &outcome {
        Ok(()) => note(Outcome::Done, None),
        Err(error) => note(Outcome::Failed, Some(with_causes(error))),
    }
    reporter(step, if outcome.is_ok() { Event::Done(start.elapsed()) } else { Event::Failed });
    outcome
}
