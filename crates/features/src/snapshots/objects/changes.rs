//! What each key is to hold.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use kw_agent::node::{EndPods, ObjectChange};
use kw_agent::records;

use super::identity::{is_the_clusters, is_token, portable};
use super::keys::{self, Fate, PREFIX, Pair, resource, unreadable};
use super::pods::{Pods, ReadyPod};
use super::stored::{self, DATA, METADATA, Meta, SPEC, STATUS, Volume, meta};
use super::survey::{ROOT_CA, Survey, Target, stays_as_rendered};
use super::wire::Message;
use crate::prelude::*;
use crate::snapshots::reader::FromStart;

pub struct Comparison {
    wanted: File,
    live: File,
    target: Target,
    survey: Survey,
}

pub struct Changes {
    pub writes: Writes,
    pub pods: EndPods,
    /// Those that were ready in the snapshot, by UID.
    pub ready: BTreeMap<String, ReadyPod>,
    /// The IDs of the containers that the cluster's pods have now.
    pub containers: BTreeSet<String>,
    pub notices: Vec<String>,
}

/// A PersistentVolume without its claim would have its data deleted, even in a share. So that this holds wherever a reset
/// is killed, volumes go first and come last.
pub struct Writes {
    first: Vec<ObjectChange>,
    rest: File,
    last: Vec<ObjectChange>,
}

impl Writes {
    /// As `WriteObjects` takes them.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let barrier = [ObjectChange::default()];
        self.first.iter().chain(&barrier).try_for_each(|change| records::write(out, change))?;
        io::copy(&mut FromStart::new(&self.rest), out)?;
        barrier.iter().chain(&self.last).try_for_each(|change| records::write(out, change))
    }
}

impl Comparison {
    pub fn new(wanted: File, live: File, target: Target) -> Result<Self> {
        Ok(Self { survey: Survey::of(&wanted, &live, &target)?, wanted, live, target })
    }

    pub fn volume_paths(&self) -> HashSet<&Path> {
        self.survey.volumes.iter().filter_map(|volume| volume.path.as_deref()).collect()
    }

    /// `changed` are the paths of the volumes whose files are written.
    pub fn changes(&self, changed: &HashSet<PathBuf>, scratch: File) -> Result<Changes> {
        let mut pods = Pods::new(&self.target, &self.survey, changed);
        let (mut first, mut rest, mut last, mut is_any) = (Vec::new(), BufWriter::new(&scratch), Vec::new(), false);
        let change = |key: &str, delete, put| ObjectChange { key: format!("{PREFIX}{key}"), delete, put };
        for pair in keys::pairs(&self.wanted, &self.live) {
            let pair = pair?;
            let (key, live) = (&pair.key, pair.live.as_deref());
            let (delete, put) = match self.fate(&pair, &mut pods)? {
                Fate::Goes if live.is_some() => (true, None),
                Fate::Holds(value) if live != Some(&value) => {
                    (live.is_some_and(|live| Meta::of(key, live).uid != Meta::of(key, &value).uid), Some(value))
                }
                Fate::StartsOver(value) => (live.is_some(), Some(value)),
                _ => continue,
            };
            is_any |= resource(key) != "events";
            pods.restarts_provisioners |= resource(key).starts_with("persistentvolume") && live.is_some();
            if resource(key) == "persistentvolumes" {
                first.extend(delete.then(|| change(key, true, None)));
                last.extend(put.map(|value| change(key, false, Some(value))));
            } else {
                records::write(&mut rest, &change(key, delete, put)).map_err(unreadable)?;
            }
        }
        rest.flush().map_err(unreadable)?;
        drop(rest);
        // The new controller manager would wait for the old one's lease to end.
        last.extend(is_any.then(|| change("leases/kube-system/kube-controller-manager", true, None)));
        let Pods { ending, ready, containers, notices, .. } = pods;
        let pods = EndPods { controller_manager: is_any, ..ending };
        Ok(Changes {
            writes: Writes { first, rest: scratch, last },
            pods,
            ready,
            containers,
            notices: notices.into_iter().collect(),
        })
    }

