//! Plans: graphs of named steps. Planning is pure, so the plan that is shown is the plan that runs.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use kw_cluster::{ClusterState, Context, Result};
use kw_packages::Artifact;
use kw_spec::{Node, NodeName, Role};
use serde::Serialize;

use crate::step::{Action, Effect, Info, Step};
use crate::task::{Event, Task};

#[derive(Clone, Default)]
pub struct Plan {
    /// Each step comes after those that it waits for.
    pub steps: Vec<PlannedStep>,
    /// What the user should know before it runs.
    pub notices: Vec<String>,
}

/// The field names are a public interface.
#[derive(Clone, Serialize)]
pub struct PlannedStep {
    /// Its place in the plan, from 1.
    pub number: usize,
    pub name: &'static str,
    pub node: Option<NodeName>,
    pub description: String,
    pub after: After,
    #[serde(skip)]
    pub effect: Effect,
    #[serde(skip)]
    pub is_long: bool,
    #[serde(skip)]
    pub action: Action,
}

/// The numbers of the steps that something waits for.
pub type After = Vec<usize>;

impl PlannedStep {
    pub fn get<T: Step>(&self) -> Option<&T> {
        (&*self.action.0 as &dyn Any).downcast_ref()
    }

    pub fn is<T: Step>(&self) -> bool {
        self.get::<T>().is_some()
    }

    pub fn only_waits(&self) -> bool {
        self.effect == Effect::Waits
    }

    pub fn is_a_change(&self) -> bool {
        !matches!(self.effect, Effect::Waits | Effect::Prepares)
    }

    /// By itself, with no lease, deadline or journal.
    pub async fn run(&self, context: &Context, report: Arc<dyn Fn(Event) + Send + Sync>) -> Result<()> {
        let node = self.node_in(&context.state()).cloned();
        let may_download = self.action.0.needs(&context.state(), node.as_ref())?.is_some();
        self.action.0.run(&Task { context, node, report, may_download }).await
    }

    fn node_in<'a>(&self, state: &'a ClusterState) -> Option<&'a Node> {
        state.any_node(self.node.as_ref()?)
    }
}

impl Plan {
    /// Of one step that is about no node.
    pub fn of(step: impl Step) -> Self {
        let mut plan = Self::default();
        plan.add(step, None, &[]);
        plan
    }

    pub fn add(&mut self, step: impl Into<Action>, node: Option<&Node>, after: &[&After]) -> After {
        let mut after: After = after.iter().copied().flatten().copied().collect();
        after.sort_unstable();
        after.dedup();
        let (action, node, number): (Action, _, _) =
            (step.into(), node.map(|node| node.name.clone()), self.steps.len() + 1);
        let Info { name, description, effect, is_long } = action.0.info();
        let description =
            node.as_ref().map_or(description.clone(), |node| description.replace("{node}", node.as_str()));
        self.steps.push(PlannedStep { number, name, node, description, after, effect, is_long, action });
        vec![number]
    }

    /// Without the step, what would have waited for it waits for what it would have.
    pub fn add_if(&mut self, needed: bool, step: impl Into<Action>, node: Option<&Node>, after: &[&After]) -> After {
        if needed { self.add(step, node, after) } else { after.iter().copied().flatten().copied().collect() }
    }

    /// Adds the step for each of the nodes, to run side by side.
    pub fn on_each<'a>(
        &mut self,
        step: impl Into<Action>,
        nodes: impl IntoIterator<Item = &'a Node>,
        after: &After,
    ) -> After {
        let action: Action = step.into();
        nodes.into_iter().flat_map(|node| self.add(action.clone(), Some(node), &[after])).collect()
    }

    pub fn all<T: Step>(&self) -> impl Iterator<Item = &T> {
        self.steps.iter().filter_map(PlannedStep::get)
    }

    pub fn numbers_of<T: Step>(&self) -> After {
        self.steps.iter().filter(|step| step.is::<T>()).map(|step| step.number).collect()
    }

    pub fn has<T: Step>(&self) -> bool {
        self.all::<T>().next().is_some()
    }

    /// What the steps will take from the cache that the cluster does not have already.
    pub fn needs(&self, state: &ClusterState) -> Result<Vec<Artifact>> {
        let (nodes, mut all) =
            (state.spec.nodes.iter().map(|node| (&node.name, node)).collect::<HashMap<_, _>>(), Vec::new());
        for step in &self.steps {
            let node = step.node.as_ref().and_then(|name| nodes.get(name).copied());
            for artifact in step.action.0.needs(state, node)?.into_iter().flatten() {
                if !all.contains(&artifact) {
                    all.push(artifact);
                }
            }
        }
        Ok(all)
    }

    /// Makes the steps that were added after these wait for them.
    pub fn hold_until(&mut self, first: &After) {
        let later = self.steps.iter_mut().skip(first.iter().max().copied().unwrap_or(usize::MAX));
        later.filter(|step| step.after.is_empty()).for_each(|step| step.after.clone_from(first));
    }

    /// All of `first`, and then all of this plan.
    pub fn begin_with(&mut self, first: Plan) {
        let rest = std::mem::replace(self, first);
        self.then(rest);
    }

    /// Adds a node's steps one after the other.
    pub fn chain(&mut self, actions: impl IntoIterator<Item = Action>, node: &Node, after: &After) -> After {
        actions.into_iter().fold(after.clone(), |after, action| self.add(action, Some(node), &[&after]))
    }

    /// Control planes one at a time, and then workers in batches. `steps` adds one node's, and returns the last.
    pub fn in_turn(
        &mut self,
        nodes: &[&Node],
        serial: Option<usize>,
        after: After,
        mut steps: impl FnMut(&mut Self, &Node, &After) -> After,
    ) -> After {
        let (control_planes, workers): (Vec<&Node>, Vec<&Node>) =
            nodes.iter().partition(|node| node.role == Role::ControlPlane);
        let batch = serial.unwrap_or(workers.len() / 10).max(1);
        let batches = control_planes.chunks(1).chain(workers.chunks(batch));
        batches.fold(after, |turn, batch| batch.iter().flat_map(|node| steps(self, node, &turn)).collect())
    }

    /// Those that no other waits for.
    pub fn last_steps(&self) -> After {
        let awaited: std::collections::HashSet<usize> = self.steps.iter().flat_map(|step| step.after.clone()).collect();
        (1..=self.steps.len()).filter(|number| !awaited.contains(number)).collect()
    }

    /// All of this plan, and then all of `other`.
    pub fn then(&mut self, mut other: Plan) {
        self.notices.append(&mut other.notices);
        self.append(other, &self.last_steps());
    }

    /// Adds all of `other`, to start once `after` is done, and returns its steps.
    pub fn append(&mut self, other: Plan, after: &After) -> After {
        let shift = self.steps.len();
        for step in other.steps {
            let after = if step.after.is_empty() {
                after.clone()
            } else {
                step.after.iter().map(|number| number + shift).collect()
            };
            self.steps.push(PlannedStep { number: step.number + shift, after, ..step });
        }
        (shift + 1..=self.steps.len()).collect()
    }
}
