//! The commands and flags of NFS. These are a public interface.

use clap::Args;
use kw_spec::{ClassName, Clients, HostName, ServerPath};

use super::{Change, How, Named, Output, SshFlags};

#[derive(Debug, Args)]
pub struct CreateExport {
    /// The directory to export, which is created if it is missing [default: a local cluster's --share directory]
    #[arg(value_name = "DIR")]
    pub dir: Option<std::path::PathBuf>,
    /// The node, or any other SSH host, that serves the export [default: a local cluster's first control plane]
    #[arg(long, value_name = "HOST")]
    pub on: Option<HostName>,
    /// The addresses and CIDRs that may mount the export besides the nodes, separated by commas.
    #[arg(long, value_delimiter = ',')]
    pub clients: Vec<Clients>,
    /// Create an export that belongs to no cluster, as for Nomad. This is the default when there is no cluster.
    #[arg(long, conflicts_with = "name", requires_all = ["on", "dir"])]
    pub standalone: bool,
    #[command(flatten)]
    pub cluster: Named,
    #[command(flatten)]
    pub ssh: SshFlags,
    #[command(flatten)]
    pub how: How,
}

#[derive(Debug, Args)]
pub struct DeleteExport {
    /// The exported directory.
    #[arg(value_name = "DIR")]
    pub dir: std::path::PathBuf,
    /// The host that serves the export, if several export the same path.
    #[arg(long, value_name = "HOST")]
    pub on: Option<HostName>,
    /// Delete the export even if PersistentVolumes use it, its host is gone, or (with --on) it is not in the state.
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub cluster: Named,
    #[command(flatten)]
    pub ssh: SshFlags,
    #[command(flatten)]
    pub how: How,
}

#[derive(Debug, Args)]
#[command(mut_arg("name", |name| name.help("List only this cluster's exports")))]
pub struct GetExports {
    #[command(flatten)]
    pub which: super::Which,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct InstallCsi {
    /// The NFS server's name or address, as the nodes reach it.
    #[arg(long, value_name = "HOST")]
    pub server: HostName,
    /// The path that the server exports.
    #[arg(long, value_name = "PATH")]
    pub share: ServerPath,
    /// NFS mount options, as for `mount -o` [default: the newest NFS version that works, with locks on the server]
    #[arg(long, value_name = "OPTIONS", value_delimiter = ',')]
    pub mount_options: Vec<String>,
    /// The StorageClass to create or replace.
    #[arg(long, value_name = "NAME", default_value = "nfs", conflicts_with = "nomad")]
    pub class: ClassName,
    /// A StorageClass parameter: subDir, uid, gid, mode, mountPermissions or onDelete. Repeat the flag for more.
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, conflicts_with = "nomad")]
    pub parameter: Vec<(String, String)>,
    /// Install on the Nomad cluster at $NOMAD_ADDR instead. The image is copied to its clients over SSH.
    #[arg(long, conflicts_with_all = ["name", "cluster"])]
    pub nomad: bool,
    /// The CSI plugin ID that Nomad's volume files refer to.
    #[arg(long, value_name = "ID", default_value = "nfs", requires = "nomad")]
    pub plugin_id: ClassName,
    #[command(flatten)]
    pub ssh: SshFlags,
    #[command(flatten)]
    pub change: Change,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}
