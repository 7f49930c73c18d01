//! What each command does to a cluster. [`Operation`] runs a [`Workflow`], and [`reports`] only look.
//!
//! Internal to kubewright: no stable interface.

mod apply;
mod back_up;
mod bundle;
mod changes;
mod config;
mod converge;
mod create;
mod delete;
mod exports;
#[cfg(test)]
mod golden_tests;
mod import;
mod install;
mod load;
mod losses;
mod make;
mod notices;
mod observe;
mod operation;
mod prelude;
mod remove;
mod renew;
mod repair;
pub mod reports;
mod restore;
mod rollout;
mod scope;
#[cfg(test)]
mod simulation;
mod stop;
#[cfg(test)]
mod testing;
mod update;
mod validation;
mod workflow;

pub use self::apply::{Apply, differences};
pub use self::back_up::BackUp;
pub use self::bundle::{BundleList, bundle_list, in_use};
pub use self::config::{ConfigChange, change_config, change_labels};
pub use self::create::{AddNodes, Create, Start};
pub use self::delete::Delete;
pub use self::exports::{CreateExport, DeleteExport, InstallClass};
pub use self::import::{Origin, import_cluster};
pub use self::install::{ChangeAuditLog, InstallAddon, InstallNetwork};
pub use self::load::{ImageSource, Load};
pub use self::operation::{ApprovedOperation, Operation};
pub use self::remove::RemoveNode;
pub use self::renew::Renew;
pub use self::restore::Restore;
pub use self::rollout::{ChangeRuntime, Upgrade};
pub use self::stop::Stop;
pub use self::update::Update;
pub use self::validation::validate;
pub use self::workflow::Workflow;
