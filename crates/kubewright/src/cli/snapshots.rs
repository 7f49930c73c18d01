//! Snapshots of local clusters.

use std::path::PathBuf;

use clap::Args;
use kw_spec::SnapshotName;

use super::{Change, How, Named};

#[derive(Debug, Args)]
#[command(mut_arg("yes", |yes| yes.help("Replace a snapshot of the same name without a prompt")))]
#[command(mut_arg("delete_data", |flag| flag.hide(true)))]
pub struct CreateSnapshot {
    /// The snapshot's name, which all clusters in this machine's state share.
    pub snapshot: SnapshotName,
    #[command(flatten)]
    pub cluster: Named,
    #[command(flatten)]
    pub how: How,
}

#[derive(Debug, Args)]
pub struct ExportSnapshot {
    /// The snapshot, as `get snapshots` lists it.
    pub snapshot: SnapshotName,
    /// The file to write.
    #[arg(long, value_name = "FILE")]
    pub to: PathBuf,
}

#[derive(Debug, Args)]
pub struct Reset {
    /// The snapshot to go back to [default: how the cluster's creation left it]
    #[arg(long, value_name = "SNAPSHOT")]
    pub to: Option<SnapshotName>,
    #[command(flatten)]
    pub change: Change,
}
