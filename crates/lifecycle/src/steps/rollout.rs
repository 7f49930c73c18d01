//! A node's way from one payload to another. Between `switch` and `settle` come the ordinary steps.

use kw_host::Command;
use kw_packages::PackageSet;
use kw_spec::{Node, Runtime};

use super::{NodeSession, drain, packages};
use crate::record::{Goal, Target};
use crate::render::node::NodeView;
use crate::{Context, Error, Result, resolve};

pub fn choose(context: &Context, goal: Goal, warn: impl Fn(String)) -> Result<()> {
    let record = context.record();
    let offered = context.fetched(goal.version).expect("the plan fetches each version first");
    if record.target.as_ref().is_some_and(|target| target.goal == goal && target.payload.id == offered.id) {
        return Ok(());
    }
    let current = record.payload()?;
    let crio = match (goal.runtime, context.env.store.crio(goal.version, record.architecture)) {
        (Runtime::Crio, Ok(crio)) => Some(crio),
        (Runtime::Crio, Err(missing)) => {
            Some(current.crio.clone().filter(|own| own.version.minors_past(goal.version) == 0).ok_or(missing)?)
        }
        _ => None,
    };
    let (payload, notices) = resolve::next_payload(current, PackageSet { crio, ..offered })?;
    notices.into_iter().for_each(warn);
    let is_left_out = |node| record.has_arrived(node, goal) && record.payload_of(node).is_ok_and(|own| *own != payload);
    let plan_is_short = record.spec.nodes.iter().any(is_left_out);
    let changes_overlay = goal.version.minors_past(current.kubernetes) > 0
        || record.target.as_ref().is_some_and(|target| target.changes_overlay);
    context.amend(|record| record.target = Some(Target { goal, payload, changes_overlay }))?;
    if plan_is_short {
        return Err(Error::failed(
            "some nodes have a build of this version that the store lacks, so they too must be given today's",
            "run the same command again, which now plans for that",
        ));
    }
    Ok(())
}

fn target(context: &Context) -> Result<PackageSet> {
    let missing = || Error::failed("the record has no upgrade under way", "run the same command again");
    context.record().target.as_ref().map(|target| target.payload.clone()).ok_or_else(missing)
}

/// Nothing that runs is touched. containerd takes images only while it is the runtime, so on the way back to it they come later.
pub async fn stage(site: &NodeSession<'_>) -> Result<()> {
    let payload = &target(site.context)?;
    packages::unpack(site, payload).await?;
    if payload.crio.is_some() || site.facts.active_units.contains(payload.runtime_unit()) {
        packages::install_own_images(site, NodeView { payload, ..site.view()? }, None).await?;
    }
    Ok(())
}

pub async fn retire_runtime(site: &NodeSession<'_>, warn: impl Fn(String)) -> Result<()> {
    let old = site.view()?.payload;
    site.context.amend(|record| record.place(&site.node).moving = true)?;
    let script = |verb| {
        Command::script("retire-runtime", include_str!("retire-runtime.sh")).args([
            verb,
            old.runtime_unit(),
            &old.runtime_socket(),
            &old.program("kubewright-agent"),
        ])
    };
    let answers = site.host.run(&script("empty")).await?.contains("emptied");
    if answers || old.crio.is_some() {
        for image in old.pack_images(&*site.host).await?.lines() {
            warn(format!(
                "the image {image} on {} could not be carried over, and will be pulled again",
                site.node.name
            ));
        }
    }
    site.host.run(&script("remove")).await?;
    Ok(())
}

pub fn switch(context: &Context, node: &Node) -> Result<()> {
    let payload = Some(target(context)?).filter(|payload| Some(payload) != context.record().payload.as_ref());
    context.forget_facts(node);
    context.amend(|record| {
        let placed = record.place(node);
        (placed.payload, placed.moving) = (payload, true);
    })
}

pub async fn settle(context: &Context, node: &Node) -> Result<()> {
    drain::uncordon(context, node).await?;
    context.forget_facts(node);
    context.amend(|record| record.place(node).moving = false)
}

pub async fn tidy(site: &NodeSession<'_>) -> Result<()> {
    let payload = site.view()?.payload;
    // A command that was killed while it drained a node may since have been taken back.
    drain::uncordon(site.context, &site.node).await?;
    let own = payload.images.iter().map(|image| image.on_node(site.record.registries.site.as_ref()));
    payload.prune_images(&*site.host, &own.chain(site.record.extra_images()).collect::<Vec<_>>()).await?;
    site.host.run(&Command::script("remove-old-payloads", include_str!("tidy.sh")).args(payload.folders())).await?;
    site.context.forget_facts(&site.node);
    Ok(())
}
