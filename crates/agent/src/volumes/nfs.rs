//! Volumes on NFS shares. This calls the CSI driver's controller directly, where other drivers have a sidecar.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::json;

use super::objects::{Identity, volume_name};
use super::{Backend, Made};
use crate::csi::messages::{Capability, CreateVolume, MountVolume, Volume};
use crate::csi::{self, Driver, Removal, Status};

pub struct Nfs(Arc<Driver>);

impl Default for Nfs {
    fn default() -> Self {
        Self(Driver::new(None, Vec::new(), false, &std::env::temp_dir()))
    }
}

impl Backend for Nfs {
    const CONCURRENT: bool = true;

    fn identity(&self) -> Identity<'_> {
        Identity { provisioner: csi::NAME, node: None }
    }

    async fn make(
        &self,
        claim: &PersistentVolumeClaim,
        class: &StorageClass,
        _: &dyn Fn(&str) -> bool,
    ) -> Result<Made> {
        let (name, flags) = (volume_name(claim), class.mount_options.clone().unwrap_or_default());
        let names = [
            ("pvc/name", claim.name_any()),
            ("pvc/namespace", claim.namespace().unwrap_or_default()),
            ("pv/name", name.clone()),
        ];
        let mut parameters = class.parameters.clone().unwrap_or_default();
        parameters.extend(names.map(|(key, value)| (format!("csi.storage.k8s.io/{key}"), value)));
        let mount = Some(MountVolume { flags: flags.clone(), ..Default::default() });
        let capabilities = vec![Capability { mount, access_mode: None }];
        let request = CreateVolume { name, parameters, capabilities, ..Default::default() };
        let Volume { id, context, .. } =
            self.0.clone().create(request).await.map_err(|Status(_, words)| anyhow!(words))?;
        Ok(Made {
            note: format!(
                "the volume is the folder {} of {}:{}",
                context["subDir"], context["server"], context["share"]
            ),
            source: json!({ "csi": { "driver": csi::NAME, "volumeHandle": id, "volumeAttributes": context }, "mountOptions": flags }),
            folder: id,
        })
    }

    async fn remove(&self, volume: &PersistentVolume, id: &str) -> Result<Option<String>> {
        let flags = volume.spec.iter().flat_map(|spec| &spec.mount_options).flatten().cloned().collect();
        match self.0.clone().delete(id, flags).await.map_err(|Status(_, words)| anyhow!(words))? {
            Removal::Done => Ok(None),
            Removal::Kept(reason) => Ok(Some(reason)),
        }
    }
}
