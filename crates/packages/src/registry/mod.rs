//! Image registries. The few requests of the OCI distribution protocol are made here, so that layers are fetched by
//! the code that fetches every other file: resumed, retried and checked.

mod pull;
mod push;
mod session;

pub use pull::CachedImage;
pub use push::RegistryClient;
