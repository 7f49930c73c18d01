//! Short-lived pods that test things from inside the cluster, and are always deleted.
//!
//! They run busybox scripts, since they must work in any cluster and beside any image, where there is no agent.

mod network;
mod prober;
mod volumes;

use std::sync::atomic::Ordering;
use std::time::Duration;

use self::prober::{POLL, Prober, STOPPING};
use super::api::Api;
use crate::facts::Facts;

static PROBING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// For a program that is about to exit. It returns once the probe pods are deleted.
pub async fn stop_probes() {
    STOPPING.store(true, Ordering::Relaxed);
    let _ = tokio::time::timeout(Duration::from_secs(15), PROBING.lock()).await;
}

pub async fn run(facts: &mut Facts, api: Api<'_>, image: &str) {
    let guard = PROBING.lock().await;
    let prober = Prober::new(api, image, &facts.objects);
    let probing = futures::future::join(network::probe(&prober, facts), volumes::probe(&prober, facts));
    // A pod that is being created just then gets a moment to appear, so that it can be deleted.
    let stopping = async {
        while !STOPPING.load(Ordering::Relaxed) {
            tokio::time::sleep(POLL).await;
        }
        tokio::time::sleep(20 * POLL).await;
    };
    let outcome = tokio::select! {
        outcome = probing => Some(outcome),
        () = stopping => None,
    };
    prober.delete_all(facts).await;
    drop(guard);
    let Some((network, volumes)) = outcome.filter(|_| !STOPPING.load(Ordering::Relaxed)) else {
        return std::future::pending().await;
    };
    network::state(facts, network);
    volumes::state(facts, volumes);
}
