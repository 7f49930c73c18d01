//! A control plane's certificates and kubeconfigs, which kubeadm signs with the cluster's CAs.

mod inspection;
mod shared_keys;

use kw_agent::node;
use kw_cluster::Result;
use kw_cluster::render::{Component, NodeView};
use kw_engine::{Info, Step, Task};
use kw_host::Command;
use serde_json::json;

use crate::control_plane::Inheritance;
use crate::kubeadm;
use crate::kubeadm::ENCRYPTION_CONFIG;

pub use self::inspection::{
    AUTHORITIES, Certificate, Certificates, DamagedFile, PKI, certificates, certificates_of, certificates_on, file_of,
};
pub use self::shared_keys::recover_secrets;

pub const KUBELET_CERTIFICATE: &str = kw_agent::node::KUBELET_CERTIFICATE;

pub fn component(view: &NodeView) -> Component {
    Component {
        made: &[
            "/etc/kubernetes/pki/apiserver.crt",
            "/etc/kubernetes/pki/etcd/peer.crt",
            "/etc/kubernetes/admin.conf",
            "/etc/kubernetes/scheduler.conf",
        ],
        inputs: match (kubeadm::certificate_names(view.record), kubeadm::etcd_names(view.record)) {
            (api, etcd) if etcd.is_empty() => json!(api),
            both => json!(both),
        },
        ..Component::new("certificates", Vec::new())
    }
}

pub struct IssueCertificates(pub Inheritance);

impl Step for IssueCertificates {
    fn info(&self) -> Info {
        Info::changes("issue-certificates", "issue certificates on {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let site = &task.session().await?;
        let view = site.view()?;
        let component = component(&view);
        if !site.needs(&component) {
            return Ok(());
        }
        let mut files = shared_keys::control_plane_files(&*site.context.secrets()?)?;
        // The operator may have put newer keys in it, and the Secrets under them.
        files.retain(|file| file.path != ENCRYPTION_CONFIG || !site.facts.files.contains(ENCRYPTION_CONFIG));
        files.extend(self.0.for_node(site).await?.files());
        site.host.write(&files).await?;
        let (config, skip_phases) = (kubeadm::CONFIG.to_owned(), kubeadm::all_but_certificates(view.payload));
        site.agent
            .call(&node::IssueCertificates { kubeadm: view.payload.program("kubeadm"), config, skip_phases })
            .await?;
        site.mark(&[&component]).await
    }
}

/// Only the files. Given its documents, kubeadm needs no API for this.
pub struct RenewCertificates;

impl Step for RenewCertificates {
    fn info(&self) -> Info {
        Info::changes("renew-certificates", "renew the certificates on {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let site = &task.session().await?;
        let kubeadm =
            Command::new("flock").args(["/run/kubewright-certificates.lock", &site.view()?.payload.program("kubeadm")]);
        site.host.run(&kubeadm.args(["certs", "renew", "all", "--config", kubeadm::CONFIG])).await?;
        IssueCertificates(Inheritance::default()).run(task).await
    }
}

/// The kubeconfigs are marked as out of date first, so that a later command refreshes them if this one is killed.
pub struct RenewAdmin;

impl Step for RenewAdmin {
    fn info(&self) -> Info {
        Info::changes("renew-admin", "renew the admin kubeconfig's certificate")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        context.amend(|record| record.exported_server = None)?;
        context.replace_secrets(context.secrets()?.as_ref().clone().with_new_admin()?)
    }
}
