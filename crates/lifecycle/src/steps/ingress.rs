//! The ingress add-on.

use k8s_openapi::api::networking::v1::IngressClass;
use kube::Api;
use kw_packages::Supply;

use super::{addons, readiness};
use crate::api::{Answer, Object};
use crate::render::ingress;
use crate::{Context, Result};

pub async fn fetch(context: &Context, supply: Supply) -> Result<()> {
    let image = supply.ingress(context.record().architecture).await?;
    context.amend(|record| record.ingress = Some(image))
}

pub async fn install(context: &Context, warn: impl Fn(String)) -> Result<()> {
    let record = context.record();
    let Some(mark) = ingress::mark(&record) else { return Ok(()) };
    let work = async {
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
