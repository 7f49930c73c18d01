//! Which nodes a command is about.

use std::fmt::Debug;

use kw_cluster::ClusterState;
use kw_spec::{Node, Role};

/// The nodes outside it only learn who the cluster's members are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    /// Those that have not joined yet.
    Newcomers,
    ControlPlanes,
    /// None of them.
    Bystanders,
}

impl Scope {
    pub fn passes_by(self, record: &ClusterState, node: &Node) -> bool {
        match self {
            Self::All => false,
            Self::Newcomers => record.placement(node).has_joined(),
            Self::ControlPlanes => node.role != Role::ControlPlane || !record.placement(node).has_joined(),
            Self::Bystanders => true,
        }
    }
}
