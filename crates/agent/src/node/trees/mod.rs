//! Trees of files, read and written with all that a volume's user can see of them.

mod entry;
mod read;
mod write;

pub use self::entry::{Entry, FileAction, FileChange, Kind};
pub use self::read::{Detail, ReadTrees};
pub use self::write::WriteTrees;
