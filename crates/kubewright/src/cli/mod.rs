//! Every command and flag. These are a public interface.

mod clusters;
mod doctor;
#[cfg(test)]
mod documented;
pub mod kind;
mod storage;
mod supply;
mod upkeep;
mod words;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use kw_spec::ClusterName;

pub use clusters::{Apply, Create, CreateCluster, CreateNodes, Delete, Destination, Edit, Export, Get, Load, Pull};
pub use doctor::{Doctor, Focus};
pub use storage::{CreateExport, DeleteExport, GetExports, InstallCsi};
pub use supply::{ExportBundle, Import, ImportFile, Install, PullMaintenance, parse_source};
pub use upkeep::{
    Backup, Clusters, FleetChange, FleetReport, ImportCluster, ImportWhat, Renew, Restore, SshFlags, Update, Upgrade,
};
pub use words::disambiguate;

/// Creates and looks after real multi-node Kubernetes clusters.
#[derive(Debug, Parser)]
#[command(version, max_term_width = 110)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    /// Log levels by group, before the verb: `GROUP:LEVEL,…`. The groups are default, cmd, plan and host (or container).
    #[arg(short, long, value_name = "GROUP:LEVEL", value_delimiter = ',')]
    pub log: Vec<crate::ui::LogSetting>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// Print no progress.
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// Log each command that is run on a node. A level above 1 adds the libraries' logs.
    #[arg(short, long, global = true, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "1", action = ArgAction::Set)]
    pub verbosity: Option<u8>,
    /// Multiply every deadline, for a slow machine.
    #[arg(long, global = true, value_name = "FACTOR", default_value_t = 1.0, value_parser = factor, env = "KUBEWRIGHT_TIMEOUT_FACTOR")]
    pub timeout_factor: f64,
    /// The kubeconfig to change, or for `doctor` to go by, in place of $KUBECONFIG or ~/.kube/config.
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Record the SSH key that this host now has, in place of its old one.
    #[arg(long, global = true, value_name = "HOST")]
    pub accept_host_key: Vec<String>,
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor| (0.001..=1000.0).contains(factor)).ok_or("give a number from 0.001 to 1000")
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print a cluster file to start from.
    Init(Which),
    /// Check a cluster file, without touching any cluster.
    Validate {
        /// The cluster file, or - for standard input.
        #[arg(short, long, visible_alias = "config")]
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Print the JSON Schema of the cluster file.
    Schema,
    /// Print a kind or LIMA cluster file in our own format.
    Convert {
        /// The file, or - for standard input. Repeat it to add the nodes of LIMA node files.
        #[arg(short, long, required = true)]
        file: Vec<PathBuf>,
    },
    /// Create a cluster or an NFS export, or add nodes.
    #[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
    Create {
        #[command(subcommand)]
        what: Option<Create>,
        /// A cluster file or a LIMA node file: the same as `create cluster -f` or `create nodes -f`.
        #[arg(short, long, required = true)]
        file: Option<PathBuf>,
        /// A Jinja2 template for each node's HAProxy.
        #[arg(short, long, value_name = "FILE")]
        template: Option<PathBuf>,
        #[command(flatten)]
        how: How,
    },
    /// Install a pod network, an add-on or the CSI driver for NFS, or on this machine, links or man pages.
    #[command(subcommand)]
    Install(Install),
    /// Change a cluster's runtime, audit log, labels or defaults.
    #[command(subcommand)]
    Change(Edit),
    /// Create a cluster from a file, or change it to match the file.
    Apply(Apply),
    /// Upgrade Kubernetes, or see where it could go.
    #[command(subcommand)]
    Upgrade(Upgrade),
    /// Renew certificates.
    #[command(subcommand)]
    Renew(Renew),
    /// Update the hosts' own packages, with -b their load balancers, and with -r the registry's images.
    Update(Update),
    /// Write etcd, the cluster's keys and its record to one encrypted file. Volumes' data is not in it.
    Backup(Backup),
    /// Put a cluster back as it was in a backup, or with --undo, as it was before the last restore.
    Restore(Restore),
    /// Take a bundle, ours or CRI-O's, into the store, or a cluster's record from one of its control planes.
    Import(Import),
    /// Show clusters, nodes, certificates or a kubeconfig.
    #[command(subcommand)]
    Get(Get),
    /// Check a cluster's health. The exit status is 4 if it has a fault.
    Status(FleetReport),
    /// Name the causes of faults, with their fixes. The exit status is 4 if there is one.
    Doctor(Doctor),
    /// Write a bundle for a site that has no network, copy logs, or merge a cluster into the kubeconfig.
    #[command(subcommand)]
    Export(Export),
    /// Choose the cluster that commands, and kubectl, mean by default.
    Use { cluster: ClusterName },
    /// Run the kubectl that matches a cluster, against that cluster.
    #[command(disable_help_flag = true)]
    Kubectl {
        /// The cluster. It needs `--` after it, or it is kubectl's own -n.
        #[arg(short, long)]
        name: Option<ClusterName>,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<std::ffi::OsString>,
    },
    /// Open a root shell on a node, or run a command there.
    Ssh {
        #[command(flatten)]
        cluster: Named,
        /// The node's name, with or without the cluster's in front.
        node: String,
        /// A program and its arguments, or one argument that is a shell command.
        #[arg(trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Put images into a cluster's nodes.
    #[command(subcommand)]
    Load(Load),
    /// Start a stopped cluster, making again whatever is missing.
    Start(Change),
    /// Stop a local cluster's nodes, keeping all their data.
    Stop(Change),
    /// Fill the package store ahead of time.
    #[command(subcommand)]
    Pull(Pull),
    /// Delete a cluster, or with -n, one of its nodes.
    #[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
    Delete {
        #[command(subcommand)]
        what: Option<Delete>,
        /// The node to drain, take out of the cluster and reset: its name or its host.
        #[arg(short, long, required = true)]
        node: Option<String>,
        #[arg(required = true)]
        cluster: Option<ClusterName>,
        /// Leave its host as it is: for one that was reinstalled, or whose address is now another's.
        #[arg(long)]
        forget: bool,
        #[command(flatten)]
        how: How,
    },
    /// Print the script that completes this program's commands in a shell.
    Completion { shell: clap_complete::Shell },
    /// Print this program's version.
    Version(Output),
}

#[derive(Debug, Clone, Default, Args)]
pub struct Named {
    /// The cluster [default: the one last created or chosen by `use`, or the only one]
    #[arg(short, long)]
    pub name: Option<ClusterName>,
}

/// A cluster's name, as a flag or by position.
#[derive(Debug, Clone, Default, Args)]
pub struct Which {
    #[command(flatten)]
    flag: Named,
    /// The same as --name.
    #[arg(value_name = "CLUSTER", conflicts_with = "name")]
    cluster: Option<ClusterName>,
}

impl Which {
    pub fn given(self) -> Option<ClusterName> {
        self.flag.name.or(self.cluster)
    }
}

#[derive(Debug, Clone, Copy, Default, Args)]
pub struct Output {
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    pub format: Option<Format>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

#[derive(Debug, Args)]
pub struct Report {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct Change {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub how: How,
}

/// The flags of every command that changes a cluster.
#[derive(Debug, Clone, Copy, Default, Args)]
pub struct How {
    /// Print the plan, and change nothing.
    #[arg(long)]
    pub dry_run: bool,
    /// Work on at most this many nodes at once.
    #[arg(short, long, value_name = "N")]
    pub serial: Option<NonZeroUsize>,
    /// Afterwards, print the chain of steps that set the time taken.
    #[arg(long, conflicts_with = "dry_run")]
    pub timings: bool,
    /// Agree to the losses that the plan lists, but for volumes. Without this or a terminal, such a plan is refused.
    #[arg(short, long)]
    pub yes: bool,
    /// Agree to lose PersistentVolumes' data on nodes. --yes does not imply this.
    #[arg(long)]
    pub delete_data: bool,
    #[command(flatten)]
    pub output: Output,
}

/// For a command that destroys nothing, so that its help does not suggest otherwise.
fn hide_consent(argument: clap::Arg) -> clap::Arg {
    if ["yes", "delete_data"].contains(&argument.get_id().as_str()) { argument.hide(true) } else { argument }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_flags_collide() {
        super::Cli::command().debug_assert();
    }
}
