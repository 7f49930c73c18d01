//! Proving that PVCs bind, by binding one of each StorageClass and taking it away again.

use k8s_openapi::api::core::v1::{Event, PersistentVolume, PersistentVolumeClaim};
use kube::api::{ListParams, Patch};
use kw_cluster::applied::rolled_out;
use kw_spec::ClassName;

use super::driver::DRIVER;
use super::{LOCAL_CLASS, SHARED_CLASS};
use crate::prelude::*;

pub struct AwaitStorage;

impl Step for AwaitStorage {
    fn info(&self) -> Info {
        Info::waits("await-storage", "bind a PVC of each StorageClass")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let classes =
            [LOCAL_CLASS].into_iter().chain(context.state().profile().has_shared_directory.then_some(SHARED_CLASS));
        try_join_all(classes.map(|class| try_class(context, class))).await.map(drop)
    }
}

/// For a StorageClass on NFS.
pub struct ProveClass {
    pub class: ClassName,
    /// Otherwise a StorageClass that does not work is only warned of.
    pub is_required: bool,
}

impl Step for ProveClass {
    fn info(&self) -> Info {
        Info::waits("await-class", format!("bind a PVC of StorageClass {}", self.class)).long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        match prove(task.context, &self.class).await {
            Err(error) if !self.is_required => {
                task.warn(format!("StorageClass {} does not work yet: {error}", self.class))
            }
            proved => proved?,
        }
        Ok(())
    }
}

const NAMESPACE: &str = "kube-system";
const LABEL: &str = "kubewright/probe";

async fn prove(context: &Context, class: &ClassName) -> Result<()> {
    let state = context.state();
    let mut driver = super::objects(&state, state.packages()?);
    driver.retain(|object| object.is_workload() && object.title().contains("kubewright-nfs"));
    rolled_out(context, "the NFS driver", &driver).await?;
    try_class(context, class.as_str()).await
}

async fn try_class(context: &Context, class: &str) -> Result<()> {
    let claims = Api::<PersistentVolumeClaim>::namespaced(context.api()?, NAMESPACE);
    let bound = bind(context, &claims, class).await;
    // By label, so that an interrupted run's PVCs go too.
    let own = ListParams::default().labels(&format!("{LABEL}={class}"));
    let removed = claims.delete_collection(&Default::default(), &own).await;
    let volume = bound?;
    removed.doing("remove the test PVC")?;

    let api = Api::<PersistentVolume>::all(context.api()?);
    let wait = context.env.wait("the test PVC's volume to be removed", 60);
    let gone = |volume: Option<&PersistentVolume>| {
        volume.map_or(Ok(()), |volume| Err(format!("{} is still there", volume.name_any())))
    };
    wait.object(api, &volume, gone).await
}

/// Returns the volume's name.
async fn bind(context: &Context, claims: &Api<PersistentVolumeClaim>, class: &str) -> Result<String> {
    let claim = json!({
        "metadata": {
            "generateName": format!("kubewright-probe-{class}-"),
            "labels": { LABEL: class },
            // What the scheduler would do for the PVC's first pod.
            "annotations": { "volume.kubernetes.io/selected-node": context.serving()?.name },
        },
        "spec": { "storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } },
    });
    let claim = serde_json::from_value(claim).expect("the claim has the fields of one");
    let name = claims.create(&Default::default(), &claim).await.doing("create a test PVC")?.name_any();
    let volume = |claim: Option<&PersistentVolumeClaim>| {
        let bound =
            claim.filter(|claim| claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound"));
        bound.and_then(|claim| claim.spec.as_ref()?.volume_name.clone()).ok_or_else(|| "the PVC is pending".to_owned())
    };
    let wait = context.env.wait(format!("a PVC of StorageClass {class} to bind"), 120);
    let about = ListParams::default().fields(&format!("involvedObject.name={name}"));
    let events = Api::<Event>::namespaced(context.api()?, NAMESPACE);
    let said = async || events.list(&about).await.into_iter().flatten();
    // What a server has refused once, it will refuse again.
    let refusal = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let is_ours = |event: &Event| {
                event.type_.as_deref() == Some("Warning") && event.reporting_component.as_deref() == Some(DRIVER)
            };
            if let Some(message) = said().await.find(is_ours).and_then(|event| event.message) {
                return Error::failed(message, "correct that, and run the same command again");
            }
        }
    };
    let outcome = tokio::select! {
        bound = wait.object(claims.clone(), &name, volume) => bound,
        refused = refusal => Err(refused),
    };
    match outcome {
        Err(Error::Timeout { seen, .. }) => {
            let messages = said().await.filter_map(|event| event.message);
            Err(wait.expired(std::iter::once(seen).chain(messages).collect::<Vec<_>>().join("\n")))
        }
        Err(other) => Err(other),
        Ok(volume) => {
            // The user may have made the StorageClass retain its volumes.
            let delete = Patch::Merge(json!({ "spec": { "persistentVolumeReclaimPolicy": "Delete" } }));
            let patched =
                Api::<PersistentVolume>::all(context.api()?).patch(&volume, &Default::default(), &delete).await;
            patched.doing("mark a test volume for removal").map(|_| volume)
        }
    }
}
