//! Plans: graphs of named steps. Planning is pure, so the plan that is shown is the plan that runs.

mod action;
mod converge;
#[cfg(test)]
mod golden_tests;
pub mod losses;
#[cfg(test)]
mod losses_tests;
mod machines;
mod nfs;
mod removal;
mod repair;
mod restore;
mod rollout;
#[cfg(test)]
mod tests;
mod upkeep;
mod wants;

use kw_spec::{Node, NodeName, Role};
use serde::Serialize;

pub use action::{Action, Drain, ImageSource, Reset, Serving};
pub use converge::{Scope, converge};
pub use machines::{delete, load, stop};
pub use nfs::{insist_on_class, insist_on_exports};
pub use removal::{remove_node, reset_hosts};
pub use repair::{move_etcd_data, repair_files, restore_admin_access};
pub use restore::put_back;
pub use rollout::{record_members, roll_out};
pub use upkeep::{Update, backup, renew, update};

#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// Each step comes after those that it waits for.
    pub steps: Vec<Step>,
    /// What the user should know before it runs.
    pub notices: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Step {
    /// Its place in the plan, from 1.
    pub number: usize,
    /// A stable name for its kind, such as `start-kubelet`.
    pub name: &'static str,
    pub node: Option<NodeName>,
    /// In words that follow "could not".
    pub description: String,
    /// The numbers of the steps that must be done first.
    pub after: Vec<usize>,
    #[serde(skip)]
    pub(crate) action: Action,
}

impl Step {
    /// Whether it changes the cluster, and does not only wait for it, or work on this machine.
    pub fn is_a_change(&self) -> bool {
        !self.name.starts_with("await-") && !matches!(self.action, Action::ExportKubeconfig | Action::FetchPackages)
    }
}

/// The steps that something waits for.
type After = Vec<usize>;

impl Plan {
    fn add(&mut self, action: Action, node: Option<&Node>, after: &[&After]) -> After {
        let mut after: After = after.iter().copied().flatten().copied().collect();
        after.sort_unstable();
        after.dedup();
        let (name, words) = action.names();
        let description = node.map_or(words.clone(), |node| words.replace("{node}", node.name.as_str()));
        let number = self.steps.len() + 1;
        self.steps.push(Step { number, name, node: node.map(|node| node.name.clone()), description, after, action });
        vec![number]
    }

    /// The steps so far that do this.
    fn all_of(&self, action: &Action) -> After {
        self.steps.iter().filter(|step| step.action == *action).map(|step| step.number).collect()
    }

    pub(crate) fn has(&self, action: &Action) -> bool {
        self.steps.iter().any(|step| step.action == *action)
    }

    /// Makes the steps that were added after these wait for them.
    fn hold_until(&mut self, first: &After) {
        let later = self.steps.iter_mut().skip(first.iter().max().copied().unwrap_or(usize::MAX));
        later.filter(|step| step.after.is_empty()).for_each(|step| step.after.clone_from(first));
    }

    /// All of `first`, and then all of this plan.
    pub(crate) fn begin_with(&mut self, first: Plan) {
        let rest = std::mem::replace(self, first);
        self.then(rest);
    }

    /// Adds a node's steps one after the other.
    fn chain(&mut self, actions: impl IntoIterator<Item = Action>, node: &Node, after: &After) -> After {
        actions.into_iter().fold(after.clone(), |after, action| self.add(action, Some(node), &[&after]))
    }

    /// Control planes one at a time, and then workers in batches. `steps` adds one node's, and returns the last.
    fn in_turn(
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

    /// All of this plan, and then all of `other`.
    pub(crate) fn then(&mut self, mut other: Plan) {
        let awaited: std::collections::HashSet<usize> = self.steps.iter().flat_map(|step| step.after.clone()).collect();
        let last = (1..=self.steps.len()).filter(|number| !awaited.contains(number)).collect();
        self.notices.append(&mut other.notices);
        self.append(other, &last);
    }

    /// Adds all of `other`, to start once `after` is done, and returns its steps.
    fn append(&mut self, other: Plan, after: &After) -> After {
        let shift = self.steps.len();
        for step in other.steps {
            let after = if step.after.is_empty() {
                after.clone()
            } else {
                step.after.iter().map(|number| number + shift).collect()
            };
            self.steps.push(Step { number: step.number + shift, after, ..step });
        }
        (shift + 1..=self.steps.len()).collect()
    }

    /// Without the step, what would have waited for it waits for what it would have.
    fn add_if(&mut self, needed: bool, action: Action, node: Option<&Node>, after: &[&After]) -> After {
        if needed { self.add(action, node, after) } else { after.iter().copied().flatten().copied().collect() }
    }
}
