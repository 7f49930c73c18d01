//! Clusters' records, secrets, journals and locks. Internal to kubewright: no stable interface.
//!
//! This crate keeps what it is given, safely. What a record says is the business of its caller.

mod atomic;
pub mod backup;
mod error;
mod folder;
mod home;
mod journal;
mod key;
mod lock;
pub mod snapshot;

pub use atomic::{read_at_most, write_atomically};
pub use error::{Error, io_hint};
pub use folder::{ClusterFolder, FORMAT_VERSION, StoredRecord, Writer, decode, encode, encode_record};
pub use home::Home;
pub use journal::{Entry, Outcome};
pub use lock::Lock;

pub type Result<T> = std::result::Result<T, Error>;
