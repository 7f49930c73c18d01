//! Every command and flag. These are a public interface.

mod doctor;
pub mod kind;
mod storage;
mod supply;
mod upkeep;
mod words;

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use kw_spec::{ClusterName, LabelEdit, Version};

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
    /// Install a pod network, an add-on, or the CSI driver for NFS.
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
    /// Put a cluster back as it was in a backup.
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
        /// Go on even if the node holds volumes, and erase ours.
        #[arg(long)]
        delete_data: bool,
        #[command(flatten)]
        how: How,
    },
    /// Print this program's version.
    Version(Output),
}

#[derive(Debug, Args)]
pub struct Apply {
    /// The cluster file, or - for standard input.
    #[arg(short, long, visible_alias = "config")]
    pub file: PathBuf,
    #[command(flatten)]
    pub which: Which,
    /// Do not ask before removing nodes, or files in them. Removing a host needs this, or a terminal.
    #[arg(short, long)]
    pub yes: bool,
    /// Remove nodes even if they hold volumes.
    #[arg(long)]
    pub delete_data: bool,
    #[command(flatten)]
    pub how: How,
}

#[derive(Debug, Subcommand)]
pub enum Create {
    /// Create a cluster, or finish an interrupted creation. Returns when the cluster is usable.
    Cluster(CreateCluster),
    /// Add nodes: hosts from a LIMA node file, or containers by number.
    Nodes(CreateNodes),
    /// Serve a folder by NFS, to a cluster's nodes or to others. `-o yaml` prints a PersistentVolume for it.
    Export(CreateExport),
}

#[derive(Debug, Args)]
#[command(group = clap::ArgGroup::new("nodes").args(["file", "workers", "control_planes"]).required(true).multiple(true))]
pub struct CreateNodes {
    #[command(flatten)]
    pub which: Which,
    /// A LIMA node file, or - for standard input. Hosts that are members already are skipped.
    #[arg(short, long, conflicts_with_all = ["workers", "control_planes"])]
    pub file: Option<PathBuf>,
    /// How many workers to add to a local cluster.
    #[arg(long, value_name = "N")]
    pub workers: Option<u8>,
    /// How many control planes to add to a local cluster.
    #[arg(long, value_name = "N")]
    pub control_planes: Option<u8>,
    #[command(flatten)]
    pub how: How,
}

