//! A control plane's certificates and kubeconfigs, which kubeadm signs with the cluster's authorities.

use kw_host::Command;

use super::NodeSession;
use crate::pki::ENCRYPTION_CONFIG;
use crate::render::kubeadm;
use crate::{Context, Result};

pub async fn issue(site: &NodeSession<'_>) -> Result<()> {
    let view = site.view()?;
    let component = view.certificates();
    if !site.needs(&component) {
        return Ok(());
    }
    let mut files = site.context.secrets()?.control_plane_files()?;
    // The operator may have put newer keys in it, and the Secrets under them.
    files.retain(|file| file.path != ENCRYPTION_CONFIG || !site.facts.files.contains(ENCRYPTION_CONFIG));
    files.extend(site.inheritance().await?.files());
    site.host.write(&files).await?;
    let command = Command::script("issue-certificates", include_str!("certificates.sh"));
    let arguments = [&view.payload.program("kubeadm"), kubeadm::CONFIG, &kubeadm::all_but_certificates(view.payload)];
    site.host.run(&command.args(arguments)).await?;
    site.mark(&[&component]).await
}

/// Only the files. Given its documents, kubeadm needs no API for this.
pub async fn renew(site: &NodeSession<'_>) -> Result<()> {
    let kubeadm =
        Command::new("flock").args(["/run/kubewright-certificates.lock", &site.view()?.payload.program("kubeadm")]);
    site.host.run(&kubeadm.args(["certs", "renew", "all", "--config", kubeadm::CONFIG])).await?;
    issue(site).await
}

/// The kubeconfigs are marked as out of date first, so that a later command refreshes them if this one is killed.
pub fn renew_admin(context: &Context) -> Result<()> {
    context.amend(|record| record.exported_server = Some(String::new()))?;
    context.replace_secrets(context.secrets()?.as_ref().clone().with_new_admin()?)
}
