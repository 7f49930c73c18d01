//! A host's own packages, and the reboot that they may call for.

use std::time::Duration;

use kw_host::Command;
use kw_spec::{Node, Role};

use super::{drain, machine, readiness};
use crate::error::with_causes;
use crate::plan::Drain;
use crate::render::machines::container_name;
use crate::{Context, Result};

pub async fn packages(context: &Context, node: &Node, will_reboot: bool, warn: impl Fn(String)) -> Result<()> {
    context.host(node).run(&Command::script("update-packages", include_str!("update.sh"))).await?;
    if let Some(reason) = reason_to_reboot(context, node).await?.filter(|_| !will_reboot) {
        warn(format!("{} needs a reboot, since {reason}; `update --reboot` drains it first", node.title()));
    }
    Ok(())
}

async fn reason_to_reboot(context: &Context, node: &Node) -> Result<Option<String>> {
    let said = context.host(node).run(&Command::script("needs-reboot", include_str!("needs-reboot.sh"))).await?;
    Ok(said.lines().last().map(str::to_owned))
}

/// Our cordon shows that an earlier run got as far as the reboot.
pub async fn reboot(context: &Context, node: &Node) -> Result<()> {
    let record = context.record();
    if reason_to_reboot(context, node).await?.is_some() {
        if node.role == Role::ControlPlane {
            readiness::others(context, node).await?;
        }
        if record.spec.nodes.len() > 1 {
            drain::run(context, node, Drain::ForAWhile).await?;
        }
        if node.host.is_some() {
            reboot_host(context, node).await?;
        } else {
            context.provider().stop_machine(&container_name(&record.spec.name, &node.name)).await?;
            machine::start(context, node).await?;
        }
    } else if !drain::is_cordoned_by_us(context, node).await? {
        return Ok(());
    }
    if node.role == Role::ControlPlane {
        readiness::control_plane(context, node).await?;
    }
    if record.spec.network.is_complete() {
        readiness::network(context, node).await?;
    }
    readiness::node(context, node).await?;
    drain::uncordon(context, node).await
}

async fn reboot_host(context: &Context, node: &Node) -> Result<()> {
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
