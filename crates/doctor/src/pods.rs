//! What a pod's object says of it.

use serde_json::Value;

use crate::Subject;
use crate::fields::Fields;
use crate::finding::Finding;
use crate::objects::{Kind, Object, Objects};

pub const PROBE_LABEL: &str = "kubewright/probe";

/// Such a folder is no place for a trial file, and nobody's to be given.
pub fn is_the_nodes_own(path: &str) -> bool {
    const WHOLE: &str = "/boot /dev /etc /lib /opt/cni /proc /root /run /sys /usr /var/log /var/run /var/lib/containerd \
        /var/lib/docker /var/lib/etcd /var/lib/kubelet /home/kubernetes";
    let path = std::path::Path::new(path);
    WHOLE.split(' ').any(|root| path.starts_with(root) || std::path::Path::new(root).starts_with(path))
}

#[derive(Clone, Copy)]
pub struct Pod<'a>(pub &'a Object);

impl Fields for Pod<'_> {
    fn at(&self, path: &str) -> &Value {
        self.0.at(path)
    }
}

#[derive(Clone, Copy)]
pub struct Container<'a> {
    /// `containers` or `initContainers`.
    pub list: &'static str,
    pub spec: &'a Value,
    pub status: &'a Value,
}

impl Objects {
    /// Those that are meant to be running.
    pub fn pods(&self) -> impl Iterator<Item = Pod<'_>> {
        let is_asked_for =
            |pod: &Pod| self.asked_for.as_ref() == Some(pod.subject()) && pod.text("status.phase") == "Failed";
        self.all(Kind::Pod).iter().map(Pod).filter(move |pod| pod.is_wanted() || is_asked_for(pod))
    }

    pub fn unready_pods(&self) -> impl Iterator<Item = Pod<'_>> {
        self.pods().filter(|pod| !pod.is_ready())
    }

    pub fn pod(&self, subject: &Subject) -> Option<Pod<'_>> {
        self.get(Kind::Pod, &subject.namespace, &subject.name).map(Pod)
    }

    /// The claim behind one of a pod's `volumes`, and the PersistentVolume behind that.
    pub fn behind(&self, pod: Pod, volume: &Value) -> (Option<&Object>, Option<&Object>) {
        let claim = self.get(Kind::Claim, pod.0.namespace(), volume.text("persistentVolumeClaim.claimName"));
        (claim, claim.and_then(|claim| self.get(Kind::Volume, "", claim.text("spec.volumeName"))))
    }
}

impl<'a> Pod<'a> {
    pub fn subject(self) -> &'a Subject {
        &self.0.subject
    }

    pub fn node(self) -> &'a str {
        self.0.text("spec.nodeName")
    }

    pub fn has_ended(self) -> bool {
        ["Succeeded", "Failed"].contains(&self.text("status.phase"))
    }

    pub fn is_wanted(self) -> bool {
        !self.0.is_leaving() && !self.has_ended() && self.0.labels()[PROBE_LABEL].is_null()
    }

    pub fn is_ready(self) -> bool {
        self.condition("Ready")["status"] == "True"
    }

    /// What its spec comes from, which may be itself.
    pub fn owner(self) -> Subject {
        let Some(owner) = self.list("metadata.ownerReferences").iter().find(|owner| owner["controller"] == true) else {
            return self.subject().clone();
        };
        let (kind, name) = (owner.text("kind").to_lowercase(), owner.text("name"));
        let hash = self.0.labels()["pod-template-hash"].as_str().filter(|_| kind == "replicaset");
        match hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')) {
            Some(deployment) => Kind::Deployment.subject(self.0.namespace(), deployment),
            None if kind == "node" => Subject::new("static-pod", self.0.name()),
            None => Subject::within(&kind, self.0.namespace(), name),
        }
    }

    pub fn claims(self) -> impl Iterator<Item = Subject> {
        let names = self
            .0
            .list("spec.volumes")
            .iter()
            .filter_map(|volume| volume.at("persistentVolumeClaim.claimName").as_str());
        names.map(move |name| Kind::Claim.subject(self.0.namespace(), name))
    }

    pub fn volume(self, name: &str) -> &'a Value {
        self.0.list("spec.volumes").iter().find(|volume| volume["name"] == name).unwrap_or(&Value::Null)
    }

    /// Where on its node one of its `volumes` is, if it is a folder there.
    pub fn path_of(self, volume: &'a Value, objects: &'a Objects) -> Option<&'a str> {
        let source = objects.behind(self, volume).1.map_or(volume, |behind| behind.at("spec"));
        source.at("hostPath.path").as_str().or(source.at("local.path").as_str())
    }

    pub fn containers(self) -> impl Iterator<Item = Container<'a>> {
        [("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")].into_iter().flat_map(
            move |(list, statuses)| {
                self.0.at("spec").list(list).iter().map(move |spec| {
                    let status =
                        self.0.at("status").list(statuses).iter().find(|status| status["name"] == spec["name"]);
                    Container { list, spec, status: status.unwrap_or(&Value::Null) }
                })
            },
        )
    }

    /// Its volumes or its network are not there yet.
    pub fn is_being_set_up(self) -> bool {
        let waits = |container: Container| ["ContainerCreating", "PodInitializing"].contains(&container.waiting());
        !self.node().is_empty() && self.containers().all(waits)
    }

    /// Makes a finding stand for all its owner's pods, so that a fault that they share is told once.
    pub fn with_its_kin(self, finding: Finding) -> Finding {
        finding.follows([self.owner()]).breaks([self.owner(), self.subject().clone()])
    }
}

impl<'a> Container<'a> {
    pub fn name(self) -> &'a str {
        self.spec.text("name")
    }

    pub fn waiting(self) -> &'a str {
        self.status.text("state.waiting.reason")
    }

    /// How it last ended, if it keeps ending. What a node's restart has ended has the reason `Unknown`.
    pub fn crash(self, pod: Pod) -> Option<&'a Value> {
        let is_repeated = self.status.number("restartCount") > Some(0) || pod.has_ended();
        let end = match self.waiting() {
            "CrashLoopBackOff" | "RunContainerError" => self.status.at("lastState.terminated"),
            _ if is_repeated && self.status.number("state.terminated.exitCode").is_some_and(|code| code != 0) => {
                self.status.at("state.terminated")
            }
            _ => return None,
        };
        Some(end).filter(|end| end["reason"] != "Unknown")
    }

    /// A patch of its pod's spec, that sets these fields of this container.
    pub fn patch(self, mut fields: Value) -> Value {
        fields["name"] = self.name().into();
        serde_json::json!({ self.list: [fields] })
    }
}
