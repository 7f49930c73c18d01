//! The ingress add-on.

use futures::future::try_join_all;
use k8s_openapi::api::networking::v1::IngressClass;
use kube::Api;
use kw_packages::Supply;

use super::{NodeSession, addons, packages, readiness};
use crate::api::{Answer, Object};
use crate::render::ingress;
use crate::{Context, Result};

pub async fn fetch(context: &Context, supply: Supply) -> Result<()> {
    let record = context.record();
    let image = supply.ingress(record.architecture).await?;
    let filter = match record.payload.as_ref().filter(|payload| !payload.has_ingress_filter) {
        Some(payload) => Some(supply.ingress_filter(record.ingress_filter.clone(), payload.order()).await?),
        None => None,
    };
    context.amend(|record| (record.ingress, record.ingress_filter) = (Some(image), filter))
}

/// The nodes that the command is not about run the add-on too.
async fn spread_filter(context: &Context) -> Result<()> {
    let record = context.record();
    let nodes = record.spec.nodes.iter().filter(|node| record.placement(node).joined && context.has_reached(node));
    let give = async |node| {
        let site = NodeSession::open(context, node).await?;
        packages::install_own_images(&site, site.view()?, None).await
    };
    try_join_all(nodes.map(give)).await.map(drop)
}

pub async fn install(context: &Context, warn: impl Fn(String)) -> Result<()> {
    let record = context.record();
    let Some(mark) = ingress::mark(&record) else { return Ok(()) };
    // Starting a cluster takes nothing from the store.
    if ingress::filter_image(&record).is_none() {
        let name = &record.spec.name;
        warn(format!(
            "the ingress add-on serves Ingresses whose access control it cannot apply; update it with `kubewright install addon ingress --name {name}`"
        ));
        return Ok(());
    }
    let work = async {
        if ingress::extra_filter_image(&record).is_some() {
            spread_filter(context).await?;
        }
        let class = Api::<IngressClass>::all(context.api()?).get_opt("nginx").await.doing("read IngressClass nginx")?;
        let other = class.and_then(|class| class.spec?.controller).filter(|name| name != ingress::NGINX_CONTROLLER);
        other
            .iter()
            .for_each(|name| warn(format!("IngressClass nginx is {name}'s, so only the class traefik is served")));
        addons::apply_stale(context, &ingress::objects(&record, other.is_none())).await
    };
    addons::once(context, mark, work).await
}

pub async fn await_ready(context: &Context) -> Result<()> {
    let record = context.record();
    let mut objects = ingress::objects(&record, true);
    objects.retain(Object::is_workload);
    let ready = readiness::rolled_out(context, "the ingress controller", &objects).await;
    match ingress::nodes(&record).first() {
        Some(node) => readiness::with_evidence(context, node, ready).await,
        None => ready,
    }
}
