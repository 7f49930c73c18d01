//! The services that the kubelet stands on.

use kw_host::{Command, File};

use super::{Site, firewall};
use crate::Result;
use crate::render::{Change, Component};

pub async fn run(site: &Site<'_>) -> Result<()> {
    let mut components = site.view()?.foundations();
    components.retain(|component| component.change(&site.facts) != Change::None);
    apply(site, &components).await
}

/// Only what names the cluster's members. Nothing is restarted: HAProxy reloads, and keeps its connections.
pub async fn members(site: &Site<'_>) -> Result<()> {
    let mut components = site.view()?.membership();
    components.retain(|component| site.needs(component));
    apply(site, &components).await
}

pub async fn reload_proxy(site: &Site<'_>) -> Result<()> {
    site.host.run(&Command::new("systemctl").args(["reload", "kubewright-api-proxy.service"])).await?;
    Ok(())
}

async fn apply(site: &Site<'_>, components: &[Component]) -> Result<()> {
    let components: Vec<&Component> = components.iter().collect();
    if components.is_empty() {
        return Ok(());
    }
    let files: Vec<File> = components
        .iter()
        .filter(|component| site.needs(component))
        .flat_map(|component| component.files.clone())
        .collect();
    site.host.write(&files).await?;
    if components.iter().any(|component| component.name == "firewall-members") {
        site.host.run(&firewall::script("members")).await?;
    }
    site.activate(&components).await?;
    site.mark(&components).await
}
