//! A node's entries: its object in the API, and its place in our record.

use k8s_openapi::api::core::v1::{Node as NodeObject, PersistentVolume};
use kube::api::Patch;
use kube::{Api, ResourceExt};
use kw_spec::Node;
use serde_json::json;

use crate::api::{Answer, has_code};
use crate::render::registration;
use crate::{Context, Result, observe};

pub async fn run(context: &Context, node: &Node) -> Result<()> {
    let nodes = Api::<NodeObject>::all(context.api()?);
    let (name, action) = (node.name.as_str(), format!("write Node {}", node.name));
    // The kubelet and the controllers write to it too. Each conflict means that one of them got on.
    loop {
        let live = nodes.get_opt(name).await.doing(&action)?;
        let Some(wanted) = registration::updated(&context.record(), node, live.as_ref()) else { return Ok(()) };
        let written = match live {
            Some(_) => nodes.replace(name, &Default::default(), &wanted).await,
            None => nodes.create(&Default::default(), &wanted).await,
        };
        if !has_code(&written, 409) {
            return written.doing(action).map(drop);
        }
    }
}

/// Its volumes can never be used again, and the agent that would let them go is gone with the node.
pub async fn remove(context: &Context, node: &Node) -> Result<()> {
    let gone_is_fine = |answer: kube::Result<()>, what: &str| {
        if has_code(&answer, 404) { Ok(()) } else { answer.doing(format!("delete {what}")) }
    };
    let (client, volumes) = (context.api()?, Api::<PersistentVolume>::all(context.api()?));
    for volume in observe::all_volumes(&client).await?.iter().filter(|volume| observe::is_pinned_to(volume, node)) {
        let name = volume.name_any();
        let release =
            Patch::Strategic(json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": ["kubewright/reclaim"] } }));
        gone_is_fine(volumes.patch(&name, &Default::default(), &release).await.map(drop), &name)?;
        gone_is_fine(volumes.delete(&name, &Default::default()).await.map(drop), &name)?;
    }
    gone_is_fine(
        Api::<NodeObject>::all(client).delete(node.name.as_str(), &Default::default()).await.map(drop),
        node.name.as_str(),
    )
}

/// With its password and its host key, so that the host can be installed afresh and join again.
pub fn forget(context: &Context, node: &Node) -> Result<()> {
    let own_keys = format!("{}:", node.title());
    context.keyring.host_keys.lock().expect("never held across a panic").retain(|name, _| !name.starts_with(&own_keys));
    context.amend(|record| {
        record.note_removed(node);
        record.leaving.retain(|leaving| leaving.name != node.name);
        record.nodes.remove(&node.name);
        record.nfs.servers.retain(|host, _| host.as_str() != node.name.as_str());
    })?;
    let mut secrets = context.secrets()?.as_ref().clone();
    secrets.passwords.remove(&node.title().to_lowercase());
    context.replace_secrets(secrets)
}
