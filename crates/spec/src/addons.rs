//! The settings of the add-ons.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::yaml::values::{is_default, optional_number};

/// Optional components. Omitting one later does not remove it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Addons {
    /// An image registry on the control planes.
    #[serde(skip_serializing_if = "is_default")]
    pub registry: Option<RegistryAddon>,
    /// An ingress controller on ports 80 and 443 of its nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub ingress: Option<IngressAddon>,
}

impl Addons {
    /// Takes from `other` the add-ons that this leaves out.
    pub fn fill_from(&mut self, other: &Self) {
        let Self { registry, ingress } = other.clone();
        *self = Self { registry: self.registry.take().or(registry), ingress: self.ingress.take().or(ingress) };
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct IngressAddon {
    /// The labels of the nodes to run on. Default: the nodes that publish port 80 or 443, or all that take workloads.
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: std::collections::BTreeMap<crate::LabelKey, crate::LabelValue>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RegistryAddon {
    /// Fixed once installed. Default: 5000, or in a local cluster the first free port from 5000.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "optional_number")]
    pub port: Option<NonZeroU16>,
}

impl RegistryAddon {
    /// Unless a local cluster finds it taken.
    pub fn port(&self) -> u16 {
        self.port.map_or(5000, u16::from)
    }
}
