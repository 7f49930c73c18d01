//! Which PVCs and PersistentVolumes are this provisioner's, and how a volume is reclaimed.

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::json;

use super::Provisioned;

/// Holds a volume that is deleted before its PVC, until its reclaim policy has been honoured.
pub const FINALIZER: &str = "kubewright/reclaim";
const DIRECTORY: &str = "kubewright/folder";
const NODE: &str = "kubewright/node";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// Kubernetes sets this once it has found no existing volume for a PVC.
const ASKED_OF: &str = "volume.beta.kubernetes.io/storage-provisioner";

#[derive(Debug, PartialEq, Eq)]
pub enum Reclaim {
    /// In use, kept, or someone else's.
    Nothing,
    /// The object is being deleted, and its data is to be kept.
    ReleaseOnly,
    /// It goes, and this directory with it.
    Delete(String),
}

pub fn volume_name(pvc: &PersistentVolumeClaim) -> String {
    format!("pvc-{}", pvc.uid().unwrap_or_default())
}

#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub provisioner: &'static str,
    /// For one whose volumes are on this node alone.
    pub node: Option<&'a String>,
}

impl Identity<'_> {
    pub(super) fn serves(&self, pvc: &PersistentVolumeClaim, class: &StorageClass) -> bool {
        let selected = pvc.annotations().get(SELECTED_NODE);
        class.provisioner == self.provisioner
            && pvc.annotations().get(ASKED_OF) == Some(&class.provisioner)
            && pvc.metadata.deletion_timestamp.is_none()
            && pvc.spec.as_ref().is_some_and(|spec| spec.volume_name.as_deref().unwrap_or_default().is_empty())
            // With no node selected, every node takes the PVC, only for `check` to say why not.
            && (self.node.is_none() || selected.is_none() || selected == self.node)
    }

    /// Refuses what a directory cannot be, in words for the PVC's events.
    pub(super) fn check(&self, pvc: &PersistentVolumeClaim, class: &StorageClass) -> anyhow::Result<()> {
        let spec = pvc.spec.as_ref().context("the PVC has no spec")?;
        ensure!(
            spec.volume_mode.as_deref() != Some("Block"),
            "volumes of this StorageClass are directories, not block devices"
        );
        ensure!(spec.selector.is_none(), "a PVC with a selector binds only to a volume that exists");
        ensure!(
            spec.data_source_ref.is_none() && spec.data_source.is_none(),
            "this StorageClass cannot fill a volume from a data source"
        );
        if self.node.is_some() {
            ensure!(
                !spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many")),
                "volumes of StorageClass `{}` are on one node; for several nodes, set `storageClassName: shared`",
                class.name_any()
            );
            ensure!(
                pvc.annotations().contains_key(SELECTED_NODE),
                "StorageClass `{}` needs `volumeBindingMode: WaitForFirstConsumer`, so that a node is chosen",
                class.name_any()
            );
        }
        Ok(())
    }

    pub(super) fn volume(
        &self,
        pvc: &PersistentVolumeClaim,
        class: &StorageClass,
        Provisioned { dir, source, .. }: &Provisioned,
    ) -> anyhow::Result<PersistentVolume> {
        let asked = pvc.spec.as_ref().context("the PVC has no spec")?;
        let size = asked.resources.as_ref().and_then(|resources| resources.requests.as_ref()?.get("storage"));
        // The kubelet tells a CSI driver only the first, which would make the volume read-only for all.
        let mut modes = asked.access_modes.clone();
        modes.iter_mut().for_each(|modes| modes.sort_by_key(|mode| mode == "ReadOnlyMany"));
        let mut volume = json!({
            "metadata": {
                "name": volume_name(pvc),
                "annotations": { PROVISIONED_BY: self.provisioner, DIRECTORY: dir },
                "finalizers": [FINALIZER],
            },
            "spec": {
                "accessModes": modes,
                "capacity": { "storage": size },
                "claimRef": {
                    "apiVersion": "v1",
                    "kind": "PersistentVolumeClaim",
                    "namespace": pvc.namespace(),
                    "name": pvc.name_any(),
                    "uid": pvc.uid(),
                },
                "persistentVolumeReclaimPolicy": class.reclaim_policy.as_deref().unwrap_or("Delete"),
                "storageClassName": class.name_any(),
            },
        });
        for (field, value) in source.as_object().into_iter().flatten() {
            volume["spec"][field] = value.clone();
        }
        if let Some(node) = self.node {
            volume["metadata"]["annotations"][NODE] = json!(node);
        }
        Ok(serde_json::from_value(volume)?)
    }

    pub(super) fn reclaim(&self, volume: &PersistentVolume) -> Reclaim {
        let notes = volume.annotations();
        let ours = notes.get(PROVISIONED_BY).is_some_and(|by| by == self.provisioner) && notes.get(NODE) == self.node;
        let (true, Some(dir)) = (ours, notes.get(DIRECTORY)) else { return Reclaim::Nothing };
        let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
        let deletes =
            volume.spec.as_ref().is_some_and(|spec| spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"));
        let held =
            volume.metadata.deletion_timestamp.is_some() && volume.finalizers().iter().any(|name| name == FINALIZER);
        match phase {
            Some("Released" | "Failed") if deletes => Reclaim::Delete(dir.clone()),
            Some("Released" | "Failed" | "Available") if held => Reclaim::ReleaseOnly,
            _ => Reclaim::Nothing,
        }
    }
}
