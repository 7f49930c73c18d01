//! An object as etcd has it. The fields' numbers are those of Kubernetes' `generated.proto` files, which never change.

use std::path::PathBuf;

use kw_cluster::api::APPLIED;

use super::wire::Message;
use crate::prelude::*;

const MAGIC: &[u8] = b"k8s\0";
/// In the envelope.
const BODY: usize = 2;

pub const METADATA: usize = 1;
pub const SPEC: usize = 2;
pub const STATUS: usize = 3;
/// Of a ConfigMap or a Secret.
pub const DATA: usize = 2;

pub mod meta {
    pub const NAME: usize = 1;
    pub const NAMESPACE: usize = 3;
    pub const UID: usize = 5;
    pub const CREATION_TIMESTAMP: usize = 8;
    pub const DELETION_TIMESTAMP: usize = 9;
    pub const LABELS: usize = 11;
    pub const ANNOTATIONS: usize = 12;
    pub const OWNER_REFERENCES: usize = 13;
    pub const MANAGED_FIELDS: usize = 17;
}

/// `None` for JSON, as custom resources are, and for what is encrypted.
pub fn body(value: &[u8]) -> Option<Message> {
    Some(Message::parse(value.strip_prefix(MAGIC)?)?.at(&[BODY]))
}

pub fn edit(value: Vec<u8>, change: impl FnOnce(Message) -> Message) -> Vec<u8> {
    let envelope = value.strip_prefix(MAGIC).and_then(Message::parse);
    envelope.map_or(value, |envelope| [MAGIC, &envelope.edit(BODY, change).encode()].concat())
}

pub fn now() -> Vec<u8> {
    Message::default().and_number(1, time::OffsetDateTime::now_utc().unix_timestamp() as usize).encode()
}

pub fn uid_from(seed: &impl Serialize) -> String {
    let id = Digest::of_value(seed).to_string();
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &id[digits]).join("-")
}

pub fn is_encrypted(value: &[u8]) -> bool {
    value.starts_with(b"k8s:enc:")
}

#[derive(Debug, Default)]
pub struct Meta {
    pub uid: String,
    /// The UID of its first owner.
    pub owner: Option<String>,
    /// For one of kubewright's own objects, what tells one rendering of it from another.
    pub rendering: Option<String>,
    pub is_mirror_pod: bool,
    /// Those who have written it.
    pub managers: Vec<String>,
}

impl Meta {
    /// `key` is without etcd's prefix.
    pub fn of(key: &str, value: &[u8]) -> Self {
        let body = body(value);
        let mut found = match body.as_ref().map(|body| body.at(&[METADATA])) {
            Some(own) => Self {
                uid: own.text(meta::UID),
                owner: own.messages(meta::OWNER_REFERENCES).next().map(|owner| owner.text(4)),
                rendering: own.entry(meta::ANNOTATIONS, APPLIED),
                is_mirror_pod: own.entry(meta::ANNOTATIONS, "kubernetes.io/config.mirror").is_some(),
                managers: own.messages(meta::MANAGED_FIELDS).map(|entry| entry.text(1)).collect(),
            },
            None => {
                #[derive(Default, Deserialize)]
                struct Custom {
                    metadata: kube::api::ObjectMeta,
                }
                let own = serde_json::from_slice::<Custom>(value).unwrap_or_default().metadata;
                Self {
                    uid: own.uid.unwrap_or_default(),
                    rendering: own.annotations.and_then(|mut all| all.remove(APPLIED)),
                    managers: own.managed_fields.into_iter().flatten().filter_map(|entry| entry.manager).collect(),
                    ..Self::default()
                }
            }
        };
        // A user's copy of our object has the annotation too, and a Node has it for its labels.
        let is_ours = found.managers.iter().any(|manager| manager == "kubewright") && !key.starts_with("minions/");
        found.rendering.take_if(|_| !is_ours);
        if key == "daemonsets/kube-system/kube-proxy" {
            // kubeadm renders it, and only its image differs between clusters.
            found.rendering = body.map(|body| body.at(&[SPEC, 2, SPEC, 2]).text(2));
        }
        found
    }
}

