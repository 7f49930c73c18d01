//! What add-ons keep. Each has a type of its own, whose fields lie among those of the cluster's state.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

#[derive(Debug, Clone, Default, Serialize, Deserialize, PartialEq, Eq)]
#[serde(from = "Map<String, Value>")]
pub struct AddonState(Map<String, Value>);

impl From<Map<String, Value>> for AddonState {
    fn from(mut fields: Map<String, Value>) -> Self {
        fields.retain(|name, value| name != "formatVersion" && !value.is_null());
        Self(fields)
    }
}

impl AddonState {
    /// Only for what can be had again: fields that cannot be read count as absent.
    pub fn get<T: DeserializeOwned + Default>(&self) -> T {
        T::deserialize(&self.0).unwrap_or_default()
    }

    pub fn set(&mut self, own: &impl Serialize) {
        self.0.extend(json!(own).as_object().cloned().unwrap_or_default());
        *self = std::mem::take(&mut self.0).into();
    }
}
