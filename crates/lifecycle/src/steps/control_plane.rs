//! The static pods of the API server, the controller manager and the scheduler.

use kw_host::Command;

use super::Site;
use crate::Result;
use crate::render::kubeadm;

pub async fn write(site: &Site<'_>) -> Result<()> {
    let view = site.view()?;
    let component = view.control_plane();
    if !site.needs(&component) {
        return Ok(());
    }
    let command = Command::script("write-control-plane", include_str!("control-plane.sh"));
    let command = command.arg(view.payload.program("kubeadm")).arg(kubeadm::CONFIG);
    site.context.env.wait("the kubelet to take up the new manifests", 180).on(site.host.run(&command)).await??;
    site.mark(&[&component]).await
}
