//! The commands and flags that bring software to a cluster. These are a public interface.

use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use kw_packages::Architecture;
use kw_spec::{ImageName, Plugin, RegistryPath, Source, Version};

use super::{Change, ImportWhat, Output};

pub fn parse_source() -> impl TypedValueParser<Value = Source> {
    PossibleValuesParser::new(["catalog", "upstream"])
        .map(|name| if name == "catalog" { Source::Catalog } else { Source::Upstream })
}

fn parse_architecture() -> impl TypedValueParser<Value = Architecture> {
    PossibleValuesParser::new(["amd64", "arm64"]).try_map(|name| Architecture::of_machine(&name))
}

#[derive(Debug, Subcommand)]
pub enum Install {
    /// Give a cluster that has none a pod network.
    Overlay {
        #[command(flatten)]
        change: Change,
        /// The network, as `get overlay` lists it. LIMA's names work too.
        #[arg(short, long, value_name = "PACKAGE")]
        cni: Plugin,
        /// Its parameters, as `get overlay PACKAGE` describes them.
        #[arg(short, long)]
        file: Option<PathBuf>,
    },
    /// Install the CSI driver for NFS: with a StorageClass on a cluster, or as a plug-in on Nomad.
    Csi(Box<super::InstallCsi>),
    /// Install an add-on.
    Addon {
        /// `registry` is an image registry on the control planes, and `ingress` an ingress controller.
        #[arg(value_parser = ["registry", "ingress"])]
        addon: String,
        /// The registry's port [default: 5000, or for a local cluster the first free one from there]
        #[arg(long)]
        port: Option<NonZeroU16>,
        /// The labels of the nodes that run the ingress controller [default: those that publish port 80 or 443, or all]
        #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
        node_selector: Vec<kw_spec::LabelEdit>,
        #[command(flatten)]
        change: Change,
    },
    /// Make links named `kind` and `lima` to this program, under which it has those tools' habits.
    Links {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Write a man page for each command.
    ManPages {
        /// Such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

#[derive(Debug, Args)]
pub struct PullMaintenance {
    /// As `get maintenance` lists them, or `kubernetes` for the default version. LIMA's names work too.
    #[arg(required = true, value_name = "PACKAGE")]
    pub packages: Vec<String>,
    /// Where Kubernetes comes from [default: the catalog, for a version that it has]
    #[arg(long, value_parser = parse_source())]
    pub source: Option<Source>,
    /// The nodes' processor [default: the engine's, or this machine's]
    #[arg(long, value_parser = parse_architecture())]
    pub architecture: Option<Architecture>,
}

#[derive(Debug, Args)]
pub struct ExportBundle {
    /// The cluster file, or - for standard input.
    #[arg(short, long, visible_alias = "config")]
    pub file: PathBuf,
    /// The file to write.
    #[arg(long, value_name = "FILE")]
    pub to: PathBuf,
    /// Also what an upgrade to this version needs, with every minor on the way.
    #[arg(long, value_name = "VERSION")]
    pub upgrade_to: Option<Version>,
    /// An image of your own, from its registry. Repeat it for more.
    #[arg(long, value_name = "REF")]
    pub image: Vec<ImageName>,
    /// A pod network that is to be installed later, for a file that names none.
    #[arg(long, value_name = "PACKAGE")]
    pub overlay: Option<Plugin>,
    /// The nodes' processor [default: the engine's, or this machine's]
    #[arg(long, value_parser = parse_architecture())]
    pub architecture: Option<Architecture>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Import {
    #[command(subcommand)]
    pub cluster: Option<ImportWhat>,
    #[command(flatten)]
    pub file: ImportFile,
}

#[derive(Debug, Args)]
pub struct ImportFile {
    /// What `export bundle` wrote, or a CRI-O bundle such as cri-o.amd64.v1.34.3.tar.gz.
    #[arg(required = true)]
    pub file: Option<PathBuf>,
    /// Also push the bundle's images to the site's own registry, with Docker's credentials for it.
    #[arg(long, value_name = "REGISTRY")]
    pub push: Option<RegistryPath>,
    /// Allow that registry plain HTTP, and a certificate that cannot be verified.
    #[arg(long, requires = "push")]
    pub insecure: bool,
    /// The authority that signed that registry's certificate.
    #[arg(long, value_name = "FILE", requires = "push")]
    pub ca_file: Option<PathBuf>,
    /// Replace images that the registry has under the same names.
    #[arg(long, requires = "push")]
    pub overwrite: bool,
    /// Check the file, and keep nothing.
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub output: Output,
}
