//! Listing, exporting and deleting snapshots.

use std::path::Path;

use indicatif::HumanBytes;
use kw_cluster::{Environment, Error};
use kw_features::snapshots::{self, Snapshot};
use kw_spec::{ClusterName, SnapshotName, Version};
use miette::Result;
use serde::Serialize;

use crate::cli::{ExportSnapshot, Output};
use crate::ui::{Ui, table};

/// The field names are a public interface.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    name: SnapshotName,
    cluster: ClusterName,
    kubernetes_version: Version,
    node_count: usize,
    pub bytes: u64,
    #[serde(with = "time::serde::rfc3339")]
    taken: time::OffsetDateTime,
}

/// One that is damaged must not hide the others.
pub fn summaries(ui: &Ui, env: &Environment) -> Vec<Summary> {
    let summary = |name: SnapshotName| {
        let snapshot = Snapshot::named(&env.home, &name).inspect_err(|error| ui.warn(&error.to_string())).ok()?;
        let (spec, taken) = (&snapshot.manifest.spec, snapshot.manifest.taken);
        let (cluster, kubernetes_version) = (spec.name.clone(), spec.kubernetes_version);
        Some(Summary {
            name,
            cluster,
            kubernetes_version,
            node_count: spec.nodes.len(),
            bytes: snapshot.bytes(),
            taken,
        })
    };
    Snapshot::names(&env.home).into_iter().filter_map(summary).collect()
}

pub fn list(ui: &Ui, env: &Environment, output: Output) -> Result<()> {
    let all = summaries(ui, env);
    let row = |own: &Summary| {
        [
            own.name.to_string(),
            own.cluster.to_string(),
            own.kubernetes_version.to_string(),
            own.node_count.to_string(),
            HumanBytes(own.bytes).to_string(),
            format!("{} {:02}:{:02} UTC", own.taken.date(), own.taken.hour(), own.taken.minute()),
        ]
    };
    ui.report(output, &all, || table(["NAME", "CLUSTER", "KUBERNETES", "NODES", "SIZE", "TAKEN"], all.iter().map(row)))
}

pub fn delete(ui: &Ui, env: &Environment, names: &[SnapshotName]) -> Result<()> {
    for name in names {
        ui.tell(&match Snapshot::delete(&env.home, name)? {
            true => format!("snapshot {name} is deleted"),
            false => format!("there is no snapshot named {name}"),
        });
    }
    Ok(())
}

pub fn export(ui: &Ui, env: &Environment, ExportSnapshot { snapshot, to }: ExportSnapshot) -> Result<()> {
    snapshots::export(&Snapshot::named(&env.home, &snapshot)?, &to)?;
    ui.warn(&format!("{} holds the cluster's Secrets and its volumes' data, and is not encrypted", to.display()));
    ui.tell(&format!(
        "snapshot {snapshot} is exported: `kubewright create cluster NAME --from-snapshot {}` makes a clone",
        to.display()
    ));
    Ok(())
}

/// A snapshot's name, or else a file.
pub fn open(env: &Environment, given: &Path) -> Result<Snapshot> {
    match given.to_str().and_then(|text| text.parse().ok()).filter(|name| Snapshot::exists(&env.home, name)) {
        Some(name) => Ok(Snapshot::named(&env.home, &name)?),
        None if given.exists() => Ok(snapshots::import(&env.home, given)?),
        None => {
            let message = format!("there is no snapshot and no file named {}", given.display());
            Err(Error::usage(message, "`kubewright get snapshots` lists the snapshots").into())
        }
    }
}
