//! Creating, waiting for and deleting probe pods.

use std::net::IpAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::{Value, json};
use time::OffsetDateTime;

use crate::facts::Facts;
use crate::fields::Fields;
use crate::finding::Subject;
use crate::gather::api::{Api, ApiError};
use crate::k8s::{Kind, Objects, PROBE_LABEL};

/// A probe exits by itself after this long, and a later run deletes the pods that a killed run has left.
const LIFETIME: Duration = Duration::from_secs(180);
pub const POLL: Duration = Duration::from_millis(100);

pub static STOPPING: AtomicBool = AtomicBool::new(false);

pub struct Prober<'a> {
    api: Api<'a>,
    image: &'a str,
    run_id: String,
    count: AtomicUsize,
    to_delete: Mutex<Vec<Subject>>,
}

fn path(pod: &Subject) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name)
}

impl<'a> Prober<'a> {
    pub fn new(api: Api<'a>, image: &'a str, objects: &Objects) -> Self {
        let now = OffsetDateTime::now_utc();
        let probes = objects.all(Kind::Pod).iter().filter(|pod| !pod.labels()[PROBE_LABEL].is_null());
        let old = probes.filter(|pod| pod.time("metadata.creationTimestamp").is_some_and(|time| now - time > LIFETIME));
        let to_delete = Mutex::new(old.map(|pod| pod.subject.clone()).collect());
        Self { api, image, run_id: format!("{:x}", now.unix_timestamp_nanos() as u32), count: 0.into(), to_delete }
    }

    /// A busybox container that meets the `restricted` Pod Security Standard.
    pub fn busybox(&self, name: &str, script: &str, arguments: &[String], mount: &Value) -> Value {
        let context = json!({
            "runAsNonRoot": true,
            "runAsUser": 65534,
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
            "seccompProfile": { "type": "RuntimeDefault" },
        });
        let command = [&["sh", "-c", script, name].map(String::from), arguments].concat();
        json!({
            "name": name,
            "image": self.image,
            "command": command,
            "securityContext": context,
            "volumeMounts": [mount],
        })
    }

    pub async fn start(&self, namespace: &str, node: &str, mut spec: Value) -> Result<Subject, ApiError> {
        if STOPPING.load(Ordering::Relaxed) {
            return Err(ApiError::other("interrupted"));
        }
        spec["nodeName"] = node.into();
        spec["restartPolicy"] = "Never".into();
        spec["activeDeadlineSeconds"] = LIFETIME.as_secs().into();
        spec["terminationGracePeriodSeconds"] = 0.into();
        spec["automountServiceAccountToken"] = false.into();
        spec["enableServiceLinks"] = false.into();
        spec["tolerations"] = json!([{ "operator": "Exists" }]);
        let name = format!("kubewright-probe-{}-{}", self.run_id, self.count.fetch_add(1, Ordering::Relaxed));
        let metadata = json!({ "name": name, "labels": { PROBE_LABEL: self.run_id } });
        let body = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec });
        // The pod is recorded first, since a request may succeed without a response.
        let pod = Kind::Pod.subject(namespace, &name);
        self.to_delete.lock().expect("never held across a panic").push(pod.clone());
        let request = http::Request::post(format!("/api/v1/namespaces/{namespace}/pods"));
        let response = self.api.send(request, body.to_string().into()).await;
        if matches!(response, Err(ApiError { status: 400..500, .. })) {
            self.to_delete.lock().expect("never held across a panic").retain(|other| *other != pod);
        }
        response.map(|_| pod)
    }

    /// Reads the pod until `find` returns something.
    async fn poll<T>(&self, pod: &Subject, find: impl AsyncFn(&Value) -> Option<T>) -> Result<T, ApiError> {
        let deadline = Instant::now() + self.api.timeout;
        loop {
            let live = self.api.get(&path(pod)).await?;
            if let Some(found) = find(&live).await {
                return Ok(found);
            }
            let statuses =
                live.list("status.initContainerStatuses").iter().chain(live.list("status.containerStatuses"));
            let messages = statuses.map(|status| status.text("state.waiting.message"));
            if let Some(message) = messages.chain([live.text("status.message")]).find(|message| !message.is_empty()) {
                return Err(ApiError::other(format!("the probe pod did not run: {message}")));
            }
            if live.phase() == "Failed" || Instant::now() > deadline || STOPPING.load(Ordering::Relaxed) {
                return Err(ApiError::other(format!("the probe pod did not run: it is {}", live.phase())));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub async fn address(&self, pod: &Subject) -> Result<IpAddr, ApiError> {
        self.poll(pod, async |live| live.text("status.podIP").parse().ok().filter(|_| live.phase() == "Running")).await
    }

    /// For calls that are retried.
    fn quick_api(&self) -> Api<'a> {
        Api { timeout: self.api.timeout / 6, ..self.api }
    }

    /// Starts a pod, and returns its log once the last line is `done`.
    pub async fn output(&self, namespace: &str, node: &str, spec: Value) -> Result<String, ApiError> {
        let pod = self.start(namespace, node, spec).await?;
        let whole_log = async |live: &Value| {
            if live.phase() == "Pending" {
                return None;
            }
            match self.quick_api().text(&format!("{}/log", path(&pod))).await {
                Ok(log) if !log.ends_with("done\n") => None,
                whole => Some(whole),
            }
        };
        self.poll(&pod, whole_log).await?
    }

    pub async fn delete_all(self, facts: &mut Facts) {
        let (api, pods) = (self.quick_api(), self.to_delete.into_inner().expect("never held across a panic"));
        let delete = async |pod: &Subject| {
            let attempt = || api.send(http::Request::delete(format!("{}?gracePeriodSeconds=0", path(pod))), Vec::new());
            attempt().await.err()?;
            attempt().await.err().filter(|error| error.status != 404)
        };
        for (pod, error) in pods.iter().zip(join_all(pods.iter().map(delete)).await) {
            error.into_iter().for_each(|error| facts.skip(format!("the deletion of the probe {pod}"), error));
        }
    }
}
