//! The order in which a plan's steps may start.

use std::collections::{BTreeSet, HashMap};

use kw_spec::NodeName;

use crate::plan::{Plan, PlannedStep};

/// Which steps may start. Steps are known by their numbers.
pub struct Queue<'a> {
    plan: &'a Plan,
    limit: usize,
    /// For each step, how many it still waits for, and which wait for it.
    waits_for: Vec<usize>,
    followers: Vec<Vec<usize>>,
    ready: BTreeSet<usize>,
    pub running: BTreeSet<usize>,
    /// How many steps are changing each node. Waiting does not count, or a limit could deadlock.
    busy: HashMap<&'a NodeName, usize>,
}

impl<'a> Queue<'a> {
    pub fn new(plan: &'a Plan, limit: Option<usize>) -> Self {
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

    fn occupies(step: &PlannedStep) -> Option<&NodeName> {
        step.node.as_ref().filter(|_| !step.only_waits())
    }

    pub fn take_ready(&mut self) -> Vec<&'a PlannedStep> {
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

    pub fn finish(&mut self, step: &'a PlannedStep) {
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
    use kw_cluster::{Result, testing};
    use proptest::prelude::*;

    use super::*;
    use crate::step::{Info, Step};
    use crate::task::Task;

    struct Sample(bool);

    impl Step for Sample {
        fn info(&self) -> Info {
            if self.0 { Info::waits("sample", "") } else { Info::changes("sample", "") }
        }

        async fn run(&self, _: &Task<'_>) -> Result<()> {
            Ok(())
        }
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn every_step_runs_once_after_its_edges_and_within_the_limit(
            steps in prop::collection::vec((any::<bool>(), 0..6usize, any::<[prop::sample::Index; 2]>(), 0..3usize), 1..60),
            limit in 1..4usize,
            picks in prop::collection::vec(any::<prop::sample::Index>(), 60),
        ) {
            let (nodes, mut plan) = (testing::spec(1, 4).nodes, Plan::default());
            for (earlier, (waits, node, edges, count)) in steps.into_iter().enumerate() {
                let after = edges.iter().take(count.min(earlier)).map(|edge| edge.index(earlier) + 1).collect();
                plan.add(Sample(waits), nodes.get(node), &[&after]);
            }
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
