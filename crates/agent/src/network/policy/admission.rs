//! What the CNI plugin asks of the agent before a pod may start, and the agent's end of that socket.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::{Pod, PodIP};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

/// The same path on the node and in the agent's container. Only root may connect.
const SOCKET: &str = "/run/kubewright/network/policy.sock";

/// A pod that has its addresses and no container yet.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NewPod {
    pub namespace: String,
    pub name: String,
    /// The oldest runtimes do not say.
    pub uid: Option<String>,
    pub addresses: Vec<IpAddr>,
    /// The generation of each policy in its namespace, by UID. The agent's copies may be behind these.
    pub policies: BTreeMap<String, i64>,
}

/// The error is why the node cannot enforce.
pub type Verdict = Result<(), String>;
pub type Waiting = (NewPod, oneshot::Sender<Verdict>);

impl NewPod {
    /// Returns once the pod's rules are in the kernel.
    pub async fn ask_agent(&self) -> Result<()> {
        let mut stream = UnixStream::connect(SOCKET).await.context("it is not running")?;
        stream.write_all((serde_json::to_string(self)? + "\n").as_bytes()).await?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).await?;
        serde_json::from_slice::<Verdict>(&answer).context("it stopped")?.map_err(|reason| anyhow!(reason))
    }

    fn is(&self, pod: &Pod) -> bool {
        // The runtime knows a static pod by another UID than its mirror's.
        let is_mirror = pod.owner_references().iter().any(|owner| owner.kind == "Node");
        pod.metadata.namespace.as_ref() == Some(&self.namespace)
            && pod.metadata.name.as_ref() == Some(&self.name)
            && (self.uid.is_none() || self.uid == pod.metadata.uid || is_mirror)
    }

    /// Whether rules that are made from these objects are the pod's own.
    pub fn is_covered_by(&self, node: &str, policies: &[Arc<NetworkPolicy>], pods: &[Arc<Pod>]) -> bool {
        let has = |(uid, generation): (&String, &i64)| {
            let same = policies.iter().find(|policy| policy.metadata.uid.as_ref() == Some(uid));
            same.is_some_and(|policy| policy.metadata.generation.unwrap_or_default() >= *generation)
        };
        let is_here = |pod: &Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_deref() == Some(node));
        self.policies.iter().all(has) && (policies.is_empty() || pods.iter().any(|pod| self.is(pod) && is_here(pod)))
    }
}

/// The addresses of pods that have been let start, until the API reports them.
#[derive(Default)]
pub struct Unreported(Vec<NewPod>);

fn addresses(pod: &Pod) -> impl Iterator<Item = IpAddr> {
    pod.status.iter().filter_map(|status| status.pod_ips.as_ref()).flatten().filter_map(|own| own.ip.parse().ok())
}

impl Unreported {
    pub fn add(&mut self, new: NewPod) {
        let is_outdated = |old: &NewPod| {
            (&old.namespace, &old.name) == (&new.namespace, &new.name)
                || old.addresses.iter().any(|address| new.addresses.contains(address))
        };
        self.0.retain(|old| !is_outdated(old));
        self.0.push(new);
    }

    /// Gives them to their pods, and takes them from pods that had them before.
    pub fn correct(&mut self, pods: &mut [Arc<Pod>]) {
        let has_one_of = |pod: &Pod, new: &NewPod| addresses(pod).any(|address| new.addresses.contains(&address));
        self.0.retain(|new| pods.iter().any(|pod| new.is(pod) && !has_one_of(pod, new)));
        for new in &self.0 {
            for pod in pods.iter_mut().filter(|pod| new.is(pod) || has_one_of(pod, new)) {
                let own = new.is(pod).then(|| new.addresses.iter().map(|ip| PodIP { ip: ip.to_string() }).collect());
                Arc::make_mut(pod).status.get_or_insert_default().pod_ips = own;
            }
        }
    }
}

pub fn listen() -> Result<mpsc::UnboundedReceiver<Waiting>> {
    if Path::new(SOCKET).exists() {
        std::fs::remove_file(SOCKET).context(SOCKET)?;
    }
    let (listener, (queue, arrivals)) = (UnixListener::bind(SOCKET).context(SOCKET)?, mpsc::unbounded_channel());
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(answer(stream, queue.clone()))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(arrivals)
}

async fn answer(stream: UnixStream, queue: mpsc::UnboundedSender<Waiting>) -> Result<()> {
    let (mut stream, mut line, (reply, verdict)) = (BufReader::new(stream), String::new(), oneshot::channel());
    stream.read_line(&mut line).await?;
    queue.send((serde_json::from_str(&line)?, reply))?;
    let verdict = tokio::select! {
        verdict = verdict => verdict?,
        // The plugin has given up.
        _ = stream.read_u8() => return Ok(()),
    };
    Ok(stream.write_all(&serde_json::to_vec(&verdict)?).await?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, node: Option<&str>, address: Option<&str>) -> Arc<Pod> {
        let pod = json!({
            "metadata": { "namespace": "a", "name": name, "uid": name },
            "spec": { "nodeName": node, "containers": [] },
            "status": { "podIPs": address.map(|ip| [json!({ "ip": ip })]) },
        });
        Arc::new(serde_json::from_value(pod).unwrap())
    }

    fn new_pod() -> NewPod {
        NewPod {
            namespace: "a".into(),
            name: "db".into(),
            uid: Some("db".into()),
            addresses: vec!["10.0.1.7".parse().unwrap()],
            policies: [("p".to_owned(), 2)].into(),
        }
    }

    #[test]
    fn a_pod_waits_until_the_agent_has_seen_it_and_its_policies() {
        let policy = |generation: i64| {
            [Arc::new(serde_json::from_value(json!({ "metadata": { "uid": "p", "generation": generation } })).unwrap())]
        };
        let here = [pod("db", Some("here"), None)];
        assert!(new_pod().is_covered_by("here", &policy(2), &here));
        assert!(!new_pod().is_covered_by("here", &[], &here));
        assert!(!new_pod().is_covered_by("here", &policy(1), &here));
        assert!(!new_pod().is_covered_by("here", &policy(2), &[pod("db", None, None)]));
        assert!(!NewPod { uid: Some("its successor".into()), ..new_pod() }.is_covered_by("here", &policy(2), &here));
        assert!(NewPod { policies: BTreeMap::new(), ..new_pod() }.is_covered_by("here", &[], &[]));
    }

    #[test]
    fn a_new_address_counts_until_the_api_reports_it() {
        let mut unreported = Unreported::default();
        unreported.add(new_pod());
        let mut pods = [pod("db", Some("here"), Some("10.0.1.2")), pod("old", Some("here"), Some("10.0.1.7"))];
        unreported.correct(&mut pods);
        assert_eq!(pods, [pod("db", Some("here"), Some("10.0.1.7")), pod("old", Some("here"), None)]);
        unreported.correct(&mut pods);
        assert!(unreported.0.is_empty());
    }
}
