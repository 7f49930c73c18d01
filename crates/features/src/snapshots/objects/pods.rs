//! Which pods run on through a reset, which are restarted, and which start anew.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use kw_agent::node::EndPods;

use super::keys::{Fate, resource};
use super::stored::{self, METADATA, Meta, Pod, SPEC, STATUS, Volume, meta};
use super::survey::{Survey, Target};
use super::wire::Message;
use crate::prelude::*;

#[derive(Debug, Default, PartialEq)]
pub struct ReadyPod {
    /// Those that led to it.
    pub services: BTreeSet<String>,
}

/// It sees the keys in their order, in which pods come after all that they are judged by.
pub struct Pods<'a> {
    target: &'a Target,
    /// The paths of the volumes whose files are written, and their claims.
    changed: (&'a HashSet<PathBuf>, HashSet<&'a str>),
    /// The claims that cannot have the snapshot's data.
    without_data: HashSet<&'a str>,
    /// The snapshot's: by pod, its Services, and then its DaemonSets' UIDs and its nodes.
    services: HashMap<String, BTreeSet<String>>,
    daemon_sets: HashSet<String>,
    nodes: HashSet<String>,
    /// One that was frozen might go on to delete a directory that has come back.
    pub restarts_provisioners: bool,

    pub ending: EndPods,
    pub ready: BTreeMap<String, ReadyPod>,
    pub containers: BTreeSet<String>,
    pub notices: BTreeSet<String>,
}

impl<'a> Pods<'a> {
    pub fn new(target: &'a Target, survey: &'a Survey, changed: &'a HashSet<PathBuf>) -> Self {
        let (mut without_data, mut notices) = (HashSet::new(), BTreeSet::new());
        let is_gone =
            |path: &PathBuf| target.share.as_ref().is_some_and(|share| path.starts_with(share) && !path.exists());
        for volume in &survey.volumes {
            let Some(claim) = volume.claim.as_deref() else { continue };
            if survey.is_unbound(volume) {
                notices.insert(format!(
                    "the snapshot lacks the data of PVC {claim}, so this cluster has a volume of its own for that"
                ));
            } else if let Some(path) = volume.path.as_ref().filter(|path| is_gone(path)) {
                notices.insert(format!(
                    "the pods that use PVC {claim} cannot start until {} is there again",
                    path.display()
                ));
            } else {
                continue;
            }
            without_data.insert(claim);
        }
        let is_changed = |volume: &&Volume| volume.path.as_ref().is_some_and(|path| changed.contains(path));
        let claims = survey.volumes.iter().filter(is_changed).filter_map(|volume| volume.claim.as_deref()).collect();
        Self {
            target,
            changed: (changed, claims),
            without_data,
            services: HashMap::new(),
            daemon_sets: HashSet::new(),
            nodes: HashSet::new(),
            restarts_provisioners: false,
            ending: EndPods::default(),
            ready: BTreeMap::new(),
            containers: BTreeSet::new(),
            notices,
        }
    }

    /// Of the snapshot.
    pub fn note(&mut self, key: &str, value: &[u8]) {
        match resource(key) {
            "daemonsets" => self.daemon_sets.extend([Meta::of(key, value).uid]),
            "minions" => self.nodes.extend(key.rsplit('/').next().map(str::to_owned)),
            "endpointslices" => {
                let (service, pods) = stored::ready_endpoints(&stored::body(value).unwrap_or_default());
                pods.into_iter().for_each(|uid| self.services.entry(uid).or_default().extend([service.clone()]));
            }
            _ => {}
        }
    }

    pub fn fate(&mut self, key: &str, wanted: Option<Vec<u8>>, live: Option<&[u8]>) -> Fate {
        let read = |value: &[u8]| stored::body(value).map(|body| (Pod::of(&body), body));
        let (then, now) = (wanted.as_deref().and_then(read), live.and_then(read));
        self.containers.extend(now.iter().flat_map(|(pod, _)| pod.containers.clone()));
        let (Some(wanted), Some((then, body))) = (wanted, then) else {
            // A node that has joined since keeps its DaemonSets' pods.
            let is_daemon =
                live.and_then(|value| Meta::of(key, value).owner).is_some_and(|uid| self.daemon_sets.contains(&uid));
            let Some((now, _)) = now.filter(|(now, _)| is_daemon && !self.nodes.contains(&now.node)) else {
                return Fate::Goes;
            };
            self.leave_running(key, now.uid);
            return Fate::Stays;
        };
        if !then.node.is_empty() && !self.target.nodes.contains(&then.node) {
            self.notices.insert(format!(
                "the cluster has no node {}, so the snapshot's pods on it are left to their controllers",
                then.node
            ));
            return Fate::Goes;
        }
        if then.is_ready && !then.is_deleted && !then.claims.iter().any(|claim| self.without_data.contains(&**claim)) {
            self.ready
                .insert(then.uid.clone(), ReadyPod { services: self.services.remove(&then.uid).unwrap_or_default() });
        }

        let same = now.filter(|(now, _)| {
            (&now.uid, &now.node, now.is_deleted, now.is_finished)
                == (&then.uid, &then.node, then.is_deleted, then.is_finished)
        });
        if let Some((now, live)) = same {
            let must_restart = !then.is_finished
                && (self.uses_what_changes(key, &then)
                    || then.is_ready && !now.is_ready
                    || body.bytes(SPEC) != live.bytes(SPEC));
            // A kubelet takes a pod for failed that loses a container which it may not restart.
            if !must_restart || then.always_restarts {
                if must_restart { &mut self.ending.restarted } else { &mut self.ending.kept }.insert(then.uid);
                let [one, other] =
                    [&body, &live].map(|own| (own.at(&[METADATA]).without(meta::MANAGED_FIELDS), own.bytes(SPEC)));
                return if one == other {
                    Fate::Stays
                } else {
                    Fate::Holds(stored::edit(wanted, |own| own.with_those_of(&live, &[STATUS])))
                };
            }
        }
        self.ending.anew.insert(then.uid);
        if then.is_finished || then.node.is_empty() {
            return Fate::StartsOver(wanted);
        }
        const QOS_CLASS: usize = 9;
        let pending = |status| Message::default().with(1, "Pending").with_those_of(&status, &[QOS_CLASS]);
        Fate::StartsOver(stored::edit(wanted, |own| own.edit(STATUS, pending)))
    }

    /// For a pod that the snapshot has no say in.
    pub fn leave_running(&mut self, key: &str, uid: String) {
        if self.is_outdated_provisioner(key) { &mut self.ending.restarted } else { &mut self.ending.kept }.insert(uid);
    }

    fn is_outdated_provisioner(&self, key: &str) -> bool {
        self.restarts_provisioners && key.starts_with("pods/kube-system/kubewright-") && key.contains("-volumes-")
    }

    fn uses_what_changes(&self, key: &str, pod: &Pod) -> bool {
        let (paths, claims) = &self.changed;
        pod.claims.iter().any(|claim| claims.contains(&**claim))
            || pod.host_paths.iter().flat_map(|path| path.ancestors()).any(|path| paths.contains(path))
            || self.is_outdated_provisioner(key)
    }
}
