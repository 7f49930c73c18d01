//! What a backup holds besides etcd's snapshot. A field that is added needs a default.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use kw_spec::ClusterName;
use kw_state::backup::Keys;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::observe::customs::ControlPlaneOverrides;
use crate::pki::Secrets;
use crate::{ClusterState, Environment, Error, Result};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    #[serde(with = "time::serde::rfc3339")]
    pub taken: OffsetDateTime,
    pub record: ClusterState,
    /// Without hosts' passwords.
    pub secrets: Secrets,
    pub customs: ControlPlaneOverrides,
}

/// One that has been opened, and found whole.
#[derive(Debug)]
pub struct Backup {
    pub(crate) contents: Contents,
    pub(crate) snapshot: File,
}

/// A restore that is under way.
pub(crate) struct Restoring {
    pub backup: Arc<Backup>,
    /// It takes an earlier restore back, so it leaves that one's saved data as it is.
    pub is_undo: bool,
    /// Whether the cluster's API answered before the restore.
    pub api_worked: bool,
    /// What etcd held when it was stopped.
    pub replaced: OnceLock<Arc<Backup>>,
    /// The last restore's undo backup, held open because this one's takes its name.
    pub earlier_undo: Option<Arc<File>>,
    progress: Mutex<Progress>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    Preparing,
    /// A control plane has been stopped.
    Stopped,
    /// A member may have started on the backup's data, so clients may have seen its revisions.
    Started,
}

impl Restoring {
    pub fn new(backup: Arc<Backup>, is_undo: bool, api_worked: bool) -> Self {
        Self {
            backup,
            is_undo,
            api_worked,
            replaced: OnceLock::new(),
            earlier_undo: None,
            progress: Mutex::new(Progress::Preparing),
        }
    }

    pub fn progress(&self) -> Progress {
        *self.progress.lock().expect("never held across a panic")
    }

    pub fn advance(&self, to: Progress) {
        let mut progress = self.progress.lock().expect("never held across a panic");
        *progress = to.max(*progress);
    }
}

impl Backup {
    pub fn open(env: &Environment, path: &Path, keys: Keys) -> Result<Self> {
        let (contents, snapshot) = kw_state::backup::read(&env.home, path, keys)?;
        Ok(Self { contents, snapshot })
    }

    /// What the last restore from this machine replaced.
    pub fn before_restore(env: &Environment, name: &ClusterName) -> Result<Self> {
        let (record, path) = (env.record(name)?, env.home.cluster(name).undo_backup());
        // One that is there while a restore has saved nothing is an earlier restore's.
        if record.stage == crate::Stage::Restoring && !record.undo_is_saved {
            return Err(Error::failed(
                format!("the unfinished restore of cluster {name} has saved no data to go back to"),
                "run `kubewright restore --from FILE` again, and then take that back if need be",
            ));
        }
        if !path.exists() {
            return Err(Error::failed(
                format!("this machine has no restore of cluster {name} to take back"),
                "run this on the machine that restored it",
            ));
        }
        Self::open(env, &path, Keys { identity_files: &[], passphrase: &|| None })
    }

    pub(crate) fn time(&self) -> String {
        self.contents
            .taken
            .truncate_to_second()
            .format(&time::format_description::well_known::Rfc3339)
            .unwrap_or_default()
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
