//! Pods and their containers.

use serde_json::Value;

use super::objects::{Kind, Object, Objects};
use crate::fields::Fields;
use crate::finding::{Finding, Subject};

pub const PROBE_LABEL: &str = "kubewright/probe";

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
    list: &'static str,
    pub spec: &'a Value,
    pub status: &'a Value,
}

impl Objects {
    /// The pods that are meant to be running.
    pub fn pods(&self) -> impl Iterator<Item = Pod<'_>> {
        let is_asked_for = |pod: &Pod| self.asked_for.as_ref() == Some(pod.subject()) && pod.phase() == "Failed";
        self.all(Kind::Pod).iter().map(Pod).filter(move |pod| pod.should_run() || is_asked_for(pod))
    }

    pub fn unready_pods(&self) -> impl Iterator<Item = Pod<'_>> {
        self.pods().filter(|pod| !pod.is_ready())
    }

    pub fn pod(&self, subject: &Subject) -> Option<Pod<'_>> {
        self.get(Kind::Pod, &subject.namespace, &subject.name).map(Pod)
    }

    /// Each pod that waits for an image, with the first container that does.
    pub fn failed_pulls(&self) -> impl Iterator<Item = (Pod<'_>, Container<'_>)> {
        const REASONS: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];
        let fails = |container: &Container| REASONS.contains(&container.waiting_reason());
        self.unready_pods().filter_map(move |pod| Some((pod, pod.containers().find(fails)?)))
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
        ["Succeeded", "Failed"].contains(&self.phase())
    }

    pub fn should_run(self) -> bool {
        !self.0.is_terminating() && !self.has_ended() && self.0.labels()[PROBE_LABEL].is_null()
    }

    /// The workload that the pod's spec comes from, or else the pod itself.
    pub fn owner(self) -> Subject {
        let Some(owner) = self.list("metadata.ownerReferences").iter().find(|owner| owner["controller"] == true) else {
            return self.subject().clone();
        };
        let (kind, name) = (owner.text("kind").to_lowercase(), owner.text("name"));
        let hash = self.0.labels()["pod-template-hash"].as_str().filter(|_| kind == "replicaset");
        match hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')) {
            Some(deployment) => Kind::Deployment.subject(self.0.namespace(), deployment),
            None if kind == "node" => Subject::new("static-pod", self.0.name()),
            None => Subject::namespaced(&kind, self.0.namespace(), name),
        }
    }

    pub fn volumes(self) -> impl Iterator<Item = &'a Value> {
        self.0.list("spec.volumes").iter()
    }

    /// The entry of `volumes` that an entry of `volumeMounts` names.
    pub fn volume(self, mount: &Value) -> &'a Value {
        self.volumes().find(|volume| volume["name"] == mount.text("name")).unwrap_or(&Value::Null)
    }

    pub fn pvcs(self) -> impl Iterator<Item = Subject> {
        let names = self.volumes().filter_map(|volume| volume.at("persistentVolumeClaim.claimName").as_str());
        names.map(move |name| Kind::Pvc.subject(self.0.namespace(), name))
    }

    pub fn containers(self) -> impl Iterator<Item = Container<'a>> {
        let of = move |list, statuses| {
            self.0.at("spec").list(list).iter().map(move |spec| {
                let status = self.0.at("status").list(statuses).iter().find(|status| status["name"] == spec["name"]);
                Container { list, spec, status: status.unwrap_or(&Value::Null) }
            })
        };
        of("initContainers", "initContainerStatuses").chain(of("containers", "containerStatuses"))
    }

    pub fn ports(self) -> impl Iterator<Item = &'a Value> {
        self.containers().flat_map(|container| container.spec.list("ports"))
    }

    /// Whether the kubelet is still setting up the pod's volumes or network.
    pub fn is_being_set_up(self) -> bool {
        let reasons = ["ContainerCreating", "PodInitializing"];
        !self.node().is_empty() && self.containers().all(|container| reasons.contains(&container.waiting_reason()))
    }
}

impl Finding {
    /// Makes the finding stand for all the pods of this pod's workload, so that a shared fault is reported once.
    pub(crate) fn for_workload(self, pod: Pod) -> Self {
        self.caused_by([pod.owner()]).affects([pod.owner(), pod.subject().clone()])
    }
}

impl<'a> Container<'a> {
    pub fn name(self) -> &'a str {
        self.spec.text("name")
    }

    pub fn image(self) -> &'a str {
        self.spec.text("image")
    }

    pub fn mounts(self) -> impl Iterator<Item = &'a Value> {
        self.spec.list("volumeMounts").iter()
    }

    pub fn waiting_reason(self) -> &'a str {
        self.status.text("state.waiting.reason")
    }

    /// The container's last termination, if it keeps crashing. The reason `Unknown` means that its node restarted.
    pub fn crash(self, pod: Pod) -> Option<&'a Value> {
        let is_repeated = self.status.number("restartCount") > Some(0) || pod.has_ended();
        let has_failed = self.status.number("state.terminated.exitCode").is_some_and(|code| code != 0);
        let end = match self.waiting_reason() {
            "CrashLoopBackOff" | "RunContainerError" => self.status.at("lastState.terminated"),
            _ if is_repeated && has_failed => self.status.at("state.terminated"),
            _ => return None,
        };
        Some(end).filter(|end| end["reason"] != "Unknown")
    }

    /// A patch of the pod's spec that sets these fields of this container.
    pub fn patch(self, mut fields: Value) -> Value {
        fields["name"] = self.name().into();
        serde_json::json!({ self.list: [fields] })
    }
}
