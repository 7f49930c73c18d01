//! From the store to the nodes.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use kw_packages::{Builder, Manifest, PackageSet, Supply};
use kw_spec::Runtime;

use super::NodeSession;
use crate::record::Goal;
use crate::render::node::NodeView;
use crate::{ClusterState, Context, Error, Event, Reporter, Result, Step};

pub async fn supply(context: &Context, step: &Step, reporter: &Reporter) -> Result<Supply> {
    let builder = match &context.record().local {
        Some(local) => Some(Builder { engine: context.engine()?.clone(), owner: local.owner.clone() }),
        None => Builder::if_any(&context.env.home.root().display().to_string()).await,
    };
    let (step, reporter) = (step.clone(), reporter.clone());
    let progress = Arc::new(move |progress| reporter(&step, Event::Progress(progress)));
    Ok(Supply { builder, progress, ..context.supply()? })
}

pub async fn fetch(context: &Context, step: &Step, reporter: &Reporter) -> Result<()> {
    let (record, supply) = (context.record(), supply(context, step, reporter).await?);
    // A restore gives every node whatever build there is.
    let is_in_use = context.restoring.is_none() && record.nodes.values().any(|placed| placed.joined);
    let mut payload = match record.payload.clone() {
        Some(payload) => payload,
        None => supply.payload(record.order(record.spec.kubernetes_version)?).await?,
    };
    if record.spec.runtime == Runtime::Crio && (payload.crio.is_none() || !is_in_use) {
        payload.crio = Some(supply.crio(payload.kubernetes, record.architecture).await?);
    }

    let image = record.local.as_ref().and_then(|local| local.node_image.as_ref());
    let has_image = match image {
        Some(image) => context.provider().has_image(image).await?,
        None => false,
    };
    let Some(builder) = supply.builder.as_ref().filter(|_| record.local.is_some() && !has_image) else {
        let whole = supply.whole(payload.clone()).await?;
        if is_in_use && whole.id != payload.id {
            return Err(lost(&record, &payload));
        }
        return context.amend(|record| record.payload = Some(whole));
    };

    let payload = supply.node_image(builder, payload).await?;
    if record.nodes.values().any(|placed| placed.joined) && image != Some(&payload.node_image()) {
        let message = "the engine has lost this cluster's node image, and the very same cannot be made again; \
                       images that were loaded into its nodes must be loaded again";
        reporter(step, Event::Warning(message.to_owned()));
    }
    let payload = if record.needs_more_than_its_node_image(&payload) { supply.whole(payload).await? } else { payload };
    context.amend(|record| {
        record.local.iter_mut().for_each(|local| local.node_image = Some(payload.node_image()));
        record.payload = Some(payload);
    })
}

fn lost(record: &ClusterState, payload: &PackageSet) -> Error {
    Error::failed(
        format!("the store lacks {}, which this cluster's nodes run, and cannot make the very same again", payload.id),
        format!(
            "point KUBEWRIGHT_CACHE at the store that it came from, or give every node today's build with \
             `kubewright upgrade apply -v {} --reinstall {}`",
            payload.kubernetes, record.spec.name
        ),
    )
}

/// What the cluster is on its way to already, or for a change of runtime what it has, if the store has that.
pub async fn fetch_version(context: &Context, goal: Goal, step: &Step, reporter: &Reporter) -> Result<()> {
    if context.fetched(goal.version).is_some() {
        return Ok(());
    }
    let (record, supply) = (context.record(), supply(context, step, reporter).await?);
    let payload = match &record.target {
        Some(target) if target.goal == goal => target.payload.clone(),
        _ if goal.version == record.spec.kubernetes_version && !goal.reinstall => record.payload()?.clone(),
        _ => supply.payload(record.order(goal.version)?).await?,
    };
    let has_crio = record.payload()?.crio.as_ref().is_some_and(|own| own.version.minors_past(goal.version) == 0);
    if goal.runtime == Runtime::Crio && !has_crio {
        supply.crio(goal.version, record.architecture).await?;
    }
    context.note_fetched(supply.whole(payload).await?);
    Ok(())
}

pub async fn fetch_overlay(
    context: &Context,
    manifests: &[Manifest],
    adopt: bool,
    step: &Step,
    reporter: &Reporter,
) -> Result<()> {
    let overlay =
        supply(context, step, reporter).await?.overlay(manifests.to_vec(), context.record().architecture).await?;
    if adopt { context.amend(|record| record.overlay = Some(overlay)) } else { Ok(()) }
}

/// Unpacks those of a payload's folders that the host lacks.
pub async fn unpack(site: &NodeSession<'_>, payload: &PackageSet) -> Result<()> {
    let store = &site.context.env.store;
    if !site.facts.has_tar && !payload.lend_tar(store, &*site.host).await? {
        site.install_package("tar").await?;
    }
    payload.install(store, &*site.host, &site.facts.installed).await?;
    // Some facts are found with the payload's own programs.
    site.context.forget_facts(&site.node);
    Ok(())
}

pub async fn install_programs(site: &NodeSession<'_>) -> Result<()> {
    let view = site.view()?;
    if view.has_programs() { Ok(()) } else { unpack(site, view.payload).await }
}

pub async fn install_images(site: &NodeSession<'_>, warn: impl Fn(String)) -> Result<()> {
    let view = site.view()?;
    install_own_images(site, view, site.facts.images.clone()).await?;
    if view.has_packed_images() {
        for image in view.payload.unpack_images(&*site.host).await?.lines() {
            warn(format!("{} on {} would not take the image {image}", view.payload.runtime(), site.node.name));
        }
    }
    Ok(())
}

pub async fn install_own_images(
    site: &NodeSession<'_>,
    view: NodeView<'_>,
    installed: Option<BTreeSet<String>>,
) -> Result<()> {
    let installed = match installed {
        Some(installed) => installed,
        None => view.payload.installed_images(&*site.host).await?,
    };
    let missing = view.images().filter(|image| !image.is_among(&installed));
    let store = &site.context.env.store;
    try_join_all(missing.map(async |image| view.payload.install_image(&image, store, &*site.host).await)).await?;
    Ok(())
}
