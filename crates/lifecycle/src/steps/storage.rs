//! Proving that claims bind, by binding one of each class and taking it away again.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Event, PersistentVolume, PersistentVolumeClaim};
use kube::api::{ListParams, Patch};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::api::Answer;
use crate::render::addons::{LOCAL_CLASS, SHARED_CLASS};
use crate::{Context, Error, Result};

const NAMESPACE: &str = "kube-system";
const LABEL: &str = "kubewright/probe";

pub async fn probe(context: &Context) -> Result<()> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(context.api()?, NAMESPACE);
    let classes = [LOCAL_CLASS].into_iter().chain(context.record().local.is_some().then_some(SHARED_CLASS));
    let bound = try_join_all(classes.map(|class| bind(context, &claims, class))).await;
    // By label, so that an interrupted run's claims go too.
    let removed = claims.delete_collection(&Default::default(), &ListParams::default().labels(LABEL)).await;
    let volumes = bound?;
    removed.doing("remove the probing claims")?;

    let api = Api::<PersistentVolume>::all(context.api()?);
    let wait = context.env.wait("the probing claims' volumes to be removed", 60);
    let gone = |volume: Option<&PersistentVolume>| {
        volume.map_or(Ok(()), |volume| Err(format!("{} is still there", volume.name_any())))
    };
    try_join_all(volumes.iter().map(|name| wait.object(api.clone(), name, gone))).await.map(drop)
}

/// Returns the volume's name.
async fn bind(context: &Context, claims: &Api<PersistentVolumeClaim>, class: &str) -> Result<String> {
    let claim = json!({
        "metadata": {
            "generateName": format!("kubewright-probe-{class}-"),
            "labels": { LABEL: "" },
            // What the scheduler would do for the claim's first pod.
            "annotations": { "volume.kubernetes.io/selected-node": context.serving()?.name },
        },
        "spec": { "storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } },
    });
    let claim = serde_json::from_value(claim).expect("the claim has the fields of one");
    let name = claims.create(&Default::default(), &claim).await.doing("make a probing claim")?.name_any();
    let volume = |claim: Option<&PersistentVolumeClaim>| {
        let bound =
            claim.filter(|claim| claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound"));
        bound
            .and_then(|claim| claim.spec.as_ref()?.volume_name.clone())
            .ok_or_else(|| "the claim is pending".to_owned())
    };
    let wait = context.env.wait(format!("a claim of class {class} to bind"), 120);
    match wait.object(claims.clone(), &name, volume).await {
        Err(Error::Timeout { seen, .. }) => {
            let about = ListParams::default().fields(&format!("involvedObject.name={name}"));
            let events = Api::<Event>::namespaced(context.api()?, NAMESPACE).list(&about).await;
            let messages = events.into_iter().flatten().filter_map(|event| event.message);
            Err(wait.expired(std::iter::once(seen).chain(messages).collect::<Vec<_>>().join("\n")))
        }
        Err(other) => Err(other),
        Ok(volume) => {
            // The user may have made the class retain its volumes.
            let delete = Patch::Merge(json!({ "spec": { "persistentVolumeReclaimPolicy": "Delete" } }));
            let patched =
                Api::<PersistentVolume>::all(context.api()?).patch(&volume, &Default::default(), &delete).await;
            patched.doing("mark a probing volume for removal").map(|_| volume)
        }
    }
}
