//! The flags of `doctor`. These are a public interface.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use kw_doctor::Share;
use kw_spec::{ClusterName, Version};

use super::Format;

#[derive(Debug, Args)]
pub struct Doctor {
    #[command(subcommand)]
    pub focus: Option<Focus>,
    /// The same as --name.
    #[arg(value_name = "CLUSTER", conflicts_with_all = ["name", "context"])]
    pub cluster: Option<ClusterName>,
    /// One of our clusters [default: the one last created or chosen by `use`, or the only one, or else the kubeconfig's]
    #[arg(short, long, global = true)]
    pub name: Option<ClusterName>,
    /// Any cluster, through this context of the kubeconfig.
    #[arg(long, global = true, conflicts_with = "name")]
    pub context: Option<String>,
    /// Manifests or exports files, which need no cluster; or a cluster file, to compare its cluster with. - is standard input.
    #[arg(short, long, num_args = 1.., conflicts_with = "context")]
    pub file: Vec<PathBuf>,
    /// The version that the manifests are for [default: the catalog's default]
    #[arg(long, value_name = "VERSION", requires = "file")]
    pub kubernetes_version: Option<Version>,
    /// The CSI plug-ins and the clients of the Nomad at NOMAD_ADDR.
    #[arg(long, global = true)]
    pub nomad: bool,
    /// Start no pods.
    #[arg(long, global = true)]
    pub no_probes: bool,
    /// An image with a static /bin/busybox [default: ours, or in another's cluster, Docker Hub's]
    #[arg(long, global = true, value_name = "IMAGE", conflicts_with = "no_probes")]
    pub probe_image: Option<String>,
    /// Apply the fixes that are safe, and look again.
    #[arg(long, global = true)]
    pub fix: bool,
    /// Agree to the losses that the plan of --fix lists, but for volumes.
    #[arg(short, long, global = true, requires = "fix")]
    pub yes: bool,
    /// Agree that --fix loses PersistentVolumes' data on nodes.
    #[arg(long, global = true, requires = "fix")]
    pub delete_data: bool,
    /// Only print the plan of --fix.
    #[arg(long, global = true, requires = "fix")]
    pub dry_run: bool,
    #[arg(short = 'o', long = "output", global = true, value_name = "FORMAT")]
    pub format: Option<Format>,
}

#[derive(Debug, Subcommand)]
pub enum Focus {
    /// Only what bears on one pod.
    Pod(Object),
    /// Only what bears on one volume claim.
    Pvc(Object),
    /// Ask an NFS server what a mount from this machine would find.
    Nfs {
        #[arg(value_name = "HOST:PATH")]
        share: Share,
    },
}

#[derive(Debug, Args)]
pub struct Object {
    #[arg(value_name = "[NAMESPACE/]NAME")]
    pub object: String,
    /// [default: the context's]
    #[arg(long)]
    pub namespace: Option<String>,
}
