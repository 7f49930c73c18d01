//! Publishing Kubernetes events.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder};

const LONGEST_NOTE: usize = 1024;

pub async fn publish(
    to: &Recorder,
    object: &ObjectReference,
    type_: EventType,
    [action, reason]: [&str; 2],
    mut note: String,
) {
    tracing::info!("{}: {note}", object.name.as_deref().unwrap_or_default());
    note.truncate(note.floor_char_boundary(LONGEST_NOTE));
    let event =
        Event { type_, reason: reason.to_owned(), note: Some(note), action: action.to_owned(), secondary: None };
    if let Err(error) = to.publish(&event, object).await {
        tracing::warn!("publishing an event: {error}");
    }
}
