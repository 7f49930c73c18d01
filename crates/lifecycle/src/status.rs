//! How a cluster stands, for people and scripts. The field names are a public interface.

use std::fmt;
use std::net::Ipv4Addr;

use futures::future::join_all;
use ipnet::Ipv4Net;
use kw_spec::{ClusterName, Node, NodeName, Role, Version};
use serde::Serialize;

use crate::observe::{self, Observed, node_readiness};
use crate::render::{addons, machines};
use crate::{Context, Record, Result, Stage};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: ClusterName,
    pub health: Health,
    pub kubernetes_version: Version,
    pub server: String,
    pub nodes: Vec<NodeStatus>,
    /// Empty when the cluster is healthy.
    pub faults: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Healthy,
    Degraded,
    Stopped,
    Unfinished,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: NodeName,
    pub role: Role,
    pub address: Ipv4Addr,
    pub pod_range: Ipv4Net,
    /// `ready`, `not-ready`, `unknown` (the API is away), `unreachable`, `stopped` or `missing`.
    pub state: &'static str,
}

impl Context {
    pub async fn status(&self) -> Result<Status> {
        let (record, observed) = (self.record(), observe::everything(self, None).await?);
        let (nodes, node_faults): (Vec<_>, Vec<_>) =
            record.spec.nodes.iter().map(|node| node_status(&record, &observed, node)).unzip();
        let mut faults: Vec<String> = node_faults.into_iter().flatten().collect();
        match &observed.api {
            Err(reason) => faults.push(format!("the API does not answer: {reason}")),
            Ok(_) => faults.extend(self.addon_faults(&record).await?),
        }
        faults.extend(record.leaving.iter().map(|node| format!("{}: its removal is unfinished", node.name)));
        let health = if record.stage != Stage::Created {
            faults.insert(0, record.unfinished().to_string());
            Health::Unfinished
        } else if nodes.iter().all(|node| node.state == "stopped") {
            faults = vec!["the cluster is stopped".to_owned()];
            Health::Stopped
        } else if faults.is_empty() {
            Health::Healthy
        } else {
            Health::Degraded
        };
        let spec = &record.spec;
        Ok(Status {
            name: spec.name.clone(),
            health,
            kubernetes_version: spec.kubernetes_version,
            server: record.server(),
            nodes,
            faults,
        })
    }

    async fn addon_faults(&self, record: &Record) -> Result<Vec<String>> {
        let client = self.api()?;
        let mut workloads = addons::objects(record, record.payload()?);
        workloads.retain(|object| object.is_workload());
        workloads.push(addons::kube_proxy());
        let faults = join_all(workloads.iter().map(|workload| workload.shortfall(&client))).await;
        faults.into_iter().filter_map(Result::transpose).collect()
    }
}

fn node_status(record: &Record, observed: &Observed, node: &Node) -> (NodeStatus, Option<String>) {
    let exists = observed.inventory.machines.contains_key(&machines::container_name(&record.spec.name, &node.name));
    let (state, fault) = match (observed.nodes.get(&node.name), &observed.api) {
        (None, _) if exists => ("stopped", Some("it is stopped".to_owned())),
        (None, _) => ("missing", Some("its container is gone".to_owned())),
        (Some(Err(reason)), _) => ("unreachable", Some(reason.clone())),
        (Some(Ok(facts)), api) => {
            let units = ["containerd", "kubewright-api-proxy", "kubelet"];
            let down = units
                .iter()
                .find(|unit| !facts.active_units.contains(**unit))
                .map(|unit| format!("{unit} is not running"));
            match (down, api.as_ref().map(|api| node_readiness(api.nodes.get(node.name.as_str())))) {
                (Some(fault), _) | (None, Ok(Err(fault))) => ("not-ready", Some(fault)),
                (None, Ok(Ok(()))) => ("ready", None),
                (None, Err(_)) => ("unknown", None),
            }
        }
    };
    let placement = record.placement(node);
    let status = NodeStatus {
        name: node.name.clone(),
        role: node.role,
        address: placement.address,
        pod_range: placement.pod_range,
        state,
    };
    (status, fault.map(|fault| format!("{}: {fault}", node.name)))
}
