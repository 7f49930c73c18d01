//! The static pods of the API server, the controller manager and the scheduler.

use kw_host::Command;
use serde_json::json;

use super::{Site, static_pods};
use crate::Result;
use crate::observe::manifests::Manifests;
use crate::render::kubeadm;

pub async fn write(site: &Site<'_>, warn: impl Fn(String)) -> Result<()> {
    let view = site.view()?;
    let component = view.control_plane();
    if !site.needs(&component) {
        return Ok(());
    }
    let found = Manifests::read(&*site.host, &kubeadm::phase(view.payload, &["control-plane", "all"])).await?;
    let wanted = static_pods::merged(&found, &site.inheritance().await?, site, warn)?;
    // Until the new mark is written, the old one would stand for manifests that are no longer there.
    let unfinished = site.facts.marks.contains_key(component.name).then(|| component.unfinished_mark(&site.facts));
    static_pods::install(site, &found, &wanted, unfinished.into_iter().chain(component.files.clone()).collect())
        .await?;
    let obsolete = component.obsolete(&site.facts);
    if !obsolete.is_empty() {
        site.host.run(&Command::new("rm").args(["-f", "--"]).args(obsolete)).await?;
    }
    site.mark(&[&component]).await
}

/// With etcd. A changed manifest makes a new pod, which unlike a killed one has no back-off to wait out.
pub async fn restart(site: &Site<'_>) -> Result<()> {
    let found = Manifests::read(&*site.host, &[]).await?;
    let mut wanted = found.live.clone();
    wanted.retain(|name, _| {
        ["etcd.yaml", "kube-apiserver.yaml", "kube-controller-manager.yaml", "kube-scheduler.yaml"].contains(&&**name)
    });
    let now = time::OffsetDateTime::now_utc().unix_timestamp_nanos().to_string();
    for (name, text) in &mut wanted {
        static_pods::edit(name, text, |pod| pod["metadata"]["annotations"]["kubewright/restarted"] = json!(now))?;
    }
    static_pods::install(site, &found, &wanted, Vec::new()).await
}
