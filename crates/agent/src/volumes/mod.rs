//! The provisioner: a folder and a PersistentVolume for each claim, and their removal.

mod folders;
mod objects;

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Context;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, Patch, Preconditions};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use self::folders::{Folders, Removal};
use self::objects::{FINALIZER, Fate};
use crate::watch::Watches;

#[derive(Debug, clap::Args)]
pub struct Settings {
    /// Serve claims for this node's own disk. Without it, serve claims for the folder that all nodes share.
    #[arg(long)]
    node: Option<String>,
    /// The folder of volumes, as this process sees it.
    #[arg(long)]
    root: PathBuf,
    /// The same folder, as nodes see it.
    #[arg(long)]
    node_path: PathBuf,
}

struct Provisioner {
    settings: Settings,
    folders: Folders,
    api: Api<PersistentVolume>,
    volumes: Store<PersistentVolume>,
    events: Recorder,
    /// The last complaint about each object, so that retries don't repeat it.
    complaints: HashMap<String, String>,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    if settings.node.is_some() {
        // Volumes are open to every user of a pod, so keep the node's own users out of the way to them.
        std::fs::set_permissions(&settings.root, PermissionsExt::from_mode(0o700))
            .context("closing the volumes' folder")?;
    }
    let watches = Watches::in_cluster()?;
    let (claims, volumes, classes) = tokio::try_join!(
        watches.all::<PersistentVolumeClaim>(),
        watches.all::<PersistentVolume>(),
        watches.all::<StorageClass>()
    )?;
    let mut provisioner = Provisioner {
        folders: Folders::new(settings.root.clone()),
        api: Api::all(watches.client.clone()),
        events: Recorder::new(watches.client.clone(), settings.provisioner().into()),
        complaints: HashMap::new(),
        volumes,
        settings,
    };
    loop {
        let earlier = std::mem::take(&mut provisioner.complaints);
        // Removals go first, so that a claim that is made again can have its old folder's name.
        for volume in provisioner.volumes.state() {
            let outcome = provisioner.reclaim(&volume).await;
            provisioner.complain(&*volume, "VolumeFailedDelete", outcome, &earlier).await;
        }
        for claim in claims.state() {
            let class =
                claim.spec.as_ref().and_then(|spec| classes.get(&ObjectRef::new(spec.storage_class_name.as_ref()?)));
            if let Some(class) = class.filter(|class| provisioner.settings.serves(&claim, class)) {
                let outcome = provisioner.provision(&claim, &class).await;
                provisioner.complain(&*claim, "ProvisioningFailed", outcome, &earlier).await;
            }
        }
        watches.next_round(provisioner.complaints.is_empty()).await;
    }
}

impl Provisioner {
    async fn provision(&self, claim: &PersistentVolumeClaim, class: &StorageClass) -> anyhow::Result<()> {
        let exists = |name: &str| self.volumes.get(&ObjectRef::new(name)).is_some();
        let name = objects::volume_name(claim);
        if exists(&name) {
            return Ok(());
        }
        self.settings.check(claim, class)?;
        let namespace = claim.namespace().unwrap_or_default();
        let folder = self.folders.make(&namespace, &claim.name_any(), &name, &exists)?;
        match self.api.create(&Default::default(), &self.settings.volume(claim, class, &folder)?).await {
            Err(kube::Error::Api(status)) if status.code == 409 => return Ok(()),
            created => created.context("creating the volume")?,
        };
        let mut note = format!("the volume is the folder {}", self.settings.node_path.join(&folder).display());
        if folder != format!("{namespace}/{}", claim.name_any()) {
            note += ", since the claim's own name is taken there by other data";
        }
        self.tell(claim, EventType::Normal, "ProvisioningSucceeded", note).await;
        Ok(())
    }

    async fn reclaim(&self, seen: &PersistentVolume) -> anyhow::Result<()> {
        if self.settings.fate(seen) == Fate::Stays {
            return Ok(());
        }
        // Our copy may be behind, and a policy that was just changed to Retain must hold.
        let name = seen.name_any();
        let Some(volume) = self.api.get_opt(&name).await? else { return Ok(()) };
        match self.settings.fate(&volume) {
            Fate::Stays => return Ok(()),
            Fate::LeavesData => {}
            Fate::GoesWith(folder) => {
                let (folders, owner, doomed) = (self.folders.clone(), name.clone(), folder.clone());
                if let Removal::NotOurs = tokio::task::spawn_blocking(move || folders.remove(&doomed, &owner)).await?? {
                    let note =
                        format!("{folder} is not the folder that was made for this volume, so it was left alone");
                    self.tell(&volume, EventType::Warning, "FolderKept", note).await;
                }
                let preconditions = Some(Preconditions { uid: volume.uid(), resource_version: None });
                gone_is_fine(self.api.delete(&name, &DeleteParams { preconditions, ..Default::default() }).await)?;
            }
        }
        let release = Patch::Strategic(json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [FINALIZER] } }));
        gone_is_fine(self.api.patch(&name, &Default::default(), &release).await)
    }

    async fn complain(
        &mut self,
        object: &impl Resource<DynamicType = ()>,
        reason: &str,
        outcome: anyhow::Result<()>,
        earlier: &HashMap<String, String>,
    ) {
        let Err(error) = outcome else { return };
        let (uid, note) = (object.uid().unwrap_or_default(), format!("{error:#}"));
        if earlier.get(&uid) != Some(&note) {
            self.tell(object, EventType::Warning, reason, note.clone()).await;
        }
        self.complaints.insert(uid, note);
    }

    async fn tell(&self, object: &impl Resource<DynamicType = ()>, type_: EventType, reason: &str, note: String) {
        tracing::info!("{}: {note}", object.name_any());
        let event = Event {
            type_,
            reason: reason.to_owned(),
            note: Some(note),
            action: "Provision".to_owned(),
            secondary: None,
        };
        if let Err(error) = self.events.publish(&event, &object.object_ref(&())).await {
            tracing::warn!("publishing an event: {error}");
        }
    }
}

fn gone_is_fine<T>(outcome: kube::Result<T>) -> anyhow::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => Ok(other.map(drop)?),
    }
}
