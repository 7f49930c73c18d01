//! The roles and priority classes that an API server makes for itself, as one cluster can hand them to the next.

use std::fs::File;

use kw_agent::node::{ObjectChange, Stored};
use kw_agent::records;
use kw_cluster::secrets::random_word;

use super::keys::{self, PREFIX, resource, unreadable};
use super::stored::{self, METADATA, Meta, meta};
use crate::prelude::*;

const RESOURCES: [&str; 5] = ["clusterrolebindings", "clusterroles", "priorityclasses", "rolebindings", "roles"];

/// Of all a cluster's objects. One that anybody else has written to is left out.
pub fn bootstrap_objects(all: &File) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for found in keys::all(all) {
        let Stored { key, value, .. } = found?;
        // With its roles, the controller manager would take its lease early, and end if the API were not healthy in ten seconds.
        let is_wanted = RESOURCES.contains(&resource(&key)) && !key.ends_with("kube-controller-manager");
        if is_wanted && Meta::of(&key, &value).managers == ["kube-apiserver"] {
            records::write(&mut out, &Stored { key, value, lease: 0 }).map_err(unreadable)?;
        }
    }
    Ok(out)
}

/// As `SeedObjects` takes them: made just now, and with UIDs that no other cluster has.
pub fn seed_of(mut objects: &[u8]) -> Result<Vec<u8>> {
    let (salt, mut out) = (random_word(), Vec::new());
    while let Some(Stored { key, value, .. }) = records::read(&mut objects).map_err(unreadable)? {
        let uid = stored::uid_from(&(&salt, &key));
        let value = stored::edit(value, |body| {
            body.edit(METADATA, |own| own.with(meta::UID, uid).with(meta::CREATION_TIMESTAMP, stored::now()))
        });
        let change = ObjectChange { key: format!("{PREFIX}{key}"), delete: false, put: Some(value) };
        records::write(&mut out, &change).map_err(unreadable)?;
    }
    Ok(out)
}
