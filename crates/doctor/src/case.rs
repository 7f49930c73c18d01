//! All that was seen. Each part is absent or empty when it was not asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::Ipv4Net;
use kw_lifecycle::{Diagnostics, NodeDiagnostics, NomadHealth, Presence, Running};
use kw_spec::Version;
use serde_json::Value;
use time::{Duration, OffsetDateTime};

use crate::commands::Commands;
use crate::fields::Fields;
use crate::finding::plain;
use crate::objects::{Object, Objects};
use crate::pods::{Container, Pod};
use crate::report::Skipped;
use crate::{Subject, exports, nfs};

/// For so long after a node has booted, what a start looks like is no fault.
const START: Duration = Duration::seconds(90);
/// What is only waiting gets this long.
const PATIENCE: Duration = Duration::seconds(60);

#[derive(Default)]
pub struct Case {
    pub(crate) commands: Commands,
    /// If there are any, only what bears on these is told.
    pub(crate) focus: Vec<Subject>,
    /// A command has waited long enough already, so nothing gets more time.
    pub(crate) is_overdue: bool,
    pub(crate) skipped: Vec<Skipped>,

    pub(crate) machine: Machine,
    pub(crate) own: Option<Diagnostics>,
    /// By node.
    pub(crate) vitals: BTreeMap<String, Vitals>,
    /// In a local cluster, what holds each volume's directory: by node, and then by path.
    pub(crate) places: BTreeMap<String, BTreeMap<String, Place>>,
    /// A cluster file's name, and the steps that applying it would take.
    pub(crate) file_drift: Option<(String, Vec<String>)>,

    pub(crate) client: Option<kube::Client>,
    pub(crate) api_fault: Option<String>,
    /// The API server's, or the one that manifests are meant for.
    pub(crate) version: Option<Version>,
    pub(crate) objects: Objects,
    pub(crate) missing_secrets: Vec<Subject>,
    pub(crate) crashes: Vec<Crash>,
    /// By the node that each was made from.
    pub(crate) calls: BTreeMap<String, Calls>,

    /// Each object of the manifests, with its file's name.
    pub(crate) manifests: Vec<(String, Arc<Value>)>,
    pub(crate) exports: Vec<(String, Vec<exports::Entry>)>,
    pub(crate) nfs: Option<nfs::Survey>,
    pub(crate) nomad: Option<NomadHealth>,
}

/// The machine that we run on.
#[derive(Debug, Default)]
pub struct Machine {
    /// Where the engine was looked for, why it did not answer, and what to do.
    pub engine_fault: Option<[String; 3]>,
    /// A stopped node's, which something else has taken.
    pub taken_ports: Vec<(String, SocketAddr)>,
    pub routes: Vec<Ipv4Net>,
    /// The API's host, if it answers directly and not through the proxy, and what the proxy said.
    pub proxied: Option<(String, String)>,
    /// Of the images that pods cannot pull, those that the engine has.
    pub images: BTreeSet<String>,
    /// For paths that nodes lack, the folder here that is meant.
    pub folders: BTreeMap<String, PathBuf>,
    /// Where new directories for the nodes to mount can go, if the engine sees this machine's.
    pub room_for_volumes: Option<PathBuf>,
}

/// A path in a node's container.
#[derive(Debug)]
pub struct Place {
    /// Without links.
    pub real: String,
    /// What holds it, or would if it were made.
    pub medium: Medium,
    pub is_directory: bool,
    pub has_files: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    /// It outlasts the container.
    Durable,
    /// The container's writable layer.
    Layer,
    Memory,
}

/// What one of our own nodes says of itself.
#[derive(Debug, Default)]
pub struct Vitals {
    pub seconds_up: Option<i64>,
    pub seconds_ahead: i64,
    /// In bytes.
    pub free_disk: Option<u64>,
    pub free_memory: Option<u64>,
    pub inotify_used: u64,
    pub inotify_limit: Option<u64>,
    pub has_forwarding_off: bool,
    /// Whether it could connect to each.
    pub ports: BTreeMap<SocketAddr, bool>,
    /// The status of its etcd member, if that answers.
    pub etcd: Option<Value>,
    /// The ends of its static pods' logs, by pod.
    pub last_words: BTreeMap<String, Vec<String>>,
}

/// A container that keeps ending.
#[derive(Debug)]
pub struct Crash {
    pub pod: Subject,
    pub container: String,
    pub log: String,
    /// By the path of each mount: what a probe saw there, and what each trial that failed said.
    pub mounts: BTreeMap<String, BTreeMap<String, String>>,
}

impl Crash {
    pub fn among<'a>(&self, objects: &'a Objects) -> Option<(Pod<'a>, Container<'a>)> {
        let pod = objects.pod(&self.pod)?;
        Some((pod, pod.containers().find(|own| own.name() == self.container)?))
    }
}

/// What a probe on one node could reach.
#[derive(Debug, Default)]
pub struct Calls {
    /// The nodes whose probes did not answer it.
    pub silent: Vec<String>,
    /// Those from which only a small answer came.
    pub only_small: Vec<String>,
    pub dns_service_fails: bool,
    pub dns_pod_answers: bool,
    /// Ports of Ingresses' pods.
    pub refused: BTreeSet<SocketAddr>,
}

impl Case {
    pub(crate) fn skip(&mut self, what: impl Display, why: impl Display) {
        self.skipped.push(Skipped { what: plain(what), why: plain(why) });
    }

    pub(crate) fn is_starting(&self) -> bool {
        let is_new = |vitals: &Vitals| vitals.seconds_up.is_some_and(|up| up < START.whole_seconds());
        !self.is_overdue && self.vitals.values().any(is_new)
    }

    pub(crate) fn has_lasted(&self, since: Option<OffsetDateTime>) -> bool {
        self.is_overdue || since.is_some_and(|since| OffsetDateTime::now_utc() - since > PATIENCE)
    }

    /// As a cloud's nodes are all the time.
    pub(crate) fn is_coming_or_going(&self, node: &Object) -> bool {
        let is_retired = node
            .list("spec.taints")
            .iter()
            .any(|taint| ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"].contains(&taint.text("key")));
        self.own.is_none() && (is_retired || !self.has_lasted(node.time("metadata.creationTimestamp")))
    }

    pub(crate) fn is_of_files(&self) -> bool {
        matches!(self.commands, Commands::Files)
    }

    pub(crate) fn own_nodes(&self) -> impl Iterator<Item = &NodeDiagnostics> {
        self.own.iter().flat_map(|own| &own.nodes)
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = (&NodeDiagnostics, &Running)> {
        self.own_nodes().filter_map(|node| match &node.presence {
            Presence::Running(running) => Some((node, running)),
            _ => None,
        })
    }

    pub(crate) fn place(&self, node: &str, path: &str) -> Option<&Place> {
        self.places.get(node)?.get(path)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.record.spec.is_local())
    }

    pub(crate) fn cluster(&self) -> Subject {
        Subject::new("cluster", self.own.as_ref().map_or("", |own| own.record.spec.name.as_str()))
    }

    pub(crate) fn control_planes(&self) -> impl Iterator<Item = Subject> {
        self.own_nodes().filter(|node| node.is_etcd_member).map(|node| Subject::node(&node.node.name))
    }
}
