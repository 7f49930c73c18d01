//! Volumes on NFS shares. This calls the CSI driver's controller directly, where other drivers have a sidecar.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::json;

use super::objects::{Identity, volume_name};
use super::{Backend, Provisioned};
use crate::csi::messages::{CreateVolumeRequest, MountVolume, Volume, VolumeCapability};
use crate::csi::{self, Driver, Removal};

pub struct Nfs(Arc<Driver>);

impl Default for Nfs {
    fn default() -> Self {
        Self(Driver::new(None, Vec::new(), false, &std::env::temp_dir()))
    }
}

/// Without its gRPC code.
fn message(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{}", csi::status(error).message())
}

impl Backend for Nfs {
    const CONCURRENT: bool = true;

    fn identity(&self) -> Identity<'_> {
        Identity { provisioner: csi::NAME, node: None }
    }

    async fn make(
        &self,
        pvc: &PersistentVolumeClaim,
        class: &StorageClass,
        _: &dyn Fn(&str) -> bool,
    ) -> Result<Provisioned> {
        let (name, flags) = (volume_name(pvc), class.mount_options.clone().unwrap_or_default());
        let names = [
            ("pvc/name", pvc.name_any()),
            ("pvc/namespace", pvc.namespace().unwrap_or_default()),
            ("pv/name", name.clone()),
        ];
        let mut parameters = class.parameters.clone().unwrap_or_default();
        parameters.extend(names.map(|(key, value)| (format!("csi.storage.k8s.io/{key}"), value)));
        let mount = Some(MountVolume { mount_flags: flags.clone(), ..Default::default() });
        let volume_capabilities = vec![VolumeCapability { mount, access_mode: None }];
        let request = CreateVolumeRequest { name, parameters, volume_capabilities, ..Default::default() };
        let Volume { volume_id: id, volume_context: context, .. } =
            self.0.clone().create(request).await.map_err(message)?;
        let [directory, server, share] = ["subDir", "server", "share"].map(|key| &context[key]);
        Ok(Provisioned {
            note: format!("the volume is the directory {directory} of {server}:{share}"),
            source: json!({ "csi": { "driver": csi::NAME, "volumeHandle": id, "volumeAttributes": context }, "mountOptions": flags }),
            dir: id,
        })
    }

    async fn remove(&self, volume: &PersistentVolume, id: &str) -> Result<Option<String>> {
        let flags = volume.spec.iter().flat_map(|spec| &spec.mount_options).flatten().cloned().collect();
        match self.0.clone().delete(id.to_owned(), flags).await.map_err(message)? {
            Removal::Done => Ok(None),
            Removal::Kept(reason) => Ok(Some(reason)),
        }
    }
}
