//! Writing to each Ingress where it is served, or why it is not.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::networking::v1::Ingress;
use kube::api::Patch;
use kube::runtime::events::{EventType, Recorder};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::plan::Entry;

/// The annotation that holds the reason. An event would be gone in an hour.
pub const NOT_SERVED: &str = "kubewright/not-served";

pub struct StatusWriter {
    client: Client,
    events: Recorder,
    /// The status of an Ingress that is served.
    address: Value,
}

impl StatusWriter {
    pub fn new(client: Client, address: &str) -> Self {
        let field = if address.parse::<IpAddr>().is_ok() { "ip" } else { "hostname" };
        let events = Recorder::new(client.clone(), "kubewright-ingress".into());
        Self { client, events, address: json!([{ field: address }]) }
    }

    /// What fails is tried again in the next round.
    pub async fn write_status(&self, plan: &[Entry], all: &[Arc<Ingress>]) {
        let ours: HashMap<_, _> = plan.iter().map(|entry| (entry.ingress.uid(), entry)).collect();
        for ingress in all {
            let entry = ours.get(&ingress.uid());
            let ingress = entry.map_or(ingress, |entry| &entry.ingress);
            if let Err(error) = self.write_one(ingress, entry.copied()).await {
                tracing::warn!("{}: {error}", ingress.name_any());
            }
        }
    }

    /// Of another controller's Ingress, only kubewright's annotation is touched.
    async fn write_one(&self, ingress: &Ingress, entry: Option<&Entry>) -> kube::Result<()> {
        let refusal = entry.and_then(|entry| entry.refusal.as_ref());
        let is_news = ingress.annotations().get(NOT_SERVED) != refusal;
        let address = entry.map(|_| if refusal.is_none() { &self.address } else { &Value::Null });
        let address = address.filter(|address| **address != json!(ingress.status)["loadBalancer"]["ingress"]);
        if !is_news && address.is_none() {
            return Ok(());
        }
        // With the version, so that of several nodes' filters only one writes it.
        let metadata = json!({ "resourceVersion": ingress.resource_version(), "annotations": { NOT_SERVED: refusal } });
        let mut patch = json!({ "metadata": metadata });
        if let Some(address) = address {
            patch["status"] = json!({ "loadBalancer": { "ingress": address } });
        }
        let api = Api::<Ingress>::namespaced(self.client.clone(), &ingress.namespace().unwrap_or_default());
        match api.patch_status(&ingress.name_any(), &Default::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return Ok(()),
            written => written?,
        };
        if let Some(reason) = refusal.filter(|_| is_news) {
            let about = ingress.object_ref(&());
            crate::events::publish(&self.events, &about, EventType::Warning, ["Serve", "NotServed"], reason.clone())
                .await;
        }
        Ok(())
    }
}
