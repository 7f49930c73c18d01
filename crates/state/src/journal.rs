//! What was done to a cluster, one JSON line per event.
//!
//! The journal is for people. Plans come from what is observed, so a lost line loses nothing.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::Serialize;
use time::OffsetDateTime;

/// Past this size the journal is set aside as `.old`, replacing the one before.
const ROTATE_AT_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Entry {
    #[serde(with = "time::serde::rfc3339")]
    pub at: OffsetDateTime,
    pub command: String,
    pub step: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Started,
    Done,
    Failed,
}

pub fn append(path: &Path, entry: &Entry) -> io::Result<()> {
    if path.metadata().is_ok_and(|file| file.len() > ROTATE_AT_BYTES) {
        std::fs::rename(path, path.with_extension("jsonl.old"))?;
    }
    let mut line = serde_json::to_vec(entry)?;
    line.push(b'\n');
    File::options().append(true).create(true).mode(0o600).open(path)?.write_all(&line)
}
