//! The static pods of the API server, the controller manager and the scheduler.

use kw_host::Command;

use super::{NodeSession, static_pods};
use crate::Result;
use crate::observe::manifests::Manifests;
use crate::render::kubeadm;

pub async fn write(site: &NodeSession<'_>, warn: impl Fn(String)) -> Result<()> {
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

/// With etcd and the kubelet. Pods that are removed, unlike ones that are killed, have no back-off to wait out.
pub async fn stop(site: &NodeSession<'_>) -> Result<()> {
    const STOP: &str =
        r#"systemctl stop kubelet.service 2>/dev/null; "$1" remove-pods "$2" --control-plane --grace 10"#;
    let payload = site.view()?.payload;
    site.host
        .run(
            &Command::script("stop-control-plane", STOP)
                .args([payload.program("kubewright-agent"), payload.runtime_socket()]),
        )
        .await?;
    Ok(())
}

pub async fn restart(site: &NodeSession<'_>) -> Result<()> {
    let stopped = stop(site).await;
    start(site).await.and(stopped)
}

pub async fn start(site: &NodeSession<'_>) -> Result<()> {
    site.host.run(&Command::new("systemctl").args(["start", "kubelet.service"])).await?;
    Ok(())
}
