//! What a backup holds besides etcd's snapshot. A field that is added needs a default.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use kw_spec::ClusterName;
use kw_state::backup::Keys;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::observe::customs::Customs;
use crate::pki::Secrets;
use crate::{Environment, Record, Result};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    #[serde(with = "time::serde::rfc3339")]
    pub taken: OffsetDateTime,
    pub record: Record,
    /// Without hosts' passwords.
    pub secrets: Secrets,
    pub customs: Customs,
}

/// One that has been opened, and found whole.
#[derive(Debug)]
pub struct Backup {
    pub(crate) contents: Contents,
    snapshot: File,
}

impl Backup {
    pub fn open(env: &Environment, path: &Path, keys: Keys) -> Result<Self> {
        let (contents, snapshot) = kw_state::backup::read(&env.home, path, keys)?;
        Ok(Self { contents, snapshot })
    }

    pub fn cluster(&self) -> &ClusterName {
        &self.contents.record.spec.name
    }

    /// Each reader has its own place in the file, so that all members can be sent it at once.
    pub(crate) fn snapshot(&self) -> impl tokio::io::AsyncRead + Send + Unpin {
        let chunks = futures::stream::try_unfold(0, move |offset| {
            let mut chunk = vec![0; 256 << 10];
            std::future::ready(self.snapshot.read_at(&mut chunk, offset).map(|count| {
                chunk.truncate(count);
                (count > 0).then(|| (std::io::Cursor::new(chunk), offset + count as u64))
            }))
        });
        tokio_util::io::StreamReader::new(chunks)
    }
}
