//! Checks that explain faults. Internal to kubewright: no stable interface.
//!
//! `gather/` does all the looking, and fills a [`Case`]. Each file in `checks/` is a pure function of that.

mod bundle;
mod case;
mod checks;
mod commands;
mod exports;
mod fields;
mod finding;
mod gather;
mod matching;
mod nfs;
mod objects;
mod pods;
mod report;
mod scrub;
mod volumes;

pub use bundle::write_bundle;
pub use case::Case;
pub use finding::{Remedy, Subject};
pub use gather::{Patient, Visit, stop_probes};
pub use kw_agent::Share;
pub use report::Report;
