//! The packages of a host's own distribution.

use kw_agent::node;
use kw_agent::node::NeedsReboot;
use kw_host::Host;
use kw_packages::{Architecture, Cache};

use crate::prelude::*;

/// From what a bundle brought for the host's release, and otherwise from the host's own repositories.
/// It needs no agent, which an NFS server may never have.
pub async fn install_package(host: &dyn Host, cache: &Cache, architecture: Architecture, name: &str) -> Result<()> {
    const RELEASE: &str = r#". /etc/os-release; [ "${ID-}" != debian ] || echo "${VERSION_CODENAME-}""#;
    let command = Command::script("install-package", include_str!("install-package.sh")).arg(name);
    let release = host.run(&Command::script("find-release", RELEASE)).await?;
    if let Some(mut repository) = cache.host_packages(release.trim(), architecture).await?
        && host.feed(&command.clone().arg("from-input"), &mut repository).await.is_ok()
    {
        return Ok(());
    }
    Ok(host.run(&command).await.map(drop)?)
}

pub struct UpdatePackages {
    pub will_reboot: bool,
}

impl Step for UpdatePackages {
    fn info(&self) -> Info {
        Info::changes("update-packages", "update the system's packages on {node}").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, node) = (task.context, task.node());
        context.agent(node).call(&node::UpdatePackages).await?;
        if let Some(reason) = reason_to_reboot(context, node).await?.filter(|_| !self.will_reboot) {
            task.warn(format!("{} needs a reboot, since {reason}; `update --reboot` drains it first", node.title()));
        }
        Ok(())
    }
}

pub async fn reason_to_reboot(context: &Context, node: &Node) -> Result<Option<String>> {
    Ok(context.agent(node).call(&NeedsReboot).await?)
}

pub async fn reboot_host(context: &Context, node: &Node) -> Result<()> {
    // A file in /run tells one boot from the next even in a container, which has its host's boot id.
    const REBOOT: &str = "touch /run/kubewright-rebooting && systemd-run --quiet --collect --on-active=1 --timer-property=AccuracySec=1s systemctl reboot";
    const IS_BACK: &str = "test ! -e /run/kubewright-rebooting || { echo 'it has not gone down yet' >&2; exit 1; }";
    let host = context.host(node);
    host.run(&Command::script("reboot", REBOOT)).await?;
    let is_back = async || {
        let asked = async { host.run(&Command::script("has-rebooted", IS_BACK)).await };
        context
            .env
            .wait("an answer", 20)
            .on(asked)
            .await
            .and_then(|answer| Ok(answer?))
            .map_err(|error| with_causes(&error))
    };
    context.env.wait(format!("{} to come back", node.title()), 1200).poll(Duration::from_secs(2), is_back).await?;
    context.forget_facts(node);
    context.facts(node).await.map(drop)
}
