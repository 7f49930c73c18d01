//! Clusters' state, secrets, journals and locks on disk. Internal to kubewright: no stable interface.
//!
//! This crate stores what it is given, safely. What the state means is up to its caller.

mod atomic;
pub mod backup;
mod cluster_dir;
mod error;
mod format;
mod home;
mod journal;
mod key;
mod lock;
pub mod snapshot;

pub use atomic::{make_private_dir, read_at_most, write_atomically};
pub use cluster_dir::{ClusterDir, Writer};
pub use error::{Error, io_hint};
pub use format::{StoredState, decode, encode, encode_state};
pub use home::Home;
pub use journal::{Entry, Outcome};
pub use lock::Lock;

/// The newest format that this program reads. Each file is written in the oldest that can hold it.
pub const FORMAT_VERSION: u32 = 2;

pub type Result<T> = std::result::Result<T, Error>;
