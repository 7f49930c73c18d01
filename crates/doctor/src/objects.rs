//! The objects of a cluster, or of manifests, and how much of them could be seen.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::Subject;
use crate::fields::Fields;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Node,
    Pod,
    Service,
    Event,
    Claim,
    Volume,
    Class,
    Deployment,
    StatefulSet,
    DaemonSet,
    Ingress,
    IngressClass,
    NetworkPolicy,
}

pub struct Names {
    pub in_manifests: &'static str,
    pub for_kubectl: &'static str,
    pub group: &'static str,
    pub plural: &'static str,
    pub has_namespace: bool,
}

impl Kind {
    pub const WORKLOADS: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet];
    pub const ALL: [Self; 13] = [
        Self::Node,
        Self::Pod,
        Self::Service,
        Self::Event,
        Self::Claim,
        Self::Volume,
        Self::Class,
        Self::Deployment,
        Self::StatefulSet,
        Self::DaemonSet,
        Self::Ingress,
        Self::IngressClass,
        Self::NetworkPolicy,
    ];

    pub fn names(self) -> Names {
        const CORE: &str = "api/v1";
        const APPS: &str = "apis/apps/v1";
        const NETWORK: &str = "apis/networking.k8s.io/v1";
        let (in_manifests, for_kubectl, group, plural) = match self {
            Self::Node => ("Node", "node", CORE, "nodes"),
            Self::Pod => ("Pod", "pod", CORE, "pods"),
            Self::Service => ("Service", "service", CORE, "services"),
            Self::Event => ("Event", "event", CORE, "events"),
            Self::Claim => ("PersistentVolumeClaim", "pvc", CORE, "persistentvolumeclaims"),
            Self::Volume => ("PersistentVolume", "pv", CORE, "persistentvolumes"),
            Self::Class => ("StorageClass", "storageclass", "apis/storage.k8s.io/v1", "storageclasses"),
            Self::Deployment => ("Deployment", "deployment", APPS, "deployments"),
            Self::StatefulSet => ("StatefulSet", "statefulset", APPS, "statefulsets"),
            Self::DaemonSet => ("DaemonSet", "daemonset", APPS, "daemonsets"),
            Self::Ingress => ("Ingress", "ingress", NETWORK, "ingresses"),
            Self::IngressClass => ("IngressClass", "ingressclass", NETWORK, "ingressclasses"),
            Self::NetworkPolicy => ("NetworkPolicy", "networkpolicy", NETWORK, "networkpolicies"),
        };
        let has_namespace = !matches!(self, Self::Node | Self::Volume | Self::Class | Self::IngressClass);
        Names { in_manifests, for_kubectl, group, plural, has_namespace }
    }

    pub fn subject(self, namespace: &str, name: &str) -> Subject {
        let names = self.names();
        Subject::within(names.for_kubectl, if names.has_namespace { namespace } else { "" }, name)
    }
}

#[derive(Debug, Clone)]
pub struct Object {
    pub subject: Subject,
    pub body: Arc<Value>,
}

impl Fields for Object {
    fn at(&self, path: &str) -> &Value {
        self.body.at(path)
    }
}

impl Object {
    pub fn new(kind: Kind, body: impl Into<Arc<Value>>) -> Self {
        let body = body.into();
        let namespace = body.at("metadata.namespace").as_str().unwrap_or("default");
        Self { subject: kind.subject(namespace, body.text("metadata.name")), body }
    }

    pub fn name(&self) -> &str {
        &self.subject.name
    }

    pub fn namespace(&self) -> &str {
        &self.subject.namespace
    }

    pub fn labels(&self) -> &Value {
        self.at("metadata.labels")
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.at("metadata.annotations")[key].as_str()
    }

    pub fn is_leaving(&self) -> bool {
        self.has("metadata.deletionTimestamp")
    }
}

#[derive(Debug, Default)]
pub struct Objects {
    /// Sorted, and with the one namespace that they are from, if they are not from all.
    lists: BTreeMap<Kind, (Vec<Object>, Option<String>)>,
    /// By the uid of what they are about, the latest last.
    warnings: BTreeMap<String, Vec<Object>>,
    /// A pod that counts even if it has failed for good.
    pub asked_for: Option<Subject>,
}

impl Objects {
    pub fn put(&mut self, kind: Kind, mut list: Vec<Object>, only_namespace: Option<String>) {
        if kind == Kind::Event {
            list.sort_by_key(|event| {
                event.time("series.lastObservedTime").or(event.time("lastTimestamp")).or(event.time("eventTime"))
            });
            for event in list.drain(..) {
                self.warnings.entry(event.text("involvedObject.uid").to_owned()).or_default().push(event);
            }
        }
        list.sort_by(|one, other| (one.namespace(), one.name()).cmp(&(other.namespace(), other.name())));
        self.lists.insert(kind, (list, only_namespace));
    }

    /// Whether what is not listed there does not exist. With no namespace, whether that holds everywhere.
    pub fn sees(&self, kind: Kind, namespace: &str) -> bool {
        self.lists.get(&kind).is_some_and(|(_, only)| only.as_ref().is_none_or(|only| only == namespace))
    }

    pub fn all(&self, kind: Kind) -> &[Object] {
        self.lists.get(&kind).map_or(&[], |(list, _)| list)
    }

    pub fn within(&self, kind: Kind, namespace: &str) -> &[Object] {
        let all = self.all(kind);
        &all[all.partition_point(|object| object.namespace() < namespace)
            ..all.partition_point(|object| object.namespace() <= namespace)]
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Object> {
        let near = self.within(kind, namespace);
        near.binary_search_by(|object| object.name().cmp(name)).ok().map(|index| &near[index])
    }

    pub fn workloads(&self, namespace: &str) -> impl Iterator<Item = &Object> {
        Kind::WORKLOADS.into_iter().flat_map(move |kind| self.within(kind, namespace))
    }

    pub fn all_warnings(&self) -> impl Iterator<Item = &Object> {
        self.warnings.values().flatten()
    }

    /// The messages of its warnings for one of these reasons, the latest first.
    pub fn warnings<'a>(&'a self, about: &Object, reasons: &'a [&str]) -> impl Iterator<Item = &'a str> + use<'a> {
        let events = self.warnings.get(about.text("metadata.uid")).into_iter().flatten().rev();
        events.filter(|event| reasons.contains(&event.text("reason"))).map(|event| event.text("message"))
    }

    /// The one that is marked as the default, of storage or ingress classes.
    pub fn default_of(&self, kind: Kind) -> Option<&Object> {
        let key = format!("{}.kubernetes.io/is-default-class", kind.names().for_kubectl);
        self.all(kind).iter().find(|class| class.annotation(&key) == Some("true"))
    }
}
