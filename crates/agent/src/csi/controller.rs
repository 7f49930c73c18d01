//! Creating and deleting volumes.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;

use super::dir::Dir;
use super::driver::{Driver, aside, require};
use super::folders::{Folders, Removal};
use super::grpc::{Answer, Code, Status};
use super::messages::{Capability, Confirmed, CreateVolume, Validate, Validated, Volume};
use super::volume::{Key, Location, Parameters};
use crate::nfs::{Options, Share};

/// Nomad and the kubelet give a call two minutes.
const SECONDS: u64 = 100;
pub const NO_BLOCKS: &str = "a volume on NFS is a folder, and cannot be a block device";

fn flags(capabilities: &[Capability]) -> Vec<String> {
    capabilities.iter().take(1).flat_map(|own| &own.mount).flat_map(|mount| mount.flags.clone()).collect()
}

impl Driver {
    fn with_folders<T>(&self, share: &Share, options: Options, work: impl FnOnce(&Folders) -> Answer<T>) -> Answer<T> {
        let visit = self.visit(share, &options.impatient())?;
        work(&Folders {
            share: share.clone(),
            top: Dir::open(visit.path()).with_context(|| format!("could not open {share}"))?,
        })
    }

    pub async fn create(self: Arc<Self>, request: CreateVolume) -> Answer<Volume> {
        let CreateVolume { name, capacity, capabilities, parameters, content_source } = request;
        require(&[("name", name.is_empty()), ("capabilities", capabilities.is_empty())])?;
        if capabilities.iter().any(|own| own.mount.is_none()) {
            return Err(Status::invalid(NO_BLOCKS));
        }
        if !content_source.is_empty() {
            return Err(Status::invalid("this driver cannot fill a volume from a snapshot or from another volume"));
        }
        let wanted = Parameters::read(&parameters, true).map_err(Status::invalid)?;
        let share = wanted.share(self.share.as_ref()).map_err(Status::invalid)?;
        let folder = wanted.folder.clone().map_or_else(|| name.clone().try_into(), Ok).map_err(Status::invalid)?;
        if wanted.folder.is_none() && name.contains('/') && !self.nested_names {
            return Err(Status::invalid("a name with `/` needs the plug-in's --allow-nested-volumes; or set `subDir`"));
        }
        let mut context = BTreeMap::from([
            ("server", share.server.clone()),
            ("share", share.path.clone()),
            ("subDir", folder.to_string()),
        ]);
        context.extend(wanted.mount_permissions.map(|bits| ("mountPermissions", format!("{bits:o}"))));
        context.extend(wanted.mount_options.clone().map(|text| ("mountOptions", text)));
        let context = context.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();

        let (key, (required, limit)) = (Key::of(&name), capacity.map_or((0, 0), |range| (range.required, range.limit)));
        let turn = self.turn(format!("volume {}", key.as_str()))?;
        aside("making the volume", SECONDS, move || {
            let (_turn, options) = (turn, self.options(&wanted, &flags(&capabilities)));
            let record =
                self.with_folders(&share, options, |folders| Ok(folders.make(&name, &folder, required, &wanted)?))?;
            if record.folder != folder || record.capacity < required || limit > 0 && record.capacity > limit {
                let words =
                    format!("{share} has a volume {name} already, of {} bytes in {}", record.capacity, record.folder);
                return Err(Status(Code::AlreadyExists, words));
            }
            Ok(Volume {
                capacity: record.capacity,
                id: Location { share, folder: Some(folder), key: Some(key) }.id(),
                context,
            })
        })
        .await
    }

    /// CSI tells nothing here but the id, so only Kubernetes can give the volume's `flags`.
    pub async fn delete(self: Arc<Self>, id: &str, flags: Vec<String>) -> Answer<Removal> {
        require(&[("volume id", id.is_empty())])?;
        let Some(Location { share, key: Some(key), .. }) = Location::from_id(id) else {
            return Ok(Removal::Kept(format!("volume {id} was not made by this driver, so its data is left alone")));
        };
        let turn = self.turn(format!("volume {}", key.as_str()))?;
        aside("removing the volume", SECONDS, move || {
            let (_turn, options) = (turn, self.options(&Parameters::default(), &flags));
            self.with_folders(&share, options, |folders| Ok(folders.remove(&key)?))
        })
        .await
    }

    pub async fn validate(self: Arc<Self>, request: Validate) -> Answer<Validated> {
        let Validate { id, context, capabilities, parameters } = request;
        require(&[("volume id", id.is_empty()), ("capabilities", capabilities.is_empty())])?;
        let known = Parameters::read(&context, false).map_err(Status::invalid)?;
        let location =
            Location::find(&id, &known, self.share.as_ref()).map_err(|words| Status(Code::NotFound, words))?;
        let options = self.options(&known, &flags(&capabilities));
        aside("looking at the volume", SECONDS, move || {
            self.with_folders(&location.share, options, |folders| super::node::open(&folders.top, &location).map(drop))
        })
        .await?;
        Ok(match capabilities.iter().all(|own| own.mount.is_some()) {
            true => {
                Validated { confirmed: Some(Confirmed { context, capabilities, parameters }), message: String::new() }
            }
            false => Validated { confirmed: None, message: NO_BLOCKS.to_owned() },
        })
    }
}
