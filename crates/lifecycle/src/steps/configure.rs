//! The services that the kubelet stands on.

use kw_host::{Command, File};

use super::{NodeSession, firewall};
use crate::render::edits::{Merged, merge_toml};
use crate::render::registries::{LOGINS, logins_file};
use crate::render::runtime::CONTAINERD_CONFIG;
use crate::render::{Change, Component, proxy};
use crate::{Error, Result};

const CONTAINERD_BASE: &str = "/etc/kubewright/base/containerd.toml";

pub async fn run(site: &NodeSession<'_>, warn: impl Fn(String)) -> Result<()> {
    let mut components = site.view()?.foundations();
    components.retain(|component| component.change(&site.facts) != Change::None);
    let mut files = changed_files(site, &components);
    if let Some(config) = files.iter_mut().find(|file| file.path == CONTAINERD_CONFIG) {
        let base = File { path: CONTAINERD_BASE.to_owned(), ..config.clone() };
        if site.facts.files.contains(CONTAINERD_CONFIG) {
            config.content = with_others_settings(site, &config.content, warn).await?.into();
        }
        files.push(base);
    }
    if components.iter().any(|component| component.made.contains(&LOGINS)) {
        files.push(logins_file(&site.record, &*site.context.secrets()?));
    }
    if components.iter().any(|component| site.needs(component) && component.made.contains(&proxy::FILE)) {
        files.push(proxy::file(&site.record, &*site.context.secrets()?));
    }
    apply(site, &components, &files).await
}

/// A GPU operator, for one, adds its runtime to containerd's file.
async fn with_others_settings(site: &NodeSession<'_>, ours: &[u8], warn: impl Fn(String)) -> Result<String> {
    let (base, live) = futures::try_join!(site.host.read(CONTAINERD_BASE), site.host.read(CONTAINERD_CONFIG))?;
    let [base, live] = [&base, &live].map(|bytes| bytes.as_deref().map(String::from_utf8_lossy));
    let Merged { result, overruled } =
        merge_toml(base.as_deref(), &live.unwrap_or_default(), &String::from_utf8_lossy(ours)).map_err(|reason| {
            Error::failed(format!("{CONTAINERD_CONFIG} cannot be read: {reason}"), "repair or remove that file")
        })?;
    if !overruled.is_empty() && base.is_some() {
        warn(format!(
            "in {CONTAINERD_CONFIG} on {}, our new values replace your edits of {}",
            site.node.name,
            overruled.join(", ")
        ));
    }
    Ok(result)
}

/// Whatever its mark says, so that this also undoes edits.
pub async fn proxy(site: &NodeSession<'_>) -> Result<()> {
    let component = site.view()?.api_proxy();
    apply(site, std::slice::from_ref(&component), &component.files).await?;
    if site.needs(&component) { Ok(()) } else { reload_proxy(site).await }
}

fn changed_files(site: &NodeSession, components: &[Component]) -> Vec<File> {
    components.iter().filter(|component| site.needs(component)).flat_map(|component| component.files.clone()).collect()
}

/// Only what names the cluster's members. Nothing is restarted: HAProxy reloads, and keeps its connections.
pub async fn members(site: &NodeSession<'_>) -> Result<()> {
    let mut components = site.view()?.membership();
    components.retain(|component| site.needs(component));
    apply(site, &components, &changed_files(site, &components)).await
}

pub async fn reload_proxy(site: &NodeSession<'_>) -> Result<()> {
    site.host.run(&Command::new("systemctl").args(["reload", "kubewright-api-proxy.service"])).await?;
    Ok(())
}

async fn apply(site: &NodeSession<'_>, components: &[Component], files: &[File]) -> Result<()> {
    let components: Vec<&Component> = components.iter().collect();
    if components.is_empty() {
        return Ok(());
    }
    site.host.write(files).await?;
    if components.iter().any(|component| component.name == "firewall-members") {
        site.host.run(&firewall::script("members")).await?;
    }
    site.activate(&components).await?;
    // containerd reads its registries' files for each pull, and CRI-O only when it is told to.
    if site.facts.active_units.contains("crio") && components.iter().any(|component| component.name == "registries") {
        const RELOAD: &str = r#"process=$(systemctl show --property MainPID --value crio.service); [ "$process" = 0 ] || kill -s HUP "$process""#;
        site.host.run(&Command::script("reload-crio", RELOAD)).await?;
    }
    site.mark(&components).await
}
