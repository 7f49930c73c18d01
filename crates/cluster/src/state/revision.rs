//! Which edition of the state this is, among those of several admin machines.

pub use kw_agent::node::StateRevision as Stamp;
use serde::{Deserialize, Serialize};

/// Which revision of the state this is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    /// The digest of the state when it got its number.
    pub digest: String,
    /// Tells this copy of the state from other machines' copies.
    pub writer: String,
    /// The number that it had when it came to this machine.
    adopted: u64,
}

impl Revision {
    /// For a state that has just come from a control plane or a backup.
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
        // No revision yet, the imported one, and a local one that a control plane missed.
        assert_eq!([behind(0, ""), behind(5, "b"), behind(6, "a"), behind(7, "a")], [false; 4]);
        // Another machine's revision under a number also used here, and one from a copy of this state.
        assert_eq!([behind(6, "b"), behind(8, "b"), behind(8, "a")], [true; 3]);
    }
}
