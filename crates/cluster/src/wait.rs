//! Waits, each with a name and a deadline, and able to say what it last saw.

use std::fmt::Debug;
use std::sync::Mutex;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use crate::error::with_causes;
use crate::{Error, Result};

/// What a wait has seen in place of what it waits for.
pub type NotReady = String;

pub struct Wait {
    what: String,
    limit: Duration,
    seen: Mutex<String>,
}

impl Wait {
    pub fn new(what: String, limit: Duration) -> Self {
        Self { what, limit, seen: Mutex::new("no answer".to_owned()) }
    }

    /// For a program that does the waiting on a node.
    pub fn seconds(&self) -> u64 {
        self.limit.as_secs().max(1)
    }

    pub fn expired(&self, seen: impl Into<String>) -> Error {
        Error::Timeout { what: self.what.clone(), seconds: self.seconds(), seen: seen.into() }
    }

    pub async fn on<T>(&self, event: impl Future<Output = T>) -> Result<T> {
        let outcome = tokio::time::timeout(self.limit, event).await;
        outcome.map_err(|_| self.expired(self.seen.lock().expect("never held across a panic").clone()))
    }

    /// Watches the object of this name, which may be absent, until `check` is content.
    pub async fn object<K, T>(
        &self,
        api: Api<K>,
        name: &str,
        check: impl Fn(Option<&K>) -> Result<T, NotReady>,
    ) -> Result<T>
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        self.on(async {
            let mut versions = watcher::watch_object(api, name).boxed();
            loop {
                match versions.next().await.expect("a watcher never ends") {
                    Ok(object) => match check(object.as_ref()) {
                        Ok(value) => return value,
                        Err(seen) => self.saw(seen),
                    },
                    Err(error) => {
                        self.saw(with_causes(&error));
                        tokio::time::sleep(Duration::from_millis(250)).await;
                    }
                }
            }
        })
        .await
    }

    /// Asks again and again. Only for what sends no event, such as a health endpoint.
    pub async fn poll<T, F: Future<Output = Result<T, NotReady>>>(
        &self,
        pause: Duration,
        check: impl Fn() -> F,
    ) -> Result<T> {
        self.poll_after(async {}, pause, check).await
    }

    /// As [`Self::poll`], once `first` has ended. One deadline covers both.
    pub async fn poll_after<T, F: Future<Output = Result<T, NotReady>>>(
        &self,
        first: impl Future,
        pause: Duration,
        check: impl Fn() -> F,
    ) -> Result<T> {
        self.on(async {
            first.await;
            loop {
                match check().await {
                    Ok(value) => return value,
                    Err(seen) => self.saw(seen),
                }
                tokio::time::sleep(pause).await;
            }
        })
        .await
    }

    fn saw(&self, seen: String) {
        *self.seen.lock().expect("never held across a panic") = seen;
    }
}
