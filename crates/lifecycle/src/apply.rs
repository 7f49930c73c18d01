//! Running a plan, as much in parallel as its edges and `--serial` allow.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kw_packages::Progress;
use kw_spec::NodeName;
use kw_state::{Entry, Outcome};
use miette::Diagnostic;

use crate::consent::ApprovedPlan;
use crate::error::with_causes;
use crate::{Context, Error, Plan, Result, Step, steps};

/// For a step that hangs in some way that it has no deadline of its own for.
const STEP_SECONDS: u64 = 600;
const LONG_STEP_SECONDS: u64 = 2 * 3600;

#[derive(Debug, Clone)]
pub enum Event {
    Started,
    Progress(Progress),
    Warning(String),
    Done(Duration),
    Failed,
}

pub type Reporter = Arc<dyn Fn(&Step, Event) + Send + Sync>;

/// After a failure no step is started, those that only wait are dropped, and the rest may finish.
/// If the cluster's lock is lost, all are dropped at once.
pub async fn run(context: &Context, approved: &ApprovedPlan, command: &str, reporter: &Reporter) -> Result<()> {
    tokio::select! {
        biased;
        lost = context.keep_lease() => Err(lost),
        ended = run_steps(context, approved.plan(), command, reporter) => ended,
    }
}

async fn run_steps(context: &Context, plan: &Plan, command: &str, reporter: &Reporter) -> Result<()> {
    let mut queue = Queue::new(plan, context.env.serial);
    let mut running = FuturesUnordered::new();
    let mut failure = None;
    loop {
        if failure.is_none() {
            running.extend(
                queue
                    .take_ready()
                    .into_iter()
                    .map(async |step| (step, run_step(context, step, command, reporter).await)),
            );
        } else if queue.running.iter().all(|number| plan.steps[number - 1].action.only_waits()) {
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
    let name = &context.record().spec.name;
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

async fn run_step(context: &Context, step: &Step, command: &str, reporter: &Reporter) -> Result<()> {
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
    context.check_lease().await?;
    tracing::debug!(target: "plan", "step {}: {}", step.number, step.description);
    note(Outcome::Started, None);
    reporter(step, Event::Started);
    let start = Instant::now();
    let work = Box::pin(steps::run(context, step, reporter));
    let seconds = if step.action.is_long() { LONG_STEP_SECONDS } else { STEP_SECONDS };
    let outcome = context.env.wait("the step to end", seconds).on(work).await.flatten();
    match &outcome {
        Ok(()) => note(Outcome::Done, None),
        Err(error) => note(Outcome::Failed, Some(with_causes(error))),
    }
    reporter(step, if outcome.is_ok() { Event::Done(start.elapsed()) } else { Event::Failed });
    outcome
}

/// Which steps may start. Steps are known by their numbers.
struct Queue<'a> {
    plan: &'a Plan,
    limit: usize,
    /// For each step, how many it still waits for, and which wait for it.
    waits_for: Vec<usize>,
    followers: Vec<Vec<usize>>,
    ready: BTreeSet<usize>,
    running: BTreeSet<usize>,
    /// How many steps are changing each node. Waiting does not count, or a limit could deadlock.
    busy: HashMap<&'a NodeName, usize>,
}

impl<'a> Queue<'a> {
    fn new(plan: &'a Plan, limit: Option<usize>) -> Self {
        let mut followers = vec![Vec::new(); plan.steps.len()];
        for step in &plan.steps {
            step.after.iter().for_each(|before| followers[before - 1].push(step.number));
        }
        Self {
            plan,
            limit: limit.unwrap_or(usize::MAX),
            waits_for: plan.steps.iter().map(|step| step.after.len()).collect(),
            followers,
            ready: plan.steps.iter().filter(|step| step.after.is_empty()).map(|step| step.number).collect(),
            running: BTreeSet::new(),
            busy: HashMap::new(),
        }
    }

    fn occupies(step: &Step) -> Option<&NodeName> {
        step.node.as_ref().filter(|_| !step.action.only_waits())
    }

    fn take_ready(&mut self) -> Vec<&'a Step> {
        let mut taken = Vec::new();
        self.ready.retain(|number| {
            let step = &self.plan.steps[number - 1];
            if let Some(node) = Self::occupies(step) {
                if !self.busy.contains_key(node) && self.busy.len() >= self.limit {
                    return true;
                }
                *self.busy.entry(node).or_default() += 1;
            }
            self.running.insert(*number);
            taken.push(step);
            false
        });
        taken
    }

    fn finish(&mut self, step: &'a Step) {
        self.running.remove(&step.number);
        if let Some(node) = Self::occupies(step)
            && let Some(count) = self.busy.remove(node).filter(|count| *count > 1)
        {
            self.busy.insert(node, count - 1);
        }
        for &follower in &self.followers[step.number - 1] {
            self.waits_for[follower - 1] -= 1;
            if self.waits_for[follower - 1] == 0 {
                self.ready.insert(follower);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use kw_host::fake::Fake;
    use proptest::prelude::*;

    use super::*;
    use crate::{plan, testing};

    /// Brings up the machines of a cluster whose containers are all gone, as far as a fake can go.
    async fn bring_up(fake: &Fake) -> Result<()> {
        let (record, _) = testing::healthy(1, 1);
        fake.reply("gather-facts", "installed /opt/kubewright/test\ncontainer\nfile /var/lib/etcd/member/snap/db\n");
        fake.reply(
            "list-images",
            &testing::payload().images.iter().map(|image| image.reference() + "\n").collect::<String>(),
        );
        fake.reply("read-manifests", &testing::generated_manifests());
        let context = testing::context(record.clone(), fake);
        let observed = crate::observe::nodes(&context).await?;
        let mut plan = plan::converge(&record, &observed, plan::Scope::All);
        plan.steps.truncate(plan.steps.iter().position(|step| step.name == "await-api").unwrap());
        run(&context, &testing::approved(plan), "test", &(Arc::new(|_: &Step, _| ()) as Reporter)).await
    }

    #[tokio::test]
    async fn a_failed_step_says_where_and_why_and_leaves_no_mark() {
        let fake = Fake::default();
        fake.fail_once("dev-cp1: activate-services", "Unit containerd.service is masked.");
        let error = bring_up(&fake).await.unwrap_err();
        let said = with_causes(&error);
        assert!(
            said.starts_with("could not configure services on dev-cp1 (step ") && said.ends_with("is masked."),
            "{said}"
        );
        assert!(error.help().unwrap().to_string().contains("kubewright ssh -n dev dev-cp1"));
        assert!(fake.calls().iter().all(|call| !call.contains("/applied/") && !call.contains("kubeadm init")));

        bring_up(&fake).await.unwrap();
        let count = |words: &str| fake.calls().iter().filter(|call| call.contains(words)).count();
        assert_eq!([count("create network"), count("create machine dev-cp1"), count("start-kubelet")], [1, 1, 1]);
        assert_eq!(count("dev-worker1: write /etc/kubernetes/pki/ca.key"), 0);
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn every_step_runs_once_after_its_edges_and_within_the_limit(
            control_planes in 1..4usize,
            workers in 0..6usize,
            limit in 1..4usize,
            picks in prop::collection::vec(any::<prop::sample::Index>(), 200),
        ) {
            let plan = plan::converge(&testing::record(control_planes, workers), &crate::observe::Observed::nothing(), plan::Scope::All);
            let mut queue = Queue::new(&plan, Some(limit));
            let (mut running, mut done) = (Vec::new(), BTreeSet::new());
            for pick in picks {
                running.extend(queue.take_ready());
                prop_assert!(running.iter().all(|step| step.after.iter().all(|before| done.contains(before))));
                prop_assert!(running.iter().filter_map(|step| Queue::occupies(step)).collect::<BTreeSet<_>>().len() <= limit);
                if !running.is_empty() {
                    let step = running.swap_remove(pick.index(running.len()));
                    queue.finish(step);
                    prop_assert!(done.insert(step.number));
                }
            }
            prop_assert_eq!(done.len(), plan.steps.len());
        }
    }
}
