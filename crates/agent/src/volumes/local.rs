//! Volumes in a directory that this process has: on its node's own disk, or shared by a local cluster's nodes.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::json;

use super::objects::{Identity, volume_name};
use super::volume_dirs::{Removal, VolumeDirs};
use super::{Backend, Provisioned};

#[derive(Debug, clap::Args)]
pub struct Settings {
    /// Serve PVCs for this node's own disk. Without it, serve PVCs for the directory that all nodes share.
    #[arg(long)]
    node: Option<String>,
    /// The directory of volumes, as this process sees it.
    #[arg(long)]
    root: PathBuf,
    /// The same directory, as nodes see it.
    #[arg(long)]
    node_path: PathBuf,
}

pub struct Local {
    settings: Settings,
    dirs: VolumeDirs,
}

impl Local {
    pub fn new(settings: Settings) -> Result<Self> {
        if settings.node.is_some() {
            // Volumes are open to every user of a pod, so keep the node's own users out of the way to them.
            std::fs::set_permissions(&settings.root, PermissionsExt::from_mode(0o700))
                .context("closing the volumes' directory")?;
        }
        Ok(Self { dirs: VolumeDirs::new(settings.root.clone()), settings })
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
        pvc: &PersistentVolumeClaim,
        _: &StorageClass,
        exists: &dyn Fn(&str) -> bool,
    ) -> Result<Provisioned> {
        let (namespace, name) = (pvc.namespace().unwrap_or_default(), pvc.name_any());
        let dir = self.dirs.make(&namespace, &name, &volume_name(pvc), exists)?;
        let path = self.settings.node_path.join(&dir);
        let mut note = format!("the volume is the directory {}", path.display());
        if dir != format!("{namespace}/{name}") {
            note += ", since the PVC's own name is taken there by other data";
        }
        let source = match &self.settings.node {
            None => json!({ "hostPath": { "path": path, "type": "Directory" } }),
            Some(node) => {
                let here = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [node] });
                let terms = json!([{ "matchExpressions": [here] }]);
                json!({ "local": { "path": path }, "nodeAffinity": { "required": { "nodeSelectorTerms": terms } } })
            }
        };
        Ok(Provisioned { dir, source, note })
    }

    async fn remove(&self, volume: &PersistentVolume, dir: &str) -> Result<Option<String>> {
        let (dirs, owner, doomed) = (self.dirs.clone(), volume.name_any(), dir.to_owned());
        let removal = tokio::task::spawn_blocking(move || dirs.remove(&doomed, &owner)).await??;
        Ok((removal == Removal::Foreign)
            .then(|| format!("{dir} is not the directory that was made for this volume, so it was left alone")))
    }
}
