//! The NFS client: mounting, and saying why a mount failed. The kernel speaks the protocol.

pub mod helper;
mod mount;
mod options;
pub mod statd;

pub use mount::mount;
pub use options::Options;

pub(crate) use crate::mounts as table;
pub use crate::share::Share;