    fn fate(&self, Pair { key, wanted, live, is_leased }: &Pair, pods: &mut Pods) -> Result<Fate> {
        let (kind, is_foreign) = (resource(key), self.target.foreign.is_some());
        if kind == "events" {
            return Ok(Fate::Goes);
        }
        if *is_leased || wanted.iter().chain(live).any(|value| is_the_clusters(key, value)) {
            let is_lost = live.is_none() && !is_foreign && ["configmaps", "secrets"].contains(&kind);
            return Ok(wanted.clone().filter(|_| is_lost).map_or(Fate::Stays, Fate::Holds));
        }
        let wanted = match wanted.clone() {
            Some(value) if is_foreign => portable(key, value)?,
            wanted => wanted,
        };
        if let Some(value) = &wanted {
            pods.note(key, value);
        }
        if wanted == *live && kind != "pods" {
            return Ok(Fate::Stays);
        }

        let [then, now] = [&wanted, live].map(|value| value.as_ref().map(|value| Meta::of(key, value)));
        let is_left_running = |own: &Option<Meta>| {
            ["controllerrevisions", "endpointslices", "pods", "replicasets"].contains(&kind)
                && own
                    .as_ref()
                    .and_then(|own| own.owner.as_ref())
                    .is_some_and(|uid| self.survey.left_running.contains(uid))
        };
        if stays_as_rendered(then.as_ref(), now.as_ref(), &self.target) || is_left_running(&now) {
            now.filter(|_| kind == "pods").into_iter().for_each(|own| pods.leave_running(key, own.uid));
            return Ok(Fate::Stays);
        }
        let wanted = wanted.filter(|_| !is_left_running(&then)).map(|value| self.survey.translate(value));
        let live = live.as_deref();
        if kind == "pods" {
            return Ok(pods.fate(key, wanted, live));
        }
        if kind == "ipaddresses" {
            return Ok(self.address(wanted, live));
        }
        if self.is_another_clusters_volume(key, wanted.as_deref().or(live).unwrap_or_default()) {
            return Ok(self.unbound(key, wanted, live));
        }
        let name = key.split_once('/').unwrap_or_default().1;
        let Some(wanted) = wanted else {
            return Ok(if kind == "minions" && self.target.nodes.contains(name) { Fate::Stays } else { Fate::Goes });
        };
        let now = now.filter(|now| now.uid == Meta::of(key, &wanted).uid);
        let is_derived = |now: &Meta| {
            let is_endpoints = kind == "endpointslices" || key.starts_with("services/endpoints/");
            is_endpoints && now.managers == ["kube-controller-manager"]
                || kind == "leases"
                || is_foreign && is_token(key, &wanted)
        };
        let body = |value: Option<&[u8]>| value.and_then(stored::body);
        Ok(match (kind, body(live)) {
            _ if now.as_ref().is_some_and(is_derived) => Fate::Stays,
            ("minions", Some(live)) => node(wanted, &live),
            // It has left the cluster since.
            ("minions", None) if !self.target.nodes.contains(name) => Fate::Stays,
            ("configmaps", _) if is_foreign && key.ends_with(ROOT_CA) => {
                let own = body(self.survey.root_ca.as_deref()).unwrap_or_default();
                Fate::Holds(stored::edit(wanted, |body| body.with_those_of(&own, &[DATA])))
            }
            // A load balancer's address is of the other cluster's network.
            ("services", live) if is_foreign && key.starts_with("services/specs/") => {
                let own = live.filter(|_| now.is_some()).unwrap_or_default();
                Fate::Holds(stored::edit(wanted, |body| body.with_those_of(&own, &[STATUS])))
            }
            _ => Fate::Holds(wanted),
        })
    }

    /// A Service's. The API server deletes one that it sees before that Service, unless it is less than a minute old.
    fn address(&self, wanted: Option<Vec<u8>>, live: Option<&[u8]>) -> Fate {
        let service = |value: &[u8]| {
            stored::body(value).map(|body| body.at(&[SPEC, 1])).map(|own| format!("{}/{}", own.text(3), own.text(4)))
        };
        let now = live.and_then(service);
        if now.as_ref().is_some_and(|now| self.survey.kept_services.contains(now))
            || now == wanted.as_deref().and_then(service)
        {
            return Fate::Stays;
        }
        let renew = |body: Message| body.edit(METADATA, |own| own.with(meta::CREATION_TIMESTAMP, stored::now()));
        wanted.map_or(Fate::Goes, |value| Fate::Holds(stored::edit(value, renew)))
    }

    /// Were a clone to keep a volume whose data the snapshot lacks, deleting its claim would delete the other cluster's data.
    fn is_another_clusters_volume(&self, key: &str, value: &[u8]) -> bool {
        match key.split_once('/') {
            Some(("persistentvolumeclaims", claim)) => self.survey.unbound.contains(claim),
            Some(("persistentvolumes", _)) => {
                stored::body(value).is_some_and(|body| self.survey.is_unbound(&Volume::of(&body)))
            }
            _ => false,
        }
    }

    /// The claim starts again as a new one. What the cluster has made of it since stays.
    fn unbound(&self, key: &str, wanted: Option<Vec<u8>>, live: Option<&[u8]>) -> Fate {
        let Some(claim) = wanted.filter(|_| live.is_none() && resource(key) == "persistentvolumeclaims") else {
            return Fate::Stays;
        };
        // A provisioner names a volume after this, and would find the other cluster's.
        let uid = stored::uid_from(&(self.target.foreign, Meta::of(key, &claim).uid));
        let bound = ["pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller"];
        Fate::Holds(stored::edit(claim, |body| {
            body.edit(METADATA, |own| own.with(meta::UID, uid).without_entries(meta::ANNOTATIONS, &bound))
                .edit(SPEC, |spec| spec.without(3))
                .with(STATUS, Message::default().with(1, "Pending").encode())
        }))
    }
}

/// Its labels, annotations, taints and cordon go back. The rest says what and where the node is now.
fn node(wanted: Vec<u8>, live: &Message) -> Fate {
    const UNSCHEDULABLE_AND_TAINTS: [usize; 2] = [4, 5];
    let describes_it = |entry: &Message| {
        ["kubewright/", "alpha.kubernetes.io/", "kubeadm.alpha.", "csi.volume.", "projectcalico.org/", "flannel.alpha."]
            .iter()
            .any(|start| entry.text(1).starts_with(start))
    };
    let merged = stored::edit(wanted, |then| {
        let (own, now) = (then.at(&[METADATA]), live.at(&[METADATA]));
        let annotations = own.messages(meta::ANNOTATIONS).filter(|entry| !describes_it(entry));
        let mut annotations: Vec<Message> =
            annotations.chain(now.messages(meta::ANNOTATIONS).filter(describes_it)).collect();
        annotations.sort_by_key(|entry| entry.text(1));
        let labelled = now.clone().with_those_of(&own, &[meta::LABELS]).without(meta::ANNOTATIONS);
        let metadata = annotations.iter().fold(labelled, |all, entry| all.and(meta::ANNOTATIONS, entry.encode()));
        live.clone()
            .with(METADATA, metadata.encode())
            .edit(SPEC, |spec| spec.with_those_of(&then.at(&[SPEC]), &UNSCHEDULABLE_AND_TAINTS))
    });
    Fate::Holds(merged)
}
