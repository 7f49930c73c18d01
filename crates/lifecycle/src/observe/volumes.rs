//! The data that a node holds.

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolume};
use kube::{Api, Client, ResourceExt};
use kw_spec::Node;

use crate::Result;
use crate::api::Answer;

/// The volumes that are on this node's own disk and nowhere else, whoever made them.
pub async fn volumes_on(client: &Client, node: &Node) -> Result<Vec<PersistentVolume>> {
    let is_on_node = |volume: &PersistentVolume| {
        let required = volume.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
        let pins = |term: &NodeSelectorTerm| {
            let mut rules = term.match_expressions.iter().chain(&term.match_fields).flatten();
            rules.any(|rule| {
                rule.operator == "In" && rule.values.as_deref().is_some_and(|values| values == [node.name.as_str()])
            })
        };
        // Terms are alternatives, so a replicated volume has one for each of its nodes.
        required.is_some_and(|required| required.node_selector_terms.iter().all(pins))
    };
    let all = Api::<PersistentVolume>::all(client.clone()).list(&Default::default()).await.doing("list volumes")?;
    Ok(all.into_iter().filter(is_on_node).collect())
}

pub fn volume_title(volume: &PersistentVolume) -> String {
    let claim = volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref());
    let claim =
        claim.and_then(|claim| Some(format!(" (claim {}/{})", claim.namespace.as_ref()?, claim.name.as_ref()?)));
    format!("volume {}{}", volume.name_any(), claim.unwrap_or_default())
}
