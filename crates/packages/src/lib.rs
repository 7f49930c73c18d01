//! The catalog, the store, and what is assembled from them. Internal to kubewright: no stable interface.
//!
//! [`Supply`] is the way in. It returns what the store has, and makes what the store lacks.

mod assemble;
mod catalog;
mod conda;
mod crio;
mod debian;
mod digest;
mod download;
mod error;
mod holdings;
mod node_image;
mod on_host;
mod payload;
mod store;
mod supply;

pub use catalog::{Architecture, Catalog};
pub use crio::{Crio, CrioBundle};
pub use digest::Digest;
pub use error::Error;
pub use holdings::{Holding, InUse, Pruned};
pub use payload::{IMAGE_REPOSITORY, Image, ImageRole, Payload};
pub use store::Store;
pub use supply::{Builder, Progress, Supply};

pub type Result<T> = std::result::Result<T, Error>;
