//! Pod networks and add-ons.

use kw_cluster::{Environment, Error};
use kw_features::addons::{self, AddonFlags};
use kw_packages::Upstream;
use kw_spec::{Plugin, Version};
use kw_workflows::{InstallAddon, InstallNetwork, Workflow};
use miette::Result;
use serde::Serialize;

use super::change::existing;
use super::cluster_file::ClusterFile;
use crate::cli::{Install, Output};
use crate::ui::{Ui, table};

pub async fn install(ui: &Ui, env: impl Fn() -> Result<Environment>, what: Install) -> Result<()> {
    let (workflow, change): (&dyn Workflow, _) = match what {
        Install::Csi(arguments) => return super::storage::install_csi(ui, env()?, *arguments).await,
        Install::Links { dir } => return super::setup::links(ui, &dir),
        Install::ManPages { dir } => return super::setup::man_pages(ui, &dir),
        Install::Addon { addon, port, node_selector, change } => (
            &InstallAddon {
                addon: addons::named(&addon).expect("the parser lists them"),
                flags: AddonFlags { port, node_selector },
            },
            change,
        ),
        Install::Overlay { cni: Plugin::None, .. } => {
            return Err(Error::usage("`none` is not a CNI plugin", "`kubewright get overlay` lists them").into());
        }
        Install::Overlay { change, cni, file } => {
            let parameters = file.map(|path| ClusterFile::open(&path, None)?.parameters(cni)).transpose()?;
            (&InstallNetwork { plugin: cni, parameters: parameters.unwrap_or_default() }, change)
        }
    };
    existing(ui, env()?, change.which.given(), workflow, change.how).await
}

/// The field names are a public interface.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Offer {
    package: String,
    description: String,
    lima_package: Option<&'static str>,
    /// Of the network itself, or where it has Multus, of Multus.
    versions: Vec<Version>,
}

pub fn cnis(ui: &Ui, package: Option<Plugin>, output: Output) -> Result<()> {
    if let Some(plugin) = package {
        return ui.report(output, &plugin.schema(), || kw_spec::yaml::to_string(&plugin.schema()));
    }
    let upstream = Upstream::table();
    let offers = Plugin::OFFERED.map(|plugin| {
        let releases = upstream.kubernetes_versions().filter_map(|version| upstream.manifests(plugin, version).pop());
        let mut versions: Vec<Version> = releases.map(|manifest| manifest.version).collect();
        versions.dedup();
        let ended = if plugin == Plugin::Weave { ", which is discontinued" } else { "" };
        Offer {
            package: plugin.name(),
            description: format!("{plugin}{ended}"),
            lima_package: plugin.lima_package(),
            versions,
        }
    });
    let row = |offer: &Offer| {
        let versions: Vec<_> = offer.versions.iter().map(Version::to_string).collect();
        let versions = if versions.is_empty() { "-".to_owned() } else { versions.join(", ") };
        [offer.package.clone(), offer.lima_package.unwrap_or("-").to_owned(), offer.description.clone(), versions]
    };
    ui.report(output, &offers, || table(["PACKAGE", "IN LIMA", "DESCRIPTION", "VERSIONS"], offers.iter().map(row)))
}
