//! A running cluster, and the one that most scenarios share.

use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Run, User, eventually, outside};
use crate::same;

pub const BUSYBOX: &str = "kubewright.internal/busybox:1";

#[derive(Clone)]
pub struct Cluster {
    pub user: User,
    pub name: &'static str,
}

static COMMON: Mutex<Option<Cluster>> = Mutex::new(None);

/// Three nodes, made from the user's `cluster.yaml`, sharing their directory `shared $(dir)`.
pub fn common_cluster() -> Result<Cluster> {
    let mut common = COMMON.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if let Some(cluster) = &*common {
        return Ok(cluster.clone());
    }
    outside::watch_for_leaks()?;
    let mut user = User::new()?;
    // Its scenarios run kubectl hundreds of times, and `kubewright kubectl` checks the whole program before each run.
    user.own_kubectl = Some(super::user::cached_kubectl("1.34.3")?);
    user.write("site/index.html", "from the host\n")?;
    user.write("cluster.yaml", include_str!("common-cluster.yaml"))?;
    user.kubewright("create cluster -f cluster.yaml").ok()?;
    Ok(common.insert(Cluster { user, name: "main" }).clone())
}

/// Takes out what earlier scenarios have left in it.
pub fn reset_common_cluster() -> Result<()> {
    let common = COMMON.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).clone();
    common.map_or(Ok(()), |cluster| cluster.kubewright("reset --yes --delete-data").ok().map(drop))
}

pub(super) fn forget_common_cluster() {
    COMMON.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).take();
}

/// A script that prints `true` or `false`, or nothing if a program is missing.
fn verdict_of(script: &str) -> String {
    format!("({script}) >&2; case $? in 0) echo true ;; 126 | 127) exit 1 ;; *) echo false ;; esac")
}

impl Cluster {
    pub fn create(user: &User, name: &'static str, flags: &str) -> Result<Self> {
        user.kubewright(&format!("create cluster {name} {flags}")).ok()?;
        Ok(Self { user: user.clone(), name })
    }

    pub fn delete(&self) -> Result<()> {
        self.kubewright("delete cluster").ok().map(drop)
    }

    /// A command about this cluster.
    pub fn kubewright(&self, arguments: &str) -> Command {
        self.user.kubewright(&format!("{arguments} --name {}", self.name))
    }

    pub fn kubectl(&self, arguments: &str) -> Command {
        match self.user.own_kubectl.as_ref().filter(|_| self.name == "main") {
            Some(kubectl) => self.user.command(kubectl, &format!("--context kubewright-{} {arguments}", self.name)),
            None => self.user.kubewright(&format!("kubectl -n {} -- {arguments}", self.name)),
        }
    }

    pub fn on_node(&self, node: &str, script: &str) -> Command {
        let mut command = self.user.kubewright(&format!("ssh -n {} {node} --", self.name));
        command.arg(script);
        command
    }

    pub fn in_pod(&self, pod: &str, script: &str) -> Command {
        let mut command = self.kubectl(&format!("exec {pod} -- sh -c"));
        command.arg(script);
        command
    }

    /// Whether `script` succeeds there. It is an error if the script cannot be run at all.
    pub fn node_can(&self, node: &str, script: &str) -> Result<bool> {
        Ok(self.on_node(node, &verdict_of(script)).ok()?.trim().parse()?)
    }

    /// As [`Self::node_can`].
    pub fn pod_can(&self, pod: &str, script: &str) -> Result<bool> {
        Ok(self.in_pod(pod, &verdict_of(script)).ok()?.trim().parse()?)
    }

    pub fn apply(&self, object: &Value) -> Result<()> {
        self.kubectl("apply -f -").given(object.to_string()).map(drop)
    }

    /// A field of an object, by a JSON path such as `.status.podIP`.
    pub fn field(&self, object: &str, path: &str) -> Result<String> {
        self.kubectl(&format!("get {object}")).arg(format!("-ojsonpath={{{path}}}")).ok()
    }

    pub fn node_address(&self, node: &str) -> Result<String> {
        self.field(&format!("node {node}"), ".status.addresses[?(@.type=='InternalIP')].address")
    }

    /// Starts a pod that serves its own name on port 8080. `adjust` gets its spec.
    pub fn start_pod(&self, name: &str, adjust: impl FnOnce(&mut Value)) -> Result<()> {
        self.start_annotated_pod(name, json!({}), adjust)
    }

