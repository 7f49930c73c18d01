//! The kubelet's service and its client certificate.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Request;
use super::sys::{Run, cmd, exists, fs, link, remove_file};

/// The link that the kubelet moves each time it renews its certificate.
pub const KUBELET_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// The certificate that kubewright signs, with its key.
pub const FIRST_KUBELET_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-first.pem";

#[derive(Debug, Serialize, Deserialize)]
pub struct StartKubelet {
    pub kubeadm: String,
    pub config: String,
}

impl Request for StartKubelet {
    const NAME: &'static str = "start-kubelet";
    type Response = ();

    fn run(self) -> Result<()> {
        if !exists(KUBELET_CERTIFICATE) {
            link(FIRST_KUBELET_CERTIFICATE, KUBELET_CERTIFICATE)?;
        }
        fs::create_dir_all("/etc/kubernetes/manifests")?;
        cmd!("systemctl", "enable", "--quiet", "--no-reload", "kubelet.service").run()?;
        cmd!(self.kubeadm, "init", "phase", "kubelet-start", "--config", self.config).run()?;
        // kubeadm only warns when it could not start the service.
        cmd!("systemctl", "start", "kubelet.service").run().map(drop)
    }
}

/// Gives the kubelet a new client certificate, and has it make a new serving certificate.
#[derive(Serialize, Deserialize)]
pub struct RenewKubelet {
    pub certificate_and_key: String,
}

impl Request for RenewKubelet {
    const NAME: &'static str = "renew-kubelet";
    type Response = ();

    fn run(self) -> Result<()> {
        crate::files::replace(FIRST_KUBELET_CERTIFICATE.as_ref(), self.certificate_and_key.as_bytes(), None)?;
        remove_file("/var/lib/kubelet/pki/kubelet.crt")?;
        remove_file("/var/lib/kubelet/pki/kubelet.key")?;
        link(FIRST_KUBELET_CERTIFICATE, KUBELET_CERTIFICATE)?;
        cmd!("systemctl", "restart", "kubelet.service").run().map(drop)
    }
}
