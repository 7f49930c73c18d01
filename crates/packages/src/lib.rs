//! The catalog, the store, and what is assembled from them. Internal to kubewright: no stable interface.
//!
//! [`Supply`] is the way in. It returns what the store has, and makes what the store lacks.

mod addon_image;
mod archive;
mod assemble;
mod bundle;
mod catalog;
mod conda;
mod content;
mod crio;
mod debian;
mod digest;
mod download;
mod error;
mod holdings;
mod ingress;
mod kubectl;
mod new_layers;
mod nfs;
mod node_agent;
mod node_image;
mod oci;
mod on_host;
mod payload;
mod registry;
mod saved;
mod store;
mod supply;
mod upstream;
mod wants;
mod web;

pub use addon_image::AddonImage;
pub use bundle::{Bundle, Contents, Item};
pub use catalog::{Architecture, Catalog};
pub use crio::{Crio, CrioBundle};
pub use digest::Digest;
pub use error::Error;
pub use holdings::{CachedArtifact, InUse, Keep, Pruned};
pub use ingress::{TRAEFIK, ingress_image};
pub use nfs::{DriverImage, NfsServer};
pub use node_agent::NodeAgent;
pub use on_host::NodeImage;
pub use payload::{IMAGE_REPOSITORY, Image, ImageRole, Order, PackageSet};
pub use registry::{Access, CachedImage, Registries, RegistryClient};
pub use saved::SavedImages;
pub use store::Cache;
pub use supply::{Builder, Progress, Supply};
pub use upstream::{Manifest, Overlay, Project, Upstream};
pub use wants::Artifact;

pub type Result<T> = std::result::Result<T, Error>;