pub struct Pod {
    pub uid: String,
    pub node: String,
    pub is_deleted: bool,
    pub is_finished: bool,
    pub is_ready: bool,
    pub always_restarts: bool,
    /// Each as `NAMESPACE/NAME`.
    pub claims: Vec<String>,
    pub host_paths: Vec<PathBuf>,
    pub containers: Vec<String>,
}

impl Pod {
    pub fn of(body: &Message) -> Self {
        let [own, spec, status] = [METADATA, SPEC, STATUS].map(|field| body.at(&[field]));
        let sources = || spec.messages(1).map(|volume| (volume.text(1), volume.at(&[2])));
        let claim = |(name, source): (String, Message)| {
            let ephemeral = source.bytes(29).map(|_| format!("{}-{name}", own.text(meta::NAME)));
            let claim = ephemeral.or(source.messages(10).next().map(|claim| claim.text(1)))?;
            Some(format!("{}/{claim}", own.text(meta::NAMESPACE)))
        };
        Self {
            uid: own.text(meta::UID),
            node: spec.text(10),
            is_deleted: own.bytes(meta::DELETION_TIMESTAMP).is_some(),
            is_finished: ["Succeeded", "Failed"].contains(&&*status.text(1)),
            is_ready: status.entry(2, "Ready").is_some_and(|value| value == "True"),
            always_restarts: spec.text(3) == "Always",
            claims: sources().filter_map(claim).collect(),
            host_paths: sources().filter_map(|(_, source)| Some(source.messages(1).next()?.text(1).into())).collect(),
            containers: status
                .messages(8)
                .filter_map(|own| Some(own.text(8).split_once("://")?.1.to_owned()))
                .collect(),
        }
    }
}

/// A PersistentVolume.
#[derive(Debug, Clone)]
pub struct Volume {
    pub name: String,
    /// For one that is a directory or a file on a node.
    pub path: Option<PathBuf>,
    /// As `NAMESPACE/NAME`.
    pub claim: Option<String>,
    pub is_provisioned: bool,
    /// The values that its node affinity names.
    affinity: Vec<String>,
}

impl Volume {
    pub fn of(body: &Message) -> Self {
        let (own, spec) = (body.at(&[METADATA]), body.at(&[SPEC]));
        let (source, required) = (spec.at(&[2]), spec.at(&[9, 1]));
        let rules = required.messages(1).flat_map(|term| Vec::from_iter(term.messages(1)));
        Self {
            name: own.text(meta::NAME),
            path: source.messages(3).chain(source.messages(20)).next().map(|source| source.text(1).into()),
            claim: spec.messages(4).next().map(|claim| format!("{}/{}", claim.text(2), claim.text(3))),
            is_provisioned: own.entry(meta::ANNOTATIONS, "pv.kubernetes.io/provisioned-by").is_some(),
            affinity: rules
                .filter(|rule| rule.text(1) == "kubernetes.io/hostname")
                .flat_map(|rule| rule.texts(3))
                .collect(),
        }
    }

    pub fn may_be_on(&self, node: Option<&NodeName>) -> bool {
        node.is_none_or(|node| self.affinity.is_empty() || self.affinity.iter().any(|own| own == node.as_str()))
    }

    pub fn title(&self) -> String {
        format!(
            "volume {}{}",
            self.name,
            self.claim.as_ref().map(|claim| format!(" (PVC {claim})")).unwrap_or_default()
        )
    }
}

/// Of an EndpointSlice: its Service's name, and the UIDs of the pods that are ready.
pub fn ready_endpoints(body: &Message) -> (String, Vec<String>) {
    let service = body.at(&[METADATA]).entry(meta::LABELS, "kubernetes.io/service-name").unwrap_or_default();
    let ready = body.messages(2).filter(|endpoint| endpoint.at(&[2]).bytes(1) == Some(&[1]));
    (service, ready.map(|endpoint| endpoint.at(&[4]).text(4)).collect())
}
