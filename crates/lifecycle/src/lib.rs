//! Observe, resolve, plan, apply. Internal to kubewright: no stable interface.
//!
//! [`Operation`] is the way in for whatever changes a cluster, and [`Context`] for whatever only looks.

mod api;
mod apply;
mod backup;
mod bundle;
mod certificates;
mod consent;
mod context;
mod environment;
mod error;
mod exports;
#[cfg(test)]
mod golden_tests;
mod insight;
pub mod kubeconfig;
mod lease;
mod logs;
mod nomad;
mod observe;
mod operation;
mod outlook;
mod pki;
mod plan;
mod preflight;
mod record;
mod release;
mod render;
mod resolve;
#[cfg(test)]
mod simulation;
mod status;
mod steps;
#[cfg(test)]
mod testing;
mod tunnel;
mod validation;
mod wait;

pub use apply::{Event, Reporter};
pub use backup::Backup;
pub use bundle::{BundleList, bundle_list};
pub use certificates::{Certificate, Certificates, DamagedFile};
pub use consent::{Consent, Named, Question};
pub use context::Context;
pub use environment::Environment;
pub use error::{Error, with_causes};
pub use exports::{Listed, all_exports, create_standalone, delete_standalone};
pub use insight::{Diagnostics, NodeDiagnostics, Presence, Running};
pub use nomad::{NomadHealth, NomadPlan, NomadPlugin, nomad_health};
pub use observe::workloads::Gap;
pub use operation::{
    ApprovedOperation, ConfigChange, Intent, NewNodes, Operation, Origin, change_config, change_labels, import_cluster,
    with_left_out,
};
pub use outlook::UpgradePlan;
pub use plan::losses::{Loss, LossKind};
pub use plan::{ImageSource, Plan, Step, Update};
pub use record::{ClusterState, Stage};
pub use resolve::read_authority;
pub use status::{Health, NodeStatus, Status};
pub use validation::validate;

pub type Result<T> = std::result::Result<T, Error>;
