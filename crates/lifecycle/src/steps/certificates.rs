//! A control plane's certificates and kubeconfigs, which kubeadm signs with the cluster's authorities.

use kw_host::Command;

use super::Site;
use crate::Result;
use crate::render::kubeadm;

pub async fn issue(site: &Site<'_>) -> Result<()> {
    let view = site.view()?;
    let component = view.certificates();
    if !site.needs(&component) {
        return Ok(());
    }
    site.host.write(&site.context.secrets()?.control_plane_files()?).await?;
    let command = Command::script("issue-certificates", include_str!("certificates.sh"));
    site.host.run(&command.arg(view.payload.program("kubeadm")).arg(kubeadm::CONFIG)).await?;
    site.mark(&[&component]).await
}
