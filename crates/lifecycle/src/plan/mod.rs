//! Plans: graphs of named steps. Planning is pure, so the plan that is shown is the plan that runs.

mod action;
mod converge;
mod machines;
mod removal;
#[cfg(test)]
mod tests;

use kw_spec::{Node, NodeName};
use serde::Serialize;

pub use action::{Action, ImageSource};
pub use converge::{Scope, converge};
pub use machines::{delete, load, stop};
pub use removal::{remove_node, reset_hosts};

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

    /// Adds all of `other`, to start once `after` is done, and returns its steps.
    fn append(&mut self, other: Plan, after: &After) -> After {
        let shift = self.steps.len();
        for step in other.steps {
            let after = step.after.iter().map(|number| number + shift).chain(after.iter().copied()).collect();
            self.steps.push(Step { number: step.number + shift, after, ..step });
        }
        (shift + 1..=self.steps.len()).collect()
    }

    /// Without the step, what would have waited for it waits for what it would have.
    fn add_if(&mut self, needed: bool, action: Action, node: Option<&Node>, after: &[&After]) -> After {
        if needed { self.add(action, node, after) } else { after.iter().copied().flatten().copied().collect() }
    }
}
