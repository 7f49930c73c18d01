//! Replacing a node's damaged certificates, keys and manifests.

use crate::control_plane::{Inheritance, RestartControlPlane, WriteControlPlane};
use crate::etcd::WriteEtcd;
use crate::kubelet::StartKubelet;
use crate::pki::{CAS, IssueCertificates, PKI};
use crate::prelude::*;
use crate::{control_plane, etcd, kubelet, pki};

/// Removes the damaged files, and has the steps that make them run again.
pub struct RepairFiles;

impl Step for RepairFiles {
    fn info(&self) -> Info {
        Info::changes("repair-files", "replace the damaged files on {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, node) = (task.context, task.node());
        let found = pki::certificates_on(context, node).await?;
        let mut paths: Vec<String> = found.damaged.into_iter().map(|file| file.path).collect();
        let is_issued =
            |path: &String| path.starts_with(PKI) || path.ends_with(".conf") && !path.ends_with("kubelet.conf");
        let reissues = node.role == Role::ControlPlane && paths.iter().any(is_issued);
        if reissues {
            // kubeadm stops at a certificate that has expired, and at one without its key.
            let expired = found.certificates.iter().filter(|own| own.has_expired() && !own.ca);
            paths.extend(expired.map(|own| pki::file_of(&own.name)).filter(is_issued));
            let stems = paths.iter().filter_map(|path| path.strip_suffix(".crt").or(path.strip_suffix(".key")));
            let leaves = stems.filter(|stem| CAS.iter().all(|name| *stem != format!("{PKI}/{name}")));
            paths.extend(leaves.flat_map(|stem| [format!("{stem}.crt"), format!("{stem}.key")]).collect::<Vec<_>>());
            paths.push("/etc/kubewright/applied/certificates".to_owned());
        }
        context.host(node).run(&Command::new("rm").args(["-f", "--"]).args(&paths)).await?;
        context.forget_facts(node);
        let session = task.session().await?;
        let lost = |component: Component| paths.iter().any(|path| component.paths().any(|own| own == path));
        if reissues {
            IssueCertificates(Inheritance::default()).run(task).await?;
        }
        if lost(etcd::component(&session.view()?)) {
            WriteEtcd(Inheritance::default()).run(task).await?;
        }
        if lost(control_plane::component(&session.view()?)) {
            WriteControlPlane(Inheritance::default()).run(task).await?;
        }
        if lost(kubelet::component(&session.view()?)) {
            StartKubelet.run(task).await?;
        }
        context.forget_facts(node);
        // What has been crashing would otherwise wait out its back-off.
        if reissues && !context.api_is_ready_on(node).await {
            RestartControlPlane.run(task).await?;
        }
        Ok(())
    }
}
