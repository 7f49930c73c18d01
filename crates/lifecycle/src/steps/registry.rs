//! The registry add-on: installing it, and putting images in it.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Secret as SecretObject};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use kw_packages::{Access, RegistryClient, Supply};
use kw_spec::{ImageName, Node, Secret};
use serde_json::json;

use super::{addons, readiness};
use crate::api::{Answer, has_code};
use crate::error::with_causes;
use crate::pki::{self, Credential};
use crate::record::OwnRegistry;
use crate::render::registry::{self, NAME};
use crate::{Context, Error, Result, tunnel};

const USER: &str = "kubewright";

pub async fn install(context: &Context) -> Result<()> {
    let record = context.record();
    let payload = record.payload()?;
    let Some((own, mark)) = record.registries.own.as_ref().zip(registry::mark(&record, payload)) else { return Ok(()) };
    let work = async {
        if let Some(authority) = &own.authority {
            write_keys(context, own, authority).await?;
        }
        addons::apply_stale(context, &registry::objects(&record, payload)).await?;
        refresh_settings(context, &mark.1).await
    };
    addons::once(context, mark.clone(), work).await
}

/// A kubelet takes up a changed ConfigMap within a minute or two, and at once if the pod changes too.
async fn refresh_settings(context: &Context, digest: &str) -> Result<()> {
    let pods = Api::<Pod>::namespaced(context.api()?, "kube-system");
    let ours = pods.list_metadata(&ListParams::default().labels(&format!("k8s-app={NAME}"))).await;
    let touch = Patch::Merge(json!({ "metadata": { "annotations": { "kubewright/settings": digest } } }));
    for pod in ours.doing("list the registry's pods")? {
        let touched = pods.patch_metadata(&pod.name_any(), &Default::default(), &touch).await;
        if !has_code(&touched, 404) {
            touched.doing("annotate the registry's pods")?;
        }
    }
    Ok(())
}

pub async fn await_ready(context: &Context) -> Result<()> {
    let record = context.record();
    let mut objects = registry::objects(&record, record.payload()?);
    objects.retain(|object| object.is_workload());
    readiness::rolled_out(context, "the registry", &objects).await
}

async fn keys(context: &Context) -> Result<BTreeMap<String, String>> {
    let secret = Api::<SecretObject>::namespaced(context.api()?, "kube-system").get_opt(NAME).await;
    let data = secret.doing(format!("read Secret {NAME}"))?.and_then(|secret| secret.data).unwrap_or_default();
    Ok(data.into_iter().map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into_owned())).collect())
}

/// The Secret has the login, which the operator may have changed, and the authority's key for an admin machine that lacks it.
async fn write_keys(context: &Context, own: &OwnRegistry, certificate: &str) -> Result<()> {
    let mut kept = keys(context).await?;
    let key = context.secrets()?.registry_authority.clone().map(|authority| authority.key);
    let key = key.or(kept.remove("ca.key").map(Secret::new)).ok_or_else(|| {
        Error::failed(
            format!("Secret {NAME} has lost the registry's authority"),
            "run this on the machine that installed the registry",
        )
    })?;
    let authority = Credential { certificate: certificate.to_owned(), key };
    let server = authority.server(registry::hosts(own))?;
    let data = json!({
        "ca.crt": authority.certificate, "ca.key": authority.key, "tls.crt": server.certificate, "tls.key": server.key,
        "username": kept.remove("username").unwrap_or(USER.to_owned()),
        "password": kept.remove("password").map_or_else(pki::random_password, Secret::new),
    });
    let secret =
        Patch::Apply(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": NAME }, "stringData": data }));
    let secrets = Api::<SecretObject>::namespaced(context.api()?, "kube-system");
    secrets
        .patch(NAME, &PatchParams::apply("kubewright").force(), &secret)
        .await
        .doing(format!("write Secret {NAME}"))
        .map(drop)
}

/// Has `work` done on one control plane's registry, by way of that host, so that this machine needs no route to it.
async fn with_shelf(context: &Context, node: &Node, work: impl AsyncFn(&RegistryClient) -> Result<()>) -> Result<()> {
    let record = context.record();
    let own = record.registries.own.as_ref().expect("only a cluster with a registry has this step");
    let mut keys = keys(context).await?;
    let login = keys.remove("username").zip(keys.remove("password").map(Secret::new));
    let (near, relay) = tunnel::open(context.host(node), (record.placement(node).address, own.port).into()).await?;
    let access = Access { insecure: false, authority: own.authority.clone(), login };
    let name = near.to_string().parse().expect("an address and a port name a registry");
    tokio::select! {
        failed = relay => Err(failed),
        done = async { work(&RegistryClient::open(&name, access).await?).await } => done,
    }
}

/// On the first control plane that will do it, but for `except`.
async fn on_any(
    context: &Context,
    except: Option<&Node>,
    work: impl AsyncFn(&RegistryClient) -> Result<()>,
) -> Result<()> {
    let attempt = async || {
        let mut said = "no other control plane answers".to_owned();
        for node in context.reached_control_planes().iter().filter(|node| Some(*node) != except) {
            match with_shelf(context, node, &work).await {
                Ok(()) => return Ok(()),
                Err(error) => said = format!("on {}: {}", node.name, with_causes(&error)),
            }
        }
        Err(said)
    };
    // Its pods may be starting again, after a change of members.
    let mut outcome = attempt().await;
    for _ in 0..context.env.wait("the registry", 10).seconds() {
        if outcome.is_err() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            outcome = attempt().await;
        }
    }
    outcome.map_err(|said| {
        Error::failed(
            said,
            format!("`kubewright status {}` shows whether the registry runs", context.record().spec.name),
        )
    })
}

/// Each goes under its own registry's name, where nodes look for it.
pub async fn push(context: &Context, supply: Supply, names: &[ImageName], warn: impl Fn(String)) -> Result<()> {
    for name in names {
        let image = supply.fresh_image(name, context.record().architecture, &warn).await?;
        let there =
            ImageName { repository: format!("{}/{}", name.registry.as_folder(), name.repository), ..name.clone() };
        on_any(context, None, async |shelf| Ok(shelf.put(&supply.store, image.archive, &there).await?)).await?;
    }
    Ok(())
}

/// A control plane may have images that no other has yet: those from before the others joined, for one.
pub async fn hand_over(context: &Context, leaving: &Node) -> Result<()> {
    let request = format!("/kubewright/follow/{}", context.record().placement(leaving).address);
    on_any(context, Some(leaving), async |shelf| Ok(shelf.ask(&request).await?)).await.map_err(|error| {
        Error::failed(error.to_string(), "mend the registry, or add --delete-data to lose what only this node has")
    })
}
