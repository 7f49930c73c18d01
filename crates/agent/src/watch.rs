//! Local copies of API objects, and a loop that acts whenever they change.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::reflector::{self, Store};
use kube::runtime::utils::Backoff;
use kube::runtime::watcher::DefaultBackoff;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

/// How soon a failed round is repeated, and how soon any round is, to undo outside changes.
const RETRY: Duration = Duration::from_secs(5);
const RESYNC: Duration = Duration::from_secs(60);

pub trait Watched: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Watched for K {}

/// The usual pauses grow to a minute. New pods wait for these watches, so after an outage that is too long.
#[derive(Default)]
struct CappedBackoff(DefaultBackoff);

impl Iterator for CappedBackoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.0.next().map(|pause| pause.min(RETRY))
    }
}

impl Backoff for CappedBackoff {
    fn reset(&mut self) {
        self.0.reset();
    }
}

pub struct Watches {
    pub client: Client,
    changed: Arc<Notify>,
}

impl Watches {
    pub fn in_cluster() -> anyhow::Result<Self> {
        let client = Client::try_from(kube::Config::incluster_env()?)?;
        Ok(Self { client, changed: Arc::default() })
    }

    /// Watches whose changes start rounds of their own.
    pub fn apart(&self) -> Self {
        Self { client: self.client.clone(), changed: Arc::default() }
    }

    /// All objects of a kind, kept current. Returns once they have been listed.
    pub async fn all<K: Watched>(&self) -> anyhow::Result<Store<K>> {
        self.slimmed(|_| ()).await
    }

    /// As [`Self::all`], with what `slim` leaves of each.
    pub async fn slimmed<K: Watched>(&self, slim: fn(&mut K)) -> anyhow::Result<Store<K>> {
        self.watch(watcher::Config::default(), slim).await
    }

    /// As [`Self::all`], for those that a label selector matches.
    pub async fn labelled<K: Watched>(&self, selector: &str) -> anyhow::Result<Store<K>> {
        self.watch(watcher::Config::default().labels(selector), |_| ()).await
    }

    async fn watch<K: Watched>(&self, config: watcher::Config, slim: fn(&mut K)) -> anyhow::Result<Store<K>> {
        let (store, writer) = reflector::store();
        let changed = self.changed.clone();
        let events = watcher(Api::<K>::all(self.client.clone()), config)
            .backoff(CappedBackoff::default())
            .modify(|object| object.managed_fields_mut().clear())
            .modify(slim)
            .reflect(writer);
        tokio::spawn(events.for_each(move |event| {
            match event {
                Ok(_) => changed.notify_one(),
                Err(error) => tracing::warn!("watching {}: {error}", K::plural(&())),
            }
            std::future::ready(())
        }));
        store.wait_until_ready().await?;
        Ok(store)
    }

    /// Waits for the next round. Changes that came during the last one count.
    pub async fn next_round(&self, last_succeeded: bool) {
        let _ = tokio::time::timeout(if last_succeeded { RESYNC } else { RETRY }, self.changed.notified()).await;
    }
}
