//! From the store to the nodes.

use std::sync::Arc;

use futures::future::try_join_all;
use kw_packages::{Builder, Supply};

use super::Site;
use crate::{Context, Error, Event, Reporter, Result, Stage, Step};

pub async fn fetch(context: &Context, step: &Step, reporter: &Reporter) -> Result<()> {
    let record = context.record();
    let builder = match &record.local {
        Some(local) => Some(Builder { engine: context.engine()?.clone(), owner: local.owner.clone() }),
        None => Builder::if_any(&context.env.home.root().display().to_string()).await,
    };
    let (own_step, own_reporter) = (step.clone(), reporter.clone());
    let supply = Supply {
        store: context.env.store.clone(),
        builder: builder.clone(),
        progress: Arc::new(move |progress| own_reporter(&own_step, Event::Progress(progress))),
    };
    let payload = match record.payload.clone() {
        Some(payload) => payload,
        None => supply.payload(record.spec.kubernetes_version, record.architecture).await?,
    };
    let Some(builder) = builder.filter(|_| record.local.is_some()) else {
        let whole = supply.whole(payload.clone()).await?;
        if record.stage == Stage::Created && whole.id != payload.id {
            return Err(Error::failed(
                format!(
                    "the store has lost {}, which this cluster's hosts run, and cannot make the very same again",
                    payload.id
                ),
                "point KUBEWRIGHT_CACHE at a copy of the store that the cluster was created from",
            ));
        }
        return context.amend(|record| record.payload = Some(whole));
    };
    let payload = supply.node_image(&builder, payload).await?;
    if record.stage == Stage::Created && record.payload.as_ref().is_some_and(|old| old.id != payload.id) {
        let message = "the engine and the store have both lost this cluster's node image; \
                       nodes get a new one, and images that were loaded into them must be loaded again";
        reporter(step, Event::Warning(message.to_owned()));
    }
    context.amend(|record| {
        record.local.iter_mut().for_each(|local| local.node_image = Some(payload.node_image()));
        record.payload = Some(payload);
    })
}

pub async fn install_programs(site: &Site<'_>) -> Result<()> {
    if !site.facts.has_payload {
        site.record.payload()?.install(&site.context.env.store, &*site.host).await?;
        // Some facts are found with the payload's own programs.
        site.context.forget_facts(&site.node);
    }
    Ok(())
}

pub async fn install_images(site: &Site<'_>) -> Result<()> {
    let view = site.view()?;
    let installed = match &site.facts.images {
        Some(installed) => installed.clone(),
        None => view.payload.installed_images(&*site.host).await?,
    };
    let missing = view.images().filter(|image| !installed.contains(&image.reference()));
    try_join_all(missing.map(|image| view.payload.install_image(image, &site.context.env.store, &*site.host))).await?;
    Ok(())
}
