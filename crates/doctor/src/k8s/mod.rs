//! Kubernetes objects, and how they refer to each other.

pub mod ingress;
pub mod matching;
mod objects;
mod pods;
mod pv_index;
pub mod services;
pub mod storage;

pub use objects::{Kind, Object, Objects};
pub use pods::{Container, PROBE_LABEL, Pod};
pub use pv_index::PvIndex;

/// `1.34.0`, from a version such as `v1.34.3-eks-1`.
pub fn minor_of(version: &str) -> Option<kw_spec::Version> {
    format!("1.{}.0", version.split('.').nth(1)?).parse().ok()
}
