//! The cluster model and its file format. Internal to kubewright: no stable interface.
//!
//! Nothing here touches the disk or the network. Bytes come in, and a checked [`Cluster`] or an
//! error that points at a line comes out.

mod capacity;
mod check;
mod file;
mod kubernetes;
mod model;
mod names;
mod secret;
mod version;
pub mod yaml;

pub use capacity::PodCapacity;
pub use check::Problem;
pub use file::{Surroundings, read, sample, schema, write};
pub use kubernetes::{LabelKey, LabelValue, Taint, TaintEffect};
pub use model::{Cluster, Mount, Network, Node, Port, Protocol, Registry, Role, Storage};
pub use names::{ClusterName, Invalid, NodeName, RegistryName};
pub use secret::Secret;
pub use version::Version;
pub use yaml::{FileError, MAX_FILE_BYTES};
