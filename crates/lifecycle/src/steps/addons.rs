//! What is installed through the API.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::api::{Answer, Object};
use crate::observe::{self, PHASES};
use crate::render::addons;
use crate::{Context, Result};

pub async fn apply(context: &Context) -> Result<()> {
    let record = context.record();
    apply_stale(context, &addons::objects(&record, record.payload()?)).await
}

/// Applies those that were last applied otherwise, or never.
pub async fn apply_stale(context: &Context, objects: &[Object]) -> Result<()> {
    let client = context.api()?;
    let applied = try_join_all(objects.iter().map(|object| object.applied(&client))).await?;
    let stale = objects
        .iter()
        .zip(applied)
        .filter(|(object, applied)| applied.as_ref() != Some(object.digest()))
        .map(|(object, _)| object);
    // A pod that starts before its permissions exist would back off.
    let (workloads, rest): (Vec<_>, Vec<_>) = stale.partition(|object| object.is_workload());
    for objects in [rest, workloads] {
        try_join_all(objects.iter().map(|object| object.apply(&client))).await?;
    }
    Ok(())
}

/// Does `work` unless the cluster has its mark, and then leaves that mark.
pub async fn once(
    context: &Context,
    (key, digest): (String, String),
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let client = context.api()?;
    if observe::phases(&client).await?.get(&key) == Some(&digest) {
        return Ok(());
    }
    work.await?;
    // Each phase is a field manager of its own, so that it leaves the others' keys alone.
    let params = PatchParams::apply(&format!("kubewright-{key}")).force();
    let mark = Patch::Apply(
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": PHASES }, "data": { key: digest } }),
    );
    let maps = Api::<ConfigMap>::namespaced(client, "kube-system");
    maps.patch(PHASES, &params, &mark).await.doing(format!("write ConfigMap {PHASES}")).map(drop)
}
