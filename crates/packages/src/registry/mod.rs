//! Image registries. The few requests of the OCI distribution protocol are made here, so that layers are fetched by
//! the code that fetches every other file: resumed, retried and checked.

mod access;
mod pull;
mod push;
mod session;

use std::collections::BTreeMap;

use kw_spec::{RegistryName, RegistryPath};

pub use access::Access;
pub use pull::CachedImage;
pub use push::RegistryClient;

/// What is known of registries beyond Docker's own settings.
#[derive(Debug, Clone, Default)]
pub struct Registries {
    /// The site's own, which stands in for every other.
    pub site: Option<RegistryPath>,
    pub access: BTreeMap<RegistryName, Access>,
}
