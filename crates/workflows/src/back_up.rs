//! Backing up etcd and the cluster's keys.

use std::path::PathBuf;

use async_trait::async_trait;
use kw_cluster::ClusterState;
use kw_engine::Plan;
use kw_features::backup;
use kw_features::backup::TakeBackup;
use kw_state::backup::Encryption;

use crate::observe;
use crate::workflow::{Draft, Locks, Prepared, Workflow};

pub struct BackUp {
    /// A file, or a directory for one.
    pub to: PathBuf,
    pub seal: Encryption,
}

#[async_trait(?Send)]
impl Workflow for BackUp {
    fn command(&self) -> &'static str {
        "backup"
    }

    fn locks(&self) -> Locks {
        Locks::None
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let context = draft.open().await?;
        let to = &self.to;
        let record = context.record();
        record.check_finished()?;
        let now = time::OffsetDateTime::now_utc();
        let stamp = format!("{}T{:02}{:02}{:02}Z", now.date(), now.hour(), now.minute(), now.second());
        let to = if to.is_dir() { to.join(format!("{}-{stamp}.backup", record.spec.name)) } else { to.to_owned() };
        backup::check_replaceable(&to)?;
        context.secrets()?;
        observe::nodes(&context).await?;
        draft.plan = Plan::of(TakeBackup { to, seal: self.seal.clone() });
        draft.notice("a backup holds the cluster's objects and keys, and none of its volumes' data".to_owned());
        Ok(Some(context))
    }

    fn summary(&self, record: &ClusterState, took: &str) -> String {
        format!("cluster {} is backed up ({took})", record.spec.name)
    }
}
