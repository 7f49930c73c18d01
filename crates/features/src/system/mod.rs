//! What runs in every cluster besides the control plane, gathered from the features that own it.

mod gaps;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use kw_cluster::api::Object;
use kw_cluster::applied::{apply_stale, rolled_out};
use kw_cluster::{ClusterState, Result};
use kw_engine::{Info, Step, Task};
use kw_spec::ProxyMode;
use serde_json::json;

use crate::{addons, cni, dns, load_balancers, storage};

pub use self::gaps::{Gap, RestoreWorkload, gaps};

pub fn objects(record: &ClusterState) -> Vec<Object> {
    let features = [dns::objects, cni::objects, storage::objects, load_balancers::objects];
    record.payload.iter().flat_map(|payload| features.map(|objects| objects(record, payload))).flatten().collect()
}

/// With those of the add-ons, and those that are others' but that the cluster needs.
pub fn workloads(record: &ClusterState) -> Vec<Object> {
    let ours = objects(record).into_iter().chain(addons::enabled(record).flat_map(|addon| addon.objects(record)));
    let proxy = (record.spec.network.kube_proxy_mode != ProxyMode::None).then_some(&"kube-proxy");
    let daemon_set = |name| {
        Object::literal(
            json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": { "name": name, "namespace": "kube-system" } }),
        )
    };
    let others = proxy.into_iter().chain(cni::traits(record.spec.network.plugin).daemons).map(daemon_set);
    ours.filter(Object::is_workload).chain(others).collect()
}

pub struct ApplyAddons;

impl Step for ApplyAddons {
    fn info(&self) -> Info {
        Info::changes("apply-addons", "install DNS, the CNI and the StorageClasses")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        apply_stale(task.context, &objects(&task.context.record())).await
    }
}

pub struct AwaitAddons;

impl Step for AwaitAddons {
    fn info(&self) -> Info {
        Info::waits("await-addons", "wait for the add-ons to be updated").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let record = context.record();
        let mut workloads = workloads(&record);
        // Without a pod network no node is Ready, and only DaemonSets run.
        workloads.retain(|workload| record.spec.network.is_complete() || workload.title().starts_with("DaemonSet"));
        rolled_out(context, "the add-ons", &workloads).await
    }
}

/// No pod can be made in a namespace until it has this account.
pub struct AwaitAccount;

impl Step for AwaitAccount {
    fn info(&self) -> Info {
        Info::waits("await-account", "find the default ServiceAccount")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let accounts = Api::<ServiceAccount>::namespaced(context.api()?, "default");
        let exists = |account: Option<&ServiceAccount>| {
            account.map(drop).ok_or_else(|| "the controller manager has not made it".to_owned())
        };
        context.env.wait("the default service account", 120).object(accounts, "default", exists).await
    }
}
