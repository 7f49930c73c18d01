//! The kubelet: its credentials, its settings and its service.

use kw_host::{Command, File};
use kw_spec::{Node, Role};

use super::{NodeSession, control_plane};
use crate::backup::Progress;
use crate::render::node::KUBELET_CERTIFICATE;
use crate::render::{Change, kubeadm};
use crate::{Context, Result};

const FIRST_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-first.pem";

pub async fn start(site: &NodeSession<'_>) -> Result<()> {
    let view = site.view()?;
    let component = view.kubelet();
    if let Some(restoring) = site.context.restoring.as_ref().filter(|_| site.node.role == Role::ControlPlane) {
        restoring.advance(Progress::Started);
    }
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
    // A kubelet of another version takes the static pods for new ones, and would start them beside the
    // old while those still answer our checks.
    if site.node.role == Role::ControlPlane && site.record.placement(&site.node).moving {
        control_plane::stop(site).await?;
    }
    let command = Command::script("start-kubelet", include_str!("kubelet.sh"));
    site.host
        .run(&command.args([&view.payload.program("kubeadm"), kubeadm::CONFIG, FIRST_CERTIFICATE, KUBELET_CERTIFICATE]))
        .await?;
    site.mark(&[&component]).await
}

/// A kubelet renews its own certificate, but not once that has expired, nor ever the one that it serves.
pub async fn renew(context: &Context, node: &Node) -> Result<()> {
    let own =
        context.certificates_on(node).await?.certificates.into_iter().find(|found| found.name == "kubelet-client");
    let asked_for = node.role == Role::ControlPlane && context.restoring.is_none();
    if !asked_for && own.is_some_and(|own| !own.is_due()) {
        return Ok(());
    }
    const RENEW: &str = r#"set -eu; umask 077; cat >"$1.new"; grep -q 'END PRIVATE KEY' "$1.new"; mv "$1.new" "$1"
        rm -f /var/lib/kubelet/pki/kubelet.crt /var/lib/kubelet/pki/kubelet.key; ln -sfn "$1" "$2"; systemctl restart kubelet.service"#;
    let credential = context.secrets()?.kubelet(&node.name)?;
    let command = Command::script("renew-kubelet", RENEW).args([FIRST_CERTIFICATE, KUBELET_CERTIFICATE]);
    context.host(node).feed(&command, &mut (credential.certificate + credential.key.expose()).as_bytes()).await?;
    Ok(())
}
