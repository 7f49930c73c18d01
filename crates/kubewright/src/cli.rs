//! Every command and flag. These are a public interface.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use kw_spec::{ClusterName, Version};

/// Creates and looks after real multi-node Kubernetes clusters.
#[derive(Debug, Parser)]
#[command(version, max_term_width = 110)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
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
    /// The kubeconfig to change, in place of $KUBECONFIG or ~/.kube/config.
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

/// The command line, with `-v 3` joined into `-v=3`: a lone `-v` may be followed by a cluster's name.
pub fn arguments() -> Vec<std::ffi::OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let ours = words.iter().position(|word| word == "--" || word == "kubectl" || word == "ssh").unwrap_or(words.len());
    let is_level = |pair: &[std::ffi::OsString]| {
        (pair[0] == "-v" || pair[0] == "--verbosity")
            && pair[1].to_str().is_some_and(|level| level.parse::<u8>().is_ok())
    };
    if let Some(at) = words[..ours].windows(2).position(is_level) {
        let level = words.remove(at + 1);
        words[at].extend([std::ffi::OsStr::new("="), &level]);
    }
    words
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
    /// Create a cluster.
    #[command(subcommand)]
    Create(Create),
    /// Create a cluster from a file, or change it to match the file.
    Apply {
        /// The cluster file, or - for standard input.
        #[arg(short, long, visible_alias = "config")]
        file: PathBuf,
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        how: How,
    },
    /// Show clusters, nodes or a kubeconfig.
    #[command(subcommand)]
    Get(Get),
    /// Check a cluster's health. The exit status is 4 if it has a fault.
    Status(Report),
    /// Merge a cluster into the kubeconfig.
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
    /// Delete a cluster.
    #[command(subcommand)]
    Delete(Delete),
    /// Print this program's version.
    Version(Output),
}

#[derive(Debug, Subcommand)]
pub enum Create {
    /// Create a cluster, or finish an interrupted creation. Returns when the cluster is usable.
    Cluster(CreateCluster),
}

#[derive(Debug, Args)]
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
    /// A folder to back the `shared` storage class. It is made if it is missing.
    #[arg(long, value_name = "DIR")]
    pub share: Option<PathBuf>,
    /// Let nothing out of the nodes.
    #[arg(long)]
    pub offline: bool,
    #[command(flatten)]
    pub how: How,
}

#[derive(Debug, Subcommand)]
pub enum Get {
    /// List the clusters.
    Clusters(Output),
    /// Show a cluster's settings. With `-o yaml`, print its current file.
    Cluster(Report),
    /// List a cluster's nodes.
    Nodes(Report),
    /// Print a kubeconfig for a cluster.
    Kubeconfig(Report),
}

#[derive(Debug, Subcommand)]
pub enum Export {
    /// Merge a cluster into the kubeconfig, and make it the current context.
    Kubeconfig(Which),
}

#[derive(Debug, Subcommand)]
pub enum Load {
    /// Load images that the engine has.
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
    Maintenance {
        /// `kubernetes` for the default version, or `kubernetes:VERSION`.
        #[arg(required = true, value_name = "PACKAGE")]
        packages: Vec<String>,
    },
}

#[derive(Debug, Subcommand)]
pub enum Delete {
    /// Delete a cluster with its containers, volumes and network. A shared folder is left as it is.
    Cluster {
        #[command(flatten)]
        change: Change,
        /// Drop only this machine's record of the cluster.
        #[arg(long)]
        forget: bool,
    },
}

#[derive(Debug, Args)]
pub struct Named {
    /// The cluster [default: the one chosen by `use`, or the only one]
    #[arg(short, long)]
    pub name: Option<ClusterName>,
}

/// A cluster's name, as a flag or by position.
#[derive(Debug, Args)]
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

#[derive(Debug, Clone, Copy, Args)]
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
#[derive(Debug, Args)]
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
