//! The commands and flags of NFS. These are a public interface.

use clap::Args;
use kw_spec::{ClassName, Clients, HostName, ServerPath};

use super::{Change, How, Named, Output, SshFlags};

#[derive(Debug, Args)]
pub struct CreateExport {
    /// The folder on the server, which is made if it is missing [default: a local cluster's --share]
    #[arg(value_name = "DIR")]
    pub folder: Option<std::path::PathBuf>,
    /// A node, or any other SSH host [default: a local cluster's first control plane]
    #[arg(long, value_name = "HOST")]
    pub on: Option<HostName>,
    /// Addresses and subnets that may mount it besides the nodes, separated by commas.
    #[arg(long, value_delimiter = ',')]
    pub clients: Vec<Clients>,
    /// For no cluster, as for Nomad. That is the default where there is none.
    #[arg(long, conflicts_with = "name", requires_all = ["on", "folder"])]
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
    #[arg(value_name = "DIR")]
    pub folder: std::path::PathBuf,
    /// Its host, where several export such a folder.
    #[arg(long, value_name = "HOST")]
    pub on: Option<HostName>,
    /// Even if volumes use it, its host is gone, or with --on, this machine has no record of it.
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
pub struct GetExports {
    /// Only this cluster's.
    #[command(flatten)]
    pub which: super::Which,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct InstallCsi {
    /// The NFS server, as the nodes reach it.
    #[arg(long, value_name = "HOST")]
    pub server: HostName,
    /// The path that it exports.
    #[arg(long, value_name = "PATH")]
    pub share: ServerPath,
    /// As for `mount -o`. By default the best version is found, and locks go to the server.
    #[arg(long, value_name = "OPTIONS", value_delimiter = ',')]
    pub mount_options: Vec<String>,
    /// The StorageClass to make or replace.
    #[arg(long, value_name = "NAME", default_value = "nfs", conflicts_with = "nomad")]
    pub class: ClassName,
    /// One of the class's: subDir, uid, gid, mode, mountPermissions or onDelete. Repeat it for more.
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, conflicts_with = "nomad")]
    pub parameter: Vec<(String, String)>,
    /// On the Nomad of NOMAD_ADDR, whose clients get the image by SSH.
    #[arg(long, conflicts_with_all = ["name", "cluster"])]
    pub nomad: bool,
    /// What volume files call the plug-in.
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