    pub fn start_annotated_pod(&self, name: &str, annotations: Value, adjust: impl FnOnce(&mut Value)) -> Result<()> {
        let serve = format!("echo {name} >/tmp/index.html; echo serving; exec /bin/busybox httpd -f -p 8080 -h /tmp");
        let seconds = (super::pause().as_secs() * 3).max(1);
        let mut spec = json!({
            "terminationGracePeriodSeconds": 0,
            "containers": [{
                "name": "main",
                "image": BUSYBOX,
                "command": ["/bin/busybox", "sh", "-c", serve],
                "readinessProbe": { "tcpSocket": { "port": 8080 }, "periodSeconds": seconds, "timeoutSeconds": seconds },
            }],
        });
        adjust(&mut spec);
        let metadata = json!({ "name": name, "labels": { "app": name }, "annotations": annotations });
        self.apply(&json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }))?;
        self.kubectl(&format!("wait --for=condition=Ready --timeout={}s pod/{name}", super::patience().as_secs()))
            .ok()
            .map(drop)
    }

    pub fn start_pod_on(&self, name: &str, node: &str) -> Result<()> {
        self.start_pod(name, |spec| spec["nodeName"] = json!(node))
    }

    /// Runs a pod, and returns its image's file `/mark`. On a `node` that is named, the image is pulled afresh.
    pub fn mark_of(&self, pod: &str, image: &str, node: Option<&str>) -> Result<String> {
        self.start_pod(pod, |spec| {
            (spec["containers"][0]["image"], spec["nodeName"]) = (json!(image), json!(node));
            spec["containers"][0]["imagePullPolicy"] = json!(node.map(|_| "Always"));
        })?;
        self.kubectl(&format!("exec {pod} -- /bin/busybox cat /mark")).ok()
    }

    pub fn create_pvc(&self, name: &str, class: Option<&str>, mode: &str) -> Result<()> {
        let spec = json!({ "storageClassName": class, "accessModes": [mode], "resources": { "requests": { "storage": "1Mi" } } });
        self.apply(
            &json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": name }, "spec": spec }),
        )
    }

    /// Starts a pod that is not root, with a PVC at `/data`.
    pub fn start_pod_with_pvc(&self, name: &str, pvc: &str, node: Option<&str>) -> Result<()> {
        self.start_pod(name, |spec| {
            spec["securityContext"] = json!({ "runAsUser": 1234, "runAsGroup": 1234 });
            spec["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": pvc } }]);
            spec["containers"][0]["volumeMounts"] = json!([{ "name": "data", "mountPath": "/data" }]);
            spec["nodeSelector"] = json!(node.map(|node| json!({ "kubernetes.io/hostname": node })));
        })
    }

    /// Waits until the pod `client` reaches the pod `server` through a Service, by its DNS name.
    pub fn call_service(&self, client: &str, server: &str) -> Result<()> {
        let spec = json!({ "selector": { "app": server }, "ports": [{ "port": 80, "targetPort": 8080 }] });
        self.apply(&json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": server }, "spec": spec }))?;
        eventually("the Service answers", || {
            same!(
                self.in_pod(
                    client,
                    &format!(
                        "timeout {} wget -qO- http://{server}.default.svc.cluster.local",
                        super::patience().as_secs() / 50
                    )
                )
                .ok()?
                .trim(),
                server
            );
            Ok(())
        })
    }

    /// Pods that serve on port 8080, and that go on serving for a moment after they are told to end.
    pub fn deploy(&self, name: &str, replicas: usize) -> Result<()> {
        let serve = format!("echo {name} >/tmp/index.html; exec httpd -f -p 8080 -h /tmp");
        let labels = json!({ "app": name });
        let pod = json!({
            "terminationGracePeriodSeconds": 4,
            "containers": [{
                "name": "main", "image": BUSYBOX, "command": ["sh", "-c", serve],
                "readinessProbe": { "tcpSocket": { "port": 8080 }, "periodSeconds": 1 },
                "lifecycle": { "preStop": { "exec": { "command": ["sleep", "3"] } } },
            }],
        });
        let spec = json!({ "replicas": replicas, "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
        self.apply(
            &json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name }, "spec": spec }),
        )?;
        self.await_deployment(name)
    }

    pub fn await_deployment(&self, name: &str) -> Result<()> {
        self.kubectl(&format!("rollout status --timeout=150s deployment/{name}")).ok().map(drop)
    }

    /// What the nodes report in this field of their `nodeInfo`, each value once.
    pub fn node_info(&self, field: &str) -> Result<String> {
        let all = self.field("nodes", &format!(".items[*].status.nodeInfo.{field}"))?;
        Ok(Vec::from_iter(all.split(' ').collect::<std::collections::BTreeSet<_>>()).join(" "))
    }

    /// A root file system of busybox and a file `/mark`, imported into the engine as `image`.
    pub fn make_image(&self, image: &str, mark: &str) -> Result<()> {
        self.start_pod("donor", |_| ())?;
        let script = format!("mkdir -p /tmp/root/tmp; cd /tmp/root; cp -a /bin .; echo {mark} >mark; tar c .");
        let (archive, _) = self.in_pod("donor", &script).ends(0, b"")?;
        super::tool(&format!("docker import - {image}")).given(archive).map(drop)
    }
}
