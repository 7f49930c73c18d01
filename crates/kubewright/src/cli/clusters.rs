//! The verbs that make, show and remove clusters and their parts.

use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::{ArgAction, Args, Subcommand};
use kw_spec::{LabelEdit, Version};

use super::{
    Change, CreateExport, DeleteExport, ExportBundle, FleetReport, GetExports, How, Named, Output, PullMaintenance,
    Report, Which, kind, parse_source,
};

#[derive(Debug, Args)]
pub struct Apply {
    /// The cluster file, or - for standard input.
    #[arg(short, long, visible_alias = "config")]
    pub file: PathBuf,
    #[command(flatten)]
    pub which: Which,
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
#[command(mut_args = super::hide_consent)]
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
#[command(mut_args = super::hide_consent)]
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
    ///
    /// Hosts keep their volumes' data unless --delete-data is given.
    Cluster {
        #[command(flatten)]
        change: Change,
        /// Drop only this machine's record of the cluster.
        #[arg(long, conflicts_with = "delete_data")]
        forget: bool,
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
