//! The provisioner: a directory and a PersistentVolume for each PVC, and their removal.

pub mod local;
pub mod nfs;
mod objects;
mod volume_dirs;

pub use self::volume_dirs::VolumeDirs;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, Patch, Preconditions};
use kube::runtime::events::{EventType, Recorder};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use self::objects::{FINALIZER, Identity, Reclaim};
use crate::watch::Watches;

/// Where volumes' directories are.
pub trait Backend {
    /// Whether one volume's work may go on beside another's, as it must where a server can be slow.
    const CONCURRENT: bool;

    fn identity(&self) -> Identity<'_>;

    /// `exists` says whether the cluster has a volume of a given name.
    async fn make(
        &self,
        pvc: &PersistentVolumeClaim,
        class: &StorageClass,
        exists: &dyn Fn(&str) -> bool,
    ) -> Result<Provisioned>;

    /// Says why, if the data was left alone.
    async fn remove(&self, volume: &PersistentVolume, dir: &str) -> Result<Option<String>>;
}

pub struct Provisioned {
    /// What [`Backend::remove`] will be given.
    dir: String,
    /// The fields of the volume's spec that say where it is.
    source: Value,
    note: String,
}

enum Job {
    Reclaim(Arc<PersistentVolume>),
    Provision(Arc<PersistentVolumeClaim>, Arc<StorageClass>),
}

impl Job {
    fn object(&self) -> ObjectReference {
        match self {
            Self::Reclaim(volume) => volume.object_ref(&()),
            Self::Provision(pvc, _) => pvc.object_ref(&()),
        }
    }
}

struct Provisioner<B> {
    backend: B,
    api: Api<PersistentVolume>,
    volumes: Store<PersistentVolume>,
    events: Recorder,
    /// The last complaint about each object, by its uid, so that retries don't repeat it.
    last_errors: RefCell<HashMap<Option<String>, String>>,
}

pub async fn run<B: Backend>(backend: B) -> Result<()> {
    let watches = Watches::in_cluster()?;
    let (pvcs, volumes, classes) = tokio::try_join!(
        watches.all::<PersistentVolumeClaim>(),
        watches.all::<PersistentVolume>(),
        watches.all::<StorageClass>()
    )?;
    let provisioner = Provisioner {
        api: Api::all(watches.client.clone()),
        events: Recorder::new(watches.client.clone(), backend.identity().provisioner.into()),
        last_errors: RefCell::default(),
        volumes,
        backend,
    };
    let (identity, mut running, mut busy) = (provisioner.backend.identity(), FuturesUnordered::new(), HashSet::new());
    loop {
        // Removals go first, so that a PVC that is made again can have its old directory's name.
        let ended =
            provisioner.volumes.state().into_iter().filter(|volume| identity.reclaim(volume) != Reclaim::Nothing);
        let waiting = pvcs.state().into_iter().filter_map(|pvc| {
            let class = classes.get(&ObjectRef::new(pvc.spec.as_ref()?.storage_class_name.as_ref()?))?;
            identity.serves(&pvc, &class).then_some(Job::Provision(pvc, class))
        });
        let jobs: Vec<Job> = ended.map(Job::Reclaim).chain(waiting).collect();
        provisioner.last_errors.borrow_mut().retain(|uid, _| jobs.iter().any(|job| job.object().uid == *uid));
        let mut next_round = std::pin::pin!(watches.next_round(jobs.is_empty()));
        for job in jobs {
            if !B::CONCURRENT {
                provisioner.work(job).await;
            } else if busy.insert(job.object().uid) {
                running.push(provisioner.work(job));
            }
        }
        loop {
            tokio::select! {
                Some(uid) = running.next() => drop(busy.remove(&uid)),
                () = &mut next_round => break,
            }
        }
    }
}

impl<B: Backend> Provisioner<B> {
    /// Returns the object's uid.
    async fn work(&self, job: Job) -> Option<String> {
        let object = job.object();
        let (reason, outcome) = match &job {
            Job::Reclaim(volume) => ("VolumeFailedDelete", self.reclaim(&volume.name_any()).await),
            Job::Provision(pvc, class) => ("ProvisioningFailed", self.provision(pvc, class).await),
        };
        if let Err(note) = outcome.map_err(|error| format!("{error:#}")) {
            let earlier = self.last_errors.borrow_mut().insert(object.uid.clone(), note.clone());
            if earlier.as_ref() != Some(&note) {
                self.tell(&object, EventType::Warning, reason, note).await;
            }
        }
        object.uid
    }

    async fn provision(&self, pvc: &PersistentVolumeClaim, class: &StorageClass) -> Result<()> {
        let (identity, exists) =
            (self.backend.identity(), |name: &str| self.volumes.get(&ObjectRef::new(name)).is_some());
        if exists(&objects::volume_name(pvc)) {
            return Ok(());
        }
        identity.check(pvc, class)?;
        let made = self.backend.make(pvc, class, &exists).await?;
        match self.api.create(&Default::default(), &identity.volume(pvc, class, &made)?).await {
            Err(kube::Error::Api(status)) if status.code == 409 => return Ok(()),
            created => created.context("creating the volume")?,
        };
        self.tell(&pvc.object_ref(&()), EventType::Normal, "ProvisioningSucceeded", made.note).await;
        Ok(())
    }

    async fn reclaim(&self, name: &str) -> Result<()> {
        // The watched copy may be stale, and a policy that was just changed to Retain must hold.
        let Some(volume) = self.api.get_opt(name).await? else { return Ok(()) };
        match self.backend.identity().reclaim(&volume) {
            Reclaim::Nothing => return Ok(()),
            Reclaim::ReleaseOnly => {}
            Reclaim::Delete(dir) => {
                if let Some(note) = self.backend.remove(&volume, &dir).await? {
                    self.tell(&volume.object_ref(&()), EventType::Warning, "FolderKept", note).await;
                }
                let preconditions = Some(Preconditions { uid: volume.uid(), resource_version: None });
                gone_is_fine(self.api.delete(name, &DeleteParams { preconditions, ..Default::default() }).await)?;
            }
        }
        let release = Patch::Strategic(json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [FINALIZER] } }));
        gone_is_fine(self.api.patch(name, &Default::default(), &release).await)
    }

    async fn tell(&self, object: &ObjectReference, type_: EventType, reason: &str, note: String) {
        crate::events::publish(&self.events, object, type_, ["Provision", reason], note).await;
    }
}

fn gone_is_fine<T>(outcome: kube::Result<T>) -> Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => Ok(other.map(drop)?),
    }
}
