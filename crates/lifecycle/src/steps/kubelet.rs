//! The kubelet: its credentials, its settings and its service.

use kw_host::{Command, File};

use super::Site;
use crate::Result;
use crate::render::node::KUBELET_CERTIFICATE;
use crate::render::{Change, kubeadm};

const FIRST_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-first.pem";

pub async fn start(site: &Site<'_>) -> Result<()> {
    let view = site.view()?;
    let component = view.kubelet();
    match component.change(&site.facts) {
        Change::None => return Ok(()),
        Change::Start => return site.activate(&[&component]).await,
        Change::Write => {}
    }
    let secrets = site.context.secrets()?;
    let mut files = component.files.clone();
    files.push(File::public("/etc/kubernetes/pki/ca.crt", secrets.cluster_authority.certificate.as_str()));
    if !site.facts.files.contains(KUBELET_CERTIFICATE) {
        // Signing it here spares the node a token and a round of approvals.
        let credential = secrets.kubelet(&site.node.name)?;
        files.push(File::private(FIRST_CERTIFICATE, credential.certificate + credential.key.expose()));
    }
    site.host.write(&files).await?;
    let command = Command::script("start-kubelet", include_str!("kubelet.sh"));
    site.host
        .run(&command.args([&view.payload.program("kubeadm"), kubeadm::CONFIG, FIRST_CERTIFICATE, KUBELET_CERTIFICATE]))
        .await?;
    site.mark(&[&component]).await
}
