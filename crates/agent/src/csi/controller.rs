//! Creating and deleting volumes.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tonic::Status;

use super::dir::Dir;
use super::driver::{Driver, NO_BLOCKS, aside, open, require};
use super::messages::*;
use super::volume::{Key, Location, Parameters};
use super::volume_dirs::{Removal, VolumeDirs};
use crate::nfs::{Options, Share};

/// Nomad and the kubelet give a call two minutes.
const SECONDS: u64 = 100;
const NO_SOURCES: &str = "this driver cannot fill a volume from a snapshot or from another volume";

fn flags(capabilities: &[VolumeCapability]) -> Vec<String> {
    capabilities.iter().take(1).flat_map(|own| &own.mount).flat_map(|mount| mount.mount_flags.clone()).collect()
}

impl Driver {
    fn with_dirs<T>(&self, share: &Share, options: Options, work: impl FnOnce(&VolumeDirs) -> Result<T>) -> Result<T> {
        let mounted = self.mount_privately(share, &options.with_timeouts())?;
        let top = Dir::open(mounted.path()).with_context(|| format!("could not open {share}"))?;
        work(&VolumeDirs { share: share.clone(), top })
    }

    pub async fn create(self: Arc<Self>, request: CreateVolumeRequest) -> Result<Volume> {
        let CreateVolumeRequest { name, capacity_range, volume_capabilities: capabilities, parameters, .. } = request;
        require(&[("name", name.is_empty()), ("capabilities", capabilities.is_empty())])?;
        ensure!(capabilities.iter().all(|own| own.mount.is_some()), Status::invalid_argument(NO_BLOCKS));
        ensure!(request.volume_content_source.is_empty(), Status::invalid_argument(NO_SOURCES));
        let wanted = Parameters::read(&parameters, true).map_err(Status::invalid_argument)?;
        let share = wanted.share(self.share.as_ref()).map_err(Status::invalid_argument)?;
        let dir = wanted.dir.clone().map_or_else(|| name.clone().try_into(), Ok).map_err(Status::invalid_argument)?;
        if wanted.dir.is_none() && name.contains('/') && !self.nested_names {
            bail!(Status::invalid_argument(
                "a name with `/` needs the plugin's --allow-nested-volumes; or set `subDir`"
            ));
        }
        let mut context = BTreeMap::from([
            ("server", share.server.clone()),
            ("share", share.path.clone()),
            ("subDir", dir.to_string()),
        ]);
        context.extend(wanted.mount_permissions.map(|bits| ("mountPermissions", format!("{bits:o}"))));
        context.extend(wanted.mount_options.clone().map(|text| ("mountOptions", text)));
        let volume_context = context.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();

        let CapacityRange { required_bytes: required, limit_bytes: limit } = capacity_range.unwrap_or_default();
        let key = Key::of(&name);
        let lock = self.lock(format!("volume {}", key.as_str()))?;
        aside("making the volume", SECONDS, move || {
            let (_lock, options) = (lock, self.options(&wanted, &flags(&capabilities)));
            let record = self.with_dirs(&share, options, |dirs| dirs.make(&name, &dir, required, &wanted))?;
            if record.dir != dir || record.capacity < required || limit > 0 && record.capacity > limit {
                let words =
                    format!("{share} has a volume {name} already, of {} bytes in {}", record.capacity, record.dir);
                bail!(Status::already_exists(words));
            }
            let volume_id = Location { share, dir: Some(dir), key: Some(key) }.id();
            Ok(Volume { capacity_bytes: record.capacity, volume_id, volume_context })
        })
        .await
    }

    /// CSI tells nothing here but the id, so only Kubernetes can give the volume's `flags`.
    pub async fn delete(self: Arc<Self>, id: String, flags: Vec<String>) -> Result<Removal> {
        require(&[("volume id", id.is_empty())])?;
        let Some(Location { share, key: Some(key), .. }) = Location::from_id(&id) else {
            return Ok(Removal::Kept(format!("volume {id} was not made by this driver, so its data is left alone")));
        };
        let lock = self.lock(format!("volume {}", key.as_str()))?;
        aside("removing the volume", SECONDS, move || {
            let (_lock, options) = (lock, self.options(&Parameters::default(), &flags));
            self.with_dirs(&share, options, |dirs| dirs.remove(&key))
        })
        .await
    }

    pub async fn validate(
        self: Arc<Self>,
        request: ValidateVolumeCapabilitiesRequest,
    ) -> Result<ValidateVolumeCapabilitiesResponse> {
        let ValidateVolumeCapabilitiesRequest { volume_id, volume_context, volume_capabilities, parameters } = request;
        require(&[("volume id", volume_id.is_empty()), ("capabilities", volume_capabilities.is_empty())])?;
        let known = Parameters::read(&volume_context, false).map_err(Status::invalid_argument)?;
        let location = Location::find(&volume_id, &known, self.share.as_ref()).map_err(Status::not_found)?;
        let options = self.options(&known, &flags(&volume_capabilities));
        aside("looking at the volume", SECONDS, move || {
            self.with_dirs(&location.share, options, |dirs| open(&dirs.top, &location).map(drop))
        })
        .await?;
        let is_possible = volume_capabilities.iter().all(|own| own.mount.is_some());
        let confirmed = is_possible.then_some(Confirmed { volume_context, volume_capabilities, parameters });
        Ok(ValidateVolumeCapabilitiesResponse { confirmed, message: if is_possible { "" } else { NO_BLOCKS }.into() })
    }
}
