//! Another project's pod network, through the API.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::json;

use super::addons;
use crate::api::{Answer, has_code};
use crate::render::overlay::{self, WEAVE_SECRET};
use crate::{Context, Result, pki};

pub async fn install(context: &Context) -> Result<()> {
    let record = context.record();
    let Some((package, mark)) = record.overlay.as_ref().zip(overlay::mark(&record)) else { return Ok(()) };
    let work = async {
        let (mut objects, mtu) = (Vec::new(), mtu(context).await?);
        for manifest in &package.manifests {
            let text = manifest.read(&context.env.store).await?;
            objects.extend(overlay::objects(&record, manifest, &String::from_utf8_lossy(&text), mtu)?);
        }
        if record.spec.network.plugin == kw_spec::Plugin::Weave {
            keep_password(context).await?;
        }
        addons::apply_stale(context, &objects).await
    };
    addons::once(context, mark, work).await
}

/// One for the whole cluster, so the narrowest link decides.
async fn mtu(context: &Context) -> Result<u32> {
    let record = context.record();
    let network = &record.spec.network;
    let reached = record.spec.nodes.iter().filter(|node| context.has_reached(node));
    let narrowest =
        try_join_all(reached.map(|node| context.facts(node))).await?.iter().filter_map(|facts| facts.mtu).min();
    Ok(network.mtu.map_or(narrowest.unwrap_or(1500) - overlay::traits(network.plugin).overhead, |mtu| mtu.get().into()))
}

/// One that is there stays: nodes with different passwords cannot talk to one another.
async fn keep_password(context: &Context) -> Result<()> {
    let given = context.secrets()?.plugin_password.clone().filter(|password| !password.expose().is_empty());
    let password = given.unwrap_or_else(pki::random_password);
    let secret = json!({ "metadata": { "name": WEAVE_SECRET }, "stringData": { WEAVE_SECRET: password } });
    let secret = serde_json::from_value(secret).expect("it has the fields of a Secret");
    let made = Api::<Secret>::namespaced(context.api()?, "kube-system").create(&Default::default(), &secret).await;
    if has_code(&made, 409) { Ok(()) } else { made.doing(format!("write Secret {WEAVE_SECRET}")).map(drop) }
}
