//! The difference between a snapshot's objects and a cluster's. Both come in the order of their keys, so neither is held
//! in memory.

mod bootstrap;
mod changes;
mod identity;
mod keys;
mod pods;
mod stored;
mod survey;
#[cfg(test)]
mod tests;
mod wire;

pub use self::bootstrap::{bootstrap_objects, seed_of};
pub use self::changes::Comparison;
pub use self::identity::write_portable;
pub use self::pods::ReadyPod;
pub use self::stored::Volume;
pub use self::survey::{Target, volumes};
