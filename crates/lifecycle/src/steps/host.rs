//! A host that is not ours alone: claiming it, installing its own packages, and giving it back.

use kw_host::{Command, File, Host};
use kw_packages::{Architecture, Cache};
use kw_spec::Node;

use super::NodeSession;
use crate::plan::Reset;
use crate::render::etcd::DataDir;
use crate::{Context, Error, Result};

/// The claim comes before any other change, so that a reset knows that the host is ours to reset.
pub async fn claim(site: &NodeSession<'_>) -> Result<()> {
    let is_anothers = site.facts.member_of.as_ref().is_some_and(|claim| *claim != site.record.membership());
    if is_anothers || site.facts.machine_id != site.record.placement(&site.node).machine_id {
        return Err(Error::refused(
            format!(
                "{} is not the machine that was checked for node {}, or another cluster has it now",
                site.node.title(),
                site.node.name
            ),
            format!(
                "correct its `host`, or run `kubewright delete -n {} {} --forget` and add the host afresh",
                site.node.name, site.record.spec.name
            ),
        ));
    }
    Ok(site.host.write(&[File::public("/etc/kubewright/member", site.record.membership() + "\n")]).await?)
}

/// From what a bundle brought for the host's release, and otherwise from the host's own repositories.
pub async fn install_package(host: &dyn Host, store: &Cache, architecture: Architecture, name: &str) -> Result<()> {
    const RELEASE: &str = r#". /etc/os-release; [ "${ID-}" != debian ] || echo "${VERSION_CODENAME-}""#;
    let command = Command::script("install-package", include_str!("install-package.sh")).arg(name);
    let release = host.run(&Command::script("find-release", RELEASE)).await?;
    if let Some(mut repository) = store.host_packages(release.trim(), architecture).await?
        && host.feed(&command.clone().arg("from-input"), &mut repository).await.is_ok()
    {
        return Ok(());
    }
    host.run(&command).await?;
    Ok(())
}

impl NodeSession<'_> {
    pub(super) async fn install_package(&self, name: &str) -> Result<()> {
        install_package(&*self.host, &self.context.env.store, self.record.architecture, name).await
    }
}

pub async fn reset(context: &Context, node: &Node, how: Reset) -> Result<()> {
    let record = context.record();
    let command = Command::script("reset-host", include_str!("reset.sh"))
        .arg(record.membership())
        .args([record.spec.network.pod_subnet, record.spec.network.service_subnet])
        .arg(match how {
            Reset::ToRejoin => "rejoin",
            Reset::KeepingVolumes => "keep-data",
            Reset::WithVolumes => "delete-data",
        })
        .arg(DataDir::of(&record, node).on_node());
    match context.host(node).run(&command).await {
        Err(dead @ kw_host::Error::Unreachable { .. }) => {
            let hint = format!(
                "bring it back and run the same command again, or give it up with `kubewright delete cluster {} --forget`",
                record.spec.name
            );
            return Err(Error::failed(dead.to_string(), hint));
        }
        reset => reset?,
    };
    context.forget_facts(node);
    context.amend(|record| drop(record.nodes.entry(node.name.clone()).and_modify(|placed| placed.needs_reset = false)))
}
