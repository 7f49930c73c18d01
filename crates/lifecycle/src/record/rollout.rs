//! The part of the record that follows nodes on their way to another payload.

use kw_packages::{InUse, Payload};
use kw_spec::{Node, Runtime, Version};
use serde::{Deserialize, Serialize};

use super::Record;
use crate::Result;

/// What the nodes are to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Goal {
    pub version: Version,
    pub runtime: Runtime,
    /// Take this program's own build of the version, even where the nodes have that version already.
    pub reinstall: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Target {
    pub goal: Goal,
    pub payload: Payload,
}

impl Goal {
    /// The command that carries it out, for a cluster that runs `from`.
    pub fn command(self, from: Version) -> String {
        match self {
            Self { version, reinstall: true, .. } => format!("upgrade apply -v {version} --reinstall"),
            Self { version, .. } if version != from => format!("upgrade apply -v {version}"),
            Self { runtime: Runtime::Crio, .. } => "change runtime -r crio".to_owned(),
            _ => "change runtime -r containerd".to_owned(),
        }
    }
}

impl Record {
    pub fn needs_of_the_store(&self) -> InUse {
        let of_nodes = self.nodes.values().filter_map(|placed| placed.payload.as_ref());
        let payloads: Vec<_> = self
            .payload
            .iter()
            .chain(self.target.as_ref().map(|target| &target.payload))
            .chain(of_nodes)
            .cloned()
            .collect();
        let versions =
            payloads.iter().map(|payload| payload.kubernetes).chain([self.spec.kubernetes_version]).collect();
        InUse { versions, architecture: self.architecture, payloads }
    }

    pub(crate) fn payload_of(&self, node: &Node) -> Result<&Payload> {
        self.placement(node).payload.as_ref().map_or_else(|| self.payload(), Ok)
    }

    /// What the nodes run, or are on their way to.
    pub(crate) fn goal(&self) -> Goal {
        let runtime = self.payload.as_ref().map_or(self.spec.runtime, Payload::runtime);
        let settled = Goal { version: self.spec.kubernetes_version, runtime, reinstall: false };
        self.target.as_ref().filter(|_| self.is_committed()).map_or(settled, |target| target.goal)
    }

    /// Whether a node has moved, or begun to. Until then a target can simply be dropped.
    pub(crate) fn is_committed(&self) -> bool {
        self.target.as_ref().is_some_and(|target| self.is_mixed() || Some(&target.payload) == self.payload.as_ref())
    }

    /// What a file that names no version or runtime means.
    pub fn version_and_runtime(&self) -> (Version, Runtime) {
        (self.goal().version, self.goal().runtime)
    }

    /// Whether any node has left the cluster's payload.
    pub(crate) fn is_mixed(&self) -> bool {
        self.nodes.values().any(|placed| placed.moving || placed.payload.is_some())
    }

    pub(crate) fn has_arrived(&self, node: &Node, goal: Goal) -> bool {
        let runs = |payload: &Payload| match &self.target {
            Some(target) if target.goal == goal => *payload == target.payload,
            _ => !goal.reinstall && (payload.kubernetes, payload.runtime()) == (goal.version, goal.runtime),
        };
        !self.placement(node).moving && self.payload_of(node).is_ok_and(runs)
    }

    /// Makes the target's payload the cluster's own.
    pub(crate) fn adopt_target(&mut self) {
        if let Some(Target { goal, payload }) = self.target.clone() {
            (self.spec.kubernetes_version, self.spec.runtime, self.payload) =
                (goal.version, goal.runtime, Some(payload));
            self.nodes.values_mut().for_each(|placed| (placed.payload, placed.moving) = (None, false));
        }
    }

    pub(crate) fn unfinished_rollout(&self) -> Option<String> {
        let command = self.target.as_ref()?.goal.command(self.spec.kubernetes_version);
        Some(format!("`kubewright {command} {}` is unfinished", self.spec.name))
    }
}
