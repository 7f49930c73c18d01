//! The commands and flags of a cluster's later life. These are a public interface.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use clap::{Args, Subcommand};
use kw_spec::{HostName, Selector, UserName, Version};
use kw_state::backup::Recipient;

use super::{How, Output, Which};

/// One cluster, or many.
#[derive(Debug, Clone, Args)]
#[command(group = clap::ArgGroup::new("fleet").args(["all", "selector"]).conflicts_with_all(["name", "cluster"]))]
pub struct Clusters {
    #[command(flatten)]
    pub which: Which,
    /// Every cluster.
    #[arg(long)]
    pub all: bool,
    /// The clusters whose labels match, such as `site=berlin,tier!=test`.
    #[arg(long)]
    pub selector: Option<Selector>,
    /// How many clusters at once [default: 4 for a change, and 160 for a report]
    #[arg(long, value_name = "N", requires = "fleet")]
    pub parallel: Option<NonZeroUsize>,
    /// Start on no more clusters once this many have failed [default: no limit]
    #[arg(long, value_name = "N", requires = "fleet")]
    pub max_failures: Option<usize>,
}

#[derive(Debug, Args)]
pub struct FleetReport {
    #[command(flatten)]
    pub clusters: Clusters,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct FleetChange {
    #[command(flatten)]
    pub clusters: Clusters,
    #[command(flatten)]
    pub how: How,
}

#[derive(Debug, Subcommand)]
pub enum Upgrade {
    /// Show each node's versions, the versions on offer, and the APIs in use that those remove.
    Plan {
        /// Only this target. Also -v.
        #[arg(long)]
        version: Option<Version>,
        #[command(flatten)]
        report: FleetReport,
    },
    /// Upgrade the control planes one at a time, and then the workers in batches of --serial.
    Apply {
        /// The version to go to. Also -v.
        #[arg(long)]
        version: Version,
        /// Walk through every minor on the way.
        #[arg(long)]
        step: bool,
        /// Give the nodes this program's build even if they have the version already.
        #[arg(long)]
        reinstall: bool,
        #[command(flatten)]
        change: FleetChange,
    },
}

#[derive(Debug, Subcommand)]
pub enum Renew {
    /// Renew every certificate and kubeconfig, even after they have expired, and restart what uses them.
    #[command(alias = "certs")]
    Cert(FleetChange),
}

#[derive(Debug, Args)]
pub struct Update {
    /// Only this node.
    #[arg(long, conflicts_with_all = ["fleet", "template"])]
    pub node: Option<String>,
    /// Drain and reboot, in turn, the hosts that need it.
    #[arg(long)]
    pub reboot: bool,
    /// Also write each node's HAProxy settings anew.
    #[arg(short = 'b', long)]
    pub loadbalancer: bool,
    /// A Jinja2 template for HAProxy, which the cluster then keeps.
    #[arg(short, long, value_name = "FILE", requires = "loadbalancer")]
    pub template: Option<PathBuf>,
    /// Also push the images that the file `images`, in the state's folder, lists into the cluster's registry.
    #[arg(short, long, conflicts_with = "node")]
    pub registry: bool,
    /// Leave the packages alone: for -b, -r or --reboot by itself.
    #[arg(long)]
    pub no_packages: bool,
    #[command(flatten)]
    pub change: FleetChange,
}

#[derive(Debug, Args)]
#[command(mut_args = super::hide_consent)]
pub struct Backup {
    /// The file to write, or a folder in which to name one. For several clusters, a folder.
    #[arg(long, value_name = "FILE")]
    pub to: PathBuf,
    /// An age public key to encrypt to. Without one, the passphrase is $KUBEWRIGHT_PASSPHRASE, or is asked for.
    #[arg(short, long, value_name = "KEY")]
    pub recipient: Vec<Recipient>,
    #[command(flatten)]
    pub change: FleetChange,
}

#[derive(Debug, Args)]
pub struct Restore {
    /// The backup.
    #[arg(long, value_name = "FILE", required_unless_present = "undo")]
    pub from: Option<PathBuf>,
    /// Go back to the data that the last restore from this machine replaced.
    #[arg(long, conflicts_with_all = ["from", "identity"])]
    pub undo: bool,
    /// A file with the age key that opens it. A passphrase is $KUBEWRIGHT_PASSPHRASE, or is asked for.
    #[arg(short, long, value_name = "FILE")]
    pub identity: Vec<PathBuf>,
    /// A cluster file that lists the nodes to restore onto [default: the cluster's own]
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub how: How,
}

#[derive(Debug, Subcommand)]
pub enum ImportWhat {
    /// Rebuild this machine's state from any control plane. No host is changed.
    ///
    /// A password is $KUBEWRIGHT_SSH_PASSWORD, or with --ask-password is asked for. It is then kept, encrypted.
    Cluster(ImportCluster),
}

#[derive(Debug, Args)]
#[command(group = clap::ArgGroup::new("origin").args(["host", "file", "container"]).required(true))]
pub struct ImportCluster {
    /// A control plane's host.
    pub host: Option<HostName>,
    /// A clusterStorage.yaml, or a cluster file, that names control planes.
    #[arg(short, long)]
    pub file: Option<PathBuf>,
    /// A local control plane's container.
    #[arg(long, value_name = "NAME")]
    pub container: Option<String>,
    #[command(flatten)]
    pub ssh: SshFlags,
    /// Show what is there, and keep nothing.
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub output: Output,
}

/// For hosts that no cluster file describes. A password is $KUBEWRIGHT_SSH_PASSWORD.
#[derive(Debug, Args)]
pub struct SshFlags {
    /// Who to log in as.
    #[arg(long)]
    pub user: Option<UserName>,
    /// The SSH port.
    #[arg(long)]
    pub port: Option<NonZeroU16>,
    /// An SSH key.
    #[arg(long, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    /// Jump hosts, as for `ssh -J`.
    #[arg(long, value_name = "HOSTS")]
    pub jump: Option<String>,
    /// Ask for the hosts' password.
    #[arg(long)]
    pub ask_password: bool,
}
