//! Volumes in a folder that this process has: on its node's own disk, or shared by a local cluster's nodes.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::json;

use super::folders::{Folders, Removal};
use super::objects::{Identity, volume_name};
use super::{Backend, Made};

#[derive(Debug, clap::Args)]
pub struct Settings {
    /// Serve claims for this node's own disk. Without it, serve claims for the folder that all nodes share.
    #[arg(long)]
    node: Option<String>,
    /// The folder of volumes, as this process sees it.
    #[arg(long)]
    root: PathBuf,
    /// The same folder, as nodes see it.
    #[arg(long)]
    node_path: PathBuf,
}

pub struct Local {
    settings: Settings,
    folders: Folders,
}

impl Local {
    pub fn new(settings: Settings) -> Result<Self> {
        if settings.node.is_some() {
            // Volumes are open to every user of a pod, so keep the node's own users out of the way to them.
            std::fs::set_permissions(&settings.root, PermissionsExt::from_mode(0o700))
                .context("closing the volumes' folder")?;
        }
        Ok(Self { folders: Folders::new(settings.root.clone()), settings })
    }
}

impl Backend for Local {
    const CONCURRENT: bool = false;

    fn identity(&self) -> Identity<'_> {
        let node = self.settings.node.as_ref();
        Identity { provisioner: if node.is_some() { "kubewright/local" } else { "kubewright/shared" }, node }
    }

    async fn make(
        &self,
        claim: &PersistentVolumeClaim,
        _: &StorageClass,
        exists: &dyn Fn(&str) -> bool,
    ) -> Result<Made> {
        let (namespace, name) = (claim.namespace().unwrap_or_default(), claim.name_any());
        let folder = self.folders.make(&namespace, &name, &volume_name(claim), exists)?;
        let path = self.settings.node_path.join(&folder);
        let mut note = format!("the volume is the folder {}", path.display());
        if folder != format!("{namespace}/{name}") {
            note += ", since the claim's own name is taken there by other data";
        }
        let source = match &self.settings.node {
            None => json!({ "hostPath": { "path": path, "type": "Directory" } }),
            Some(node) => {
                let here = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [node] });
                let terms = json!([{ "matchExpressions": [here] }]);
                json!({ "local": { "path": path }, "nodeAffinity": { "required": { "nodeSelectorTerms": terms } } })
            }
        };
        Ok(Made { folder, source, note })
    }

    async fn remove(&self, volume: &PersistentVolume, folder: &str) -> Result<Option<String>> {
        let (folders, owner, doomed) = (self.folders.clone(), volume.name_any(), folder.to_owned());
        let removal = tokio::task::spawn_blocking(move || folders.remove(&doomed, &owner)).await??;
        Ok((removal == Removal::NotOurs)
            .then(|| format!("{folder} is not the folder that was made for this volume, so it was left alone")))
    }
}
