//! What must be known of all objects before any one can be judged.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::PathBuf;

use aho_corasick::AhoCorasick;

use super::keys::{self, Pair, resource};
use super::stored::{self, Meta, Volume};
use crate::prelude::*;

pub const ROOT_CA: &str = "/kube-root-ca.crt";

/// The cluster that is reset.
#[derive(Debug, Clone, Default)]
pub struct Target {
    /// Its identity, if the snapshot is another cluster's.
    pub foreign: Option<Digest>,
    pub nodes: HashSet<String>,
    /// The digests of the objects that kubewright renders for it.
    pub rendered: HashSet<String>,
    /// The directories whose files the snapshot has.
    pub roots: Vec<PathBuf>,
    pub share: Option<PathBuf>,
}

#[derive(Default)]
pub struct Survey {
    /// The snapshot's.
    pub volumes: Vec<Volume>,
    /// The claims, as `NAMESPACE/NAME`, whose volumes are the other cluster's. They get new ones.
    pub unbound: HashSet<String>,
    /// The UIDs, on either side, of the objects whose pods and endpoints stay as the cluster has them.
    pub left_running: HashSet<String>,
    /// kubewright's own Services that stay as they are, each as `NAMESPACE/NAME`.
    pub kept_services: HashSet<String>,
    /// The cluster's own `kube-root-ca.crt`.
    pub root_ca: Option<Vec<u8>>,
    /// Finds the snapshot's UIDs of what every cluster has, and gives this cluster's.
    translation: Option<(AhoCorasick, Vec<String>)>,
}

impl Survey {
    pub fn of(wanted: &File, live: &File, target: &Target) -> Result<Self> {
        let (mut survey, mut uids, mut replica_sets) =
            (Self { volumes: volumes(wanted)?, ..Self::default() }, HashMap::new(), Vec::new());
        let mut has_namespaces = false;
        for pair in keys::pairs(wanted, live) {
            let Pair { key, wanted, live, .. } = pair?;
            has_namespaces |= live.is_some() && resource(&key) == "namespaces";
            if key.ends_with(ROOT_CA) && key.starts_with("configmaps/kube-system/") {
                survey.root_ca.clone_from(&live);
            }
            let is_standard = target.foreign.is_some() && wanted.is_some() && live.is_some() && is_standard(&key);
            if wanted == live
                || !is_standard && !["daemonsets", "deployments", "replicasets", "services"].contains(&resource(&key))
            {
                continue;
            }
            let [wanted, live] = [wanted, live].map(|value| value.map(|value| Meta::of(&key, &value)));
            let both = || wanted.iter().chain(&live);
            if resource(&key) == "replicasets" {
                replica_sets.extend(both().filter_map(|own| Some((own.uid.clone(), own.owner.clone()?))));
            }
            let other_uids = wanted
                .as_ref()
                .zip(live.as_ref())
                .filter(|(wanted, live)| wanted.uid != live.uid && wanted.uid.len() == live.uid.len());
            let translated =
                other_uids.filter(|(_, live)| target.foreign.is_some() && (is_standard || live.rendering.is_some()));
            let stays = stays_as_rendered(wanted.as_ref(), live.as_ref(), target);
            if translated.is_some() || stays {
                survey.left_running.extend(both().map(|own| own.uid.clone()));
            }
            if live.is_some() && stays {
                survey.kept_services.extend(key.strip_prefix("services/specs/").map(str::to_owned));
            }
            uids.extend(translated.map(|(wanted, live)| (wanted.uid.clone(), live.uid.clone())));
        }
        if !has_namespaces {
            return Err(Error::refused(
                "etcd has no objects under /registry",
                "reset needs the API server's default --etcd-prefix",
            ));
        }
        replica_sets.retain(|(_, owner)| survey.left_running.contains(owner));
        survey.left_running.extend(replica_sets.into_iter().map(|(uid, _)| uid));
        let (from, to): (Vec<_>, Vec<_>) = uids.into_iter().unzip();
        survey.translation = (!from.is_empty()).then(|| (AhoCorasick::new(from).expect("UIDs are short"), to));

        let is_held = |volume: &&Volume| {
            volume.path.as_ref().is_some_and(|path| target.roots.iter().any(|root| path.starts_with(root)))
        };
        let others = survey
            .volumes
            .iter()
            .filter(|volume| target.foreign.is_some() && volume.is_provisioned && !is_held(volume));
        survey.unbound = others.map(|volume| volume.claim.clone().unwrap_or_else(|| volume.name.clone())).collect();
        Ok(survey)
    }

    /// UIDs all have one length, so they can be replaced in any encoding.
    pub fn translate(&self, value: Vec<u8>) -> Vec<u8> {
        self.translation.as_ref().map(|(finder, to)| finder.replace_all_bytes(&value, to)).unwrap_or(value)
    }

    pub fn is_unbound(&self, volume: &Volume) -> bool {
        self.unbound.contains(volume.claim.as_ref().unwrap_or(&volume.name))
    }
}

/// Whether every cluster may have an object at this key. It keeps its UID, since running pods' tokens name their accounts'.
fn is_standard(key: &str) -> bool {
    let parts: Vec<&str> = key.split('/').collect();
    match parts[..] {
        ["pods" | "persistentvolumes" | "persistentvolumeclaims" | "events", ..] => false,
        [_, _] | [_, "apiservices", _] | [_, "customresourcedefinitions", _] => true,
        [.., namespace, name] => {
            namespace.starts_with("kube-")
                || namespace == "default" && ["default", "kubernetes"].contains(&name)
                || key.ends_with(ROOT_CA)
        }
        _ => false,
    }
}

/// A reset does not change the cluster's file. So where kubewright would now render one of its own objects otherwise than
/// the snapshot has it, or not at all, the cluster keeps what it has.
pub fn stays_as_rendered(wanted: Option<&Meta>, live: Option<&Meta>, target: &Target) -> bool {
    let then = wanted.and_then(|own| own.rendering.as_ref());
    match live {
        Some(live) => live.rendering.is_some() && live.rendering.as_ref() != then,
        None => target.foreign.is_some() && then.is_some_and(|digest| !target.rendered.contains(digest)),
    }
}

pub fn volumes(objects: &File) -> Result<Vec<Volume>> {
    let own =
        keys::all(objects).filter(|own| own.as_ref().map_or(true, |own| resource(&own.key) == "persistentvolumes"));
    own.map(|own| Ok(Volume::of(&stored::body(&own?.value).unwrap_or_default()))).collect()
}
