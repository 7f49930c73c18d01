//! Short-lived pods that try things from the inside, and that are always removed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use kube::Client;
use serde_json::{Value, json};
use time::OffsetDateTime;
use tokio::time::Instant;

use super::api::{self, Refusal};
use super::{network, volumes};
use crate::fields::Fields;
use crate::objects::Kind;
use crate::pods::PROBE_LABEL;
use crate::{Case, Subject};

/// A probe ends by itself after this, and a later run removes what a killed one has left.
const LIFE: Duration = Duration::from_secs(180);
const PAUSE: Duration = Duration::from_millis(100);

static STOPPING: AtomicBool = AtomicBool::new(false);
static PROBING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// For a program that is about to end. It returns once there is no probe.
pub async fn stop_probes() {
    STOPPING.store(true, Ordering::Relaxed);
    let _ = tokio::time::timeout(Duration::from_secs(15), PROBING.lock()).await;
}

pub struct Prober<'a> {
    client: &'a Client,
    pub image: &'a str,
    patience: Duration,
    run: String,
    made: Mutex<Vec<Subject>>,
}

pub async fn run(case: &mut Case, client: &Client, image: &str, patience: Duration) {
    let turn = PROBING.lock().await;
    let now = OffsetDateTime::now_utc();
    let left = case.objects.all(Kind::Pod).iter().filter(|pod| {
        !pod.labels()[PROBE_LABEL].is_null()
            && pod.time("metadata.creationTimestamp").is_some_and(|made| now - made > LIFE)
    });
    let made = Mutex::new(left.map(|pod| pod.subject.clone()).collect());
    let prober = Prober { client, image, patience, run: format!("{:x}", now.unix_timestamp_nanos() as u32), made };
    let probing = futures::future::join(network::probe(&prober, case), volumes::probe(&prober, case));
    // A pod that is being asked for just then gets a moment to come, so that it can be removed.
    let stopping = async {
        while !STOPPING.load(Ordering::Relaxed) {
            tokio::time::sleep(PAUSE).await;
        }
        tokio::time::sleep(20 * PAUSE).await;
    };
    let outcome = tokio::select! {
        outcome = probing => Some(outcome),
        () = stopping => None,
    };
    prober.remove_all(case).await;
    drop(turn);
    let Some((calls, mounts)) = outcome.filter(|_| !STOPPING.load(Ordering::Relaxed)) else {
        return std::future::pending().await;
    };
    network::keep(case, calls);
    volumes::keep(case, mounts);
}

/// What the strictest of Kubernetes' security standards asks of a container.
pub fn harmless() -> Value {
    json!({
        "runAsNonRoot": true,
        "runAsUser": 65534,
        "allowPrivilegeEscalation": false,
        "capabilities": { "drop": ["ALL"] },
        "seccompProfile": { "type": "RuntimeDefault" },
    })
}

fn path(pod: &Subject) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name)
}

impl Prober<'_> {
    pub async fn start(&self, namespace: &str, node: &str, mut spec: Value) -> Result<Subject, Refusal> {
        if STOPPING.load(Ordering::Relaxed) {
            return Err(Refusal(0, "interrupted".to_owned()));
        }
        let common = json!({
            "nodeName": node,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": LIFE.as_secs(),
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "tolerations": [{ "operator": "Exists" }],
        });
        common.as_object().into_iter().flatten().for_each(|(key, value)| spec[key] = value.clone());
        // It is noted first, since a request may be carried out and never answered.
        let pod = {
            let mut made = self.made.lock().expect("never held across a panic");
            let pod = Kind::Pod.subject(namespace, &format!("kubewright-probe-{}-{}", self.run, made.len()));
            made.push(pod.clone());
            pod
        };
        let body = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": pod.name, "labels": { PROBE_LABEL: self.run } }, "spec": spec });
        let request = http::Request::post(format!("/api/v1/namespaces/{namespace}/pods"));
        let answer = api::within(self.patience, api::send(self.client, request, body.to_string().into())).await;
        if matches!(answer, Err(Refusal(400..500, _))) {
            self.made
                .lock()
                .expect("never held across a panic")
                .iter_mut()
                .filter(|made| **made == pod)
                .for_each(|made| made.name.clear());
        }
        answer.map(|_| pod)
    }

    /// Until `find` has something from the pod, or from its log.
    async fn poll<T>(&self, pod: &Subject, find: impl AsyncFn(&Value) -> Option<T>) -> Result<T, Refusal> {
        let deadline = Instant::now() + self.patience;
        loop {
            let live = api::within(self.patience, api::get(self.client, &path(pod))).await?;
            if let Some(found) = find(&live).await {
                return Ok(found);
            }
            let statuses =
                live.list("status.initContainerStatuses").iter().chain(live.list("status.containerStatuses"));
            let trouble = statuses
                .map(|status| status.text("state.waiting.message"))
                .chain([live.text("status.message")])
                .find(|said| !said.is_empty());
            if trouble.is_some()
                || live.text("status.phase") == "Failed"
                || Instant::now() > deadline
                || STOPPING.load(Ordering::Relaxed)
            {
                let phase = format!("it is {}", live.text("status.phase"));
                return Err(Refusal(0, format!("the probe did not run: {}", trouble.unwrap_or(&phase))));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    pub async fn address(&self, pod: &Subject) -> Result<std::net::IpAddr, Refusal> {
        let running = async |live: &Value| {
            live.text("status.podIP").parse().ok().filter(|_| live.text("status.phase") == "Running")
        };
        self.poll(pod, running).await
    }

    /// What it has printed, once its last line is `done`.
    pub async fn outcome(&self, pod: &Subject) -> Result<String, Refusal> {
        let printed = async |live: &Value| {
            if live.text("status.phase") == "Pending" {
                return None;
            }
            match api::within(self.patience / 6, api::text(self.client, &format!("{}/log", path(pod)))).await {
                Ok(log) if !log.ends_with("done\n") => None,
                whole => Some(whole),
            }
        };
        self.poll(pod, printed).await?
    }

    async fn remove_all(self, case: &mut Case) {
        let made = self.made.into_inner().expect("never held across a panic");
        let remove = async |pod: &Subject| {
            let request = || http::Request::delete(format!("{}?gracePeriodSeconds=0", path(pod)));
            let attempt = || api::within(self.patience / 6, api::send(self.client, request(), Vec::new()));
            let outcome = if attempt().await.is_ok() { return None } else { attempt().await };
            outcome
                .err()
                .filter(|refusal| refusal.0 != 404)
                .map(|refusal| (format!("the removal of the probe {pod}"), refusal))
        };
        let failures = join_all(made.iter().filter(|pod| !pod.name.is_empty()).map(remove)).await;
        failures.into_iter().flatten().for_each(|(what, why)| case.skip(what, why));
    }
}