#[derive(Debug, Subcommand)]
pub enum Edit {
    /// Edit the record, and the defaults for later nodes, as in LIMA. No host is changed.
    Config(Box<crate::commands::ConfigFlags>),
    /// Move every node to another container runtime, with its images and without a reboot.
    Runtime {
        #[arg(short, long, value_parser = ["crio", "containerd"])]
        runtime: String,
        #[command(flatten)]
        change: Change,
    },
    /// Turn the audit log on, with the policy in auditLog/policy.yaml of the state's folder or a default, or off.
    Auditlog {
        #[arg(short, long, alias = "auditLog", required = true, action = ArgAction::Set, value_name = "true|false")]
        auditlog: bool,
        #[command(flatten)]
        change: Change,
    },
    /// Set or remove the labels that --selector chooses clusters by.
    Labels {
        #[command(flatten)]
        cluster: Named,
        /// `KEY=VALUE`, or `KEY-` to remove one.
        #[arg(required = true)]
        labels: Vec<LabelEdit>,
        /// Print the labels that would result, and change nothing.
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(Debug, Default, Args)]
pub struct CreateCluster {
    #[command(flatten)]
    pub which: Which,
    /// A cluster file, or - for standard input.
    #[arg(short, long, visible_alias = "config", conflicts_with_all = ["nodes", "control_planes"])]
    pub file: Option<PathBuf>,
    /// How many nodes, control planes included [default: as many as there are control planes]
    #[arg(long, value_name = "N")]
    pub nodes: Option<NonZeroU16>,
    /// How many of the nodes are control planes [default: 1]
    #[arg(long, value_name = "N")]
    pub control_planes: Option<NonZeroU16>,
    /// The Kubernetes version [default: the catalog's default]
    #[arg(long, value_name = "VERSION")]
    pub kubernetes_version: Option<Version>,
    /// Where Kubernetes comes from [default: the catalog, for a version that it has]
    #[arg(long, value_parser = parse_source())]
    pub source: Option<kw_spec::Source>,
    /// A folder to back the `shared` storage class. It is made if it is missing.
    #[arg(long, value_name = "DIR")]
    pub share: Option<PathBuf>,
    /// A Jinja2 template for each node's HAProxy.
    #[arg(short, long, value_name = "FILE")]
    pub template: Option<PathBuf>,
    /// The container runtime [default: containerd]
    #[arg(long, value_parser = ["crio", "containerd"])]
    pub runtime: Option<String>,
    /// A label for the cluster. Repeat it for more.
    #[arg(long, value_name = "KEY=VALUE")]
    pub label: Vec<LabelEdit>,
    /// Let nothing out of the nodes.
    #[arg(long)]
    pub offline: bool,
    /// A PEM file with an authority for the nodes to trust, such as a company's. Repeat it for more.
    #[arg(long, value_name = "FILE")]
    pub ca_file: Vec<PathBuf>,
    #[command(flatten)]
    pub kind: kind::KindFlags,
    #[command(flatten)]
    pub how: How,
}

#[derive(Debug, Subcommand)]
pub enum Get {
    /// List the clusters.
    Clusters {
        /// Only those whose labels match, such as `site=berlin,tier!=test`.
        #[arg(long)]
        selector: Option<kw_spec::Selector>,
        #[command(flatten)]
        output: Output,
    },
    /// Show a cluster's settings. With `-o yaml`, print its current file.
    Cluster(Report),
    /// List a cluster's nodes.
    Nodes {
        #[command(flatten)]
        report: Report,
        /// Those of every cluster.
        #[arg(short = 'A', long, conflicts_with_all = ["name", "cluster"])]
        all_clusters: bool,
    },
    /// List when a cluster's certificates expire.
    Certs(FleetReport),
    /// List the packages that can be pulled, and those that the store has.
    Maintenance {
        /// Check every file of the store first. The exit status is 4 if one was damaged.
        #[arg(long)]
        verify: bool,
        #[command(flatten)]
        output: Output,
    },
    /// List the pod networks, or print one's parameters as a schema.
    Overlay {
        /// Ours or LIMA's name for it.
        package: Option<kw_spec::Plugin>,
        #[command(flatten)]
        output: Output,
    },
    /// List the NFS exports. `-o yaml` prints a PersistentVolume for each.
    #[command(alias = "export")]
    Exports(GetExports),
    /// Print a kubeconfig for a cluster.
    Kubeconfig {
        #[command(flatten)]
        report: Report,
        #[command(flatten)]
        internal: kind::Internal,
    },
}

#[derive(Debug, Subcommand)]
pub enum Export {
    /// Merge a cluster into the kubeconfig, and make it the current context.
    Kubeconfig {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        internal: kind::Internal,
    },
    /// Write the nodes' and pods' logs, the objects and doctor's findings to a folder, without secrets, and print its path.
    Logs(kind::ExportLogs),
    /// Write all that a cluster needs to one file, for `import` at a site that has no network.
    Bundle(ExportBundle),
}

#[derive(Debug, Subcommand)]
pub enum Load {
    /// Load images that the engine has, or that a bundle has brought.
    DockerImage {
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
        #[command(flatten)]
        into: Destination,
    },
    /// Load archives made by `docker save`, or in the OCI layout.
    ImageArchive {
        #[arg(required = true, value_name = "FILE")]
        archives: Vec<PathBuf>,
        #[command(flatten)]
        into: Destination,
    },
}

#[derive(Debug, Args)]
pub struct Destination {
    #[command(flatten)]
    pub cluster: Named,
    /// Which nodes, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    pub nodes: Vec<String>,
    #[command(flatten)]
    pub how: How,
}

#[derive(Debug, Subcommand)]
pub enum Pull {
    /// Fetch all that a Kubernetes version needs, so that creating a cluster needs no network.
    Maintenance(PullMaintenance),
}

#[derive(Debug, Subcommand)]
pub enum Delete {
    /// Delete a local cluster, all but its shared folder, or reset every host of a cluster on hosts.
    Cluster {
        #[command(flatten)]
        change: Change,
        /// Drop only this machine's record of the cluster.
        #[arg(long)]
        forget: bool,
        /// On hosts, erase volumes' data too.
        #[arg(long, conflicts_with = "forget")]
        delete_data: bool,
        /// Do not ask before deleting a cluster on hosts.
        #[arg(short, long)]
        yes: bool,
    },
    /// Delete several local clusters.
    Clusters(kind::DeleteClusters),
    /// Stop serving a folder by NFS. Its data stays.
    Export(DeleteExport),
    /// Remove packages from the store.
    Maintenance {
        /// All that none of this machine's clusters uses, but for what was imported.
        #[arg(long, required = true)]
        unused: bool,
        /// What was imported too, although this machine may be unable to fetch it.
        #[arg(long)]
        imported: bool,
        /// Say how much that is, and remove nothing.
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(Debug, Clone, Default, Args)]
pub struct Named {
    /// The cluster [default: the one chosen by `use`, or the only one]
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
    #[command(flatten)]
    pub output: Output,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_flags_collide() {
        super::Cli::command().debug_assert();
    }
}
