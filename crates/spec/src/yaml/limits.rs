//! How much of a file is read.

use serde_saphyr::Options;
use serde_saphyr::budget::BudgetBreach;

/// The largest file that is read.
pub const MAX_FILE_BYTES: usize = 8 << 20;
/// The same, for a file of manifests.
pub const MAX_MANIFEST_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: usize,
    pub documents: usize,
    depth: usize,
    /// Keys, scalars, lists and maps.
    values: usize,
}

impl Limits {
    pub const FILE: Self = Self { bytes: MAX_FILE_BYTES, documents: 1000, depth: 32, values: 500_000 };
    /// The schemas of custom resources go deeper.
    pub const MANIFESTS: Self = Self { bytes: MAX_MANIFEST_BYTES, documents: 100_000, depth: 64, values: 5_000_000 };

    pub fn options(self) -> Options {
        let mut options = serde_saphyr::options! {
            with_snippet: false,
            // A password that starts with `!` would otherwise be read as a tag, and silently lost.
            reject_unsupported_tags: true,
            // `no` and `on` are words, not truth values, wherever the type is not known beforehand.
            strict_booleans: true,
            budget: serde_saphyr::budget! {
                max_depth: self.depth,
                max_documents: self.documents,
                max_nodes: self.values,
                max_events: 4 * self.values,
                max_aliases: self.values,
                max_anchors: self.values,
                max_merge_keys: self.values,
                max_recorded_anchor_events: 2 * self.values,
                // One anchor used by every node of a large cluster is ordinary.
                enforce_alias_anchor_ratio: false,
            },
        };
        options.alias_limits.max_total_replayed_events = 2 * self.values;
        options
    }

    /// A message, and a hint.
    pub fn explain(self, breach: &BudgetBreach) -> (String, Option<String>) {
        let (message, hint) = match breach {
            BudgetBreach::Depth { .. } => (
                format!("the file is too deeply nested: the limit is {} levels", self.depth),
                "look for brackets that are not closed",
            ),
            BudgetBreach::Documents { .. } => {
                (format!("the file has more than {} documents", self.documents), "split it into several files")
            }
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                ("the file's aliases and anchors stand for more than 64 MiB of text".to_owned(), "use fewer of them")
            }
            _ => (
                format!("the file holds more than {} values, counting those that aliases stand for", self.values),
                "check that this is the file you meant; manifests can be split into several",
            ),
        };
        (message, Some(hint.to_owned()))
    }
}
