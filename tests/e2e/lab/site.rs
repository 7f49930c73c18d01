//! A cluster on hosts that several scenarios share, as it goes through the years.

use std::sync::Mutex;

use anyhow::Result;

use super::hosts::{self, Host};
use super::{Cluster, Run, User};

#[derive(Clone)]
pub struct Site {
    pub cluster: Cluster,
    pub control_planes: [Host; 3],
    pub workers: [Host; 2],
}

static SITE: Mutex<Option<Site>> = Mutex::new(None);

fn kept() -> std::sync::MutexGuard<'static, Option<Site>> {
    SITE.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// A kubewright cluster file, which names no version.
pub fn file(control_planes: &[Host], workers: &[Host]) -> String {
    let entry = |role: &str, host: &Host| format!("- {{role: {role}, host: {}}}\n", host.address);
    let nodes = control_planes
        .iter()
        .map(|host| entry("control-plane", host))
        .chain(workers.iter().map(|host| entry("worker", host)));
    format!(
        "apiVersion: kubewright/v1\nkind: Cluster\nname: site\nssh: {{password: lab}}\nnodes:\n{}",
        nodes.collect::<String>()
    )
}

/// Three control planes and two workers, created at 1.33.4 from the user's `site.yaml`.
pub fn site() -> Result<Site> {
    if let Some(site) = kept().clone() {
        return Ok(site);
    }
    let (user, control_planes, workers) = (User::new()?, hosts::start("")?, hosts::start("")?);
    user.write("site.yaml", file(&control_planes, &workers))?;
    user.kubewright("create cluster -f site.yaml --kubernetes-version 1.33.4").ok()?;
    Ok(kept().insert(Site { cluster: Cluster { user, name: "site" }, control_planes, workers }).clone())
}

pub(super) fn forget() {
    kept().take();
}
