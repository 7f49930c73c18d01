//! Which edition of the state this is, among those of several admin machines.

use std::fmt::Debug;

pub use kw_agent::node::StateRevision as Stamp;
use serde::{Deserialize, Serialize};

/// Which edition of the record this is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    /// Of the record as it was when it got its number.
    pub digest: String,
    /// Tells this copy of the state from other machines' copies.
    pub writer: String,
    /// The number that it had when it came to this machine.
    adopted: u64,
}

impl Revision {
    /// For a record that has just come from a control plane or a backup.
    pub fn adopt(&mut self) {
        (self.adopted, self.writer) = (self.number, String::new());
    }

    pub fn is_behind(&self, Stamp { number, writer }: &Stamp) -> bool {
        *number > self.number || *writer != self.writer && *number > self.adopted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_anothers_newer_edition_puts_ours_behind() {
        let ours = Revision { number: 7, writer: "a".to_owned(), adopted: 5, ..Revision::default() };
        let behind = |number, writer: &str| ours.is_behind(&Stamp { number, writer: writer.to_owned() });
        // None yet, the one that was imported, and our own that a control plane missed.
        assert_eq!([behind(0, ""), behind(5, "b"), behind(6, "a"), behind(7, "a")], [false; 4]);
        // Another's under a number that we too have used, and one from a copy of our own state.
        assert_eq!([behind(6, "b"), behind(8, "b"), behind(8, "a")], [true; 3]);
    }
}
