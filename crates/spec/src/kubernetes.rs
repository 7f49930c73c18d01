//! Labels and taints, checked by Kubernetes' rules before a cluster exists to check them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{checked_text, is_lowercase_dns_name, is_word};

checked_text!(
    LabelKey,
    "label or taint key",
    "use up to 63 letters, digits, `-`, `_` and `.`, after an optional `domain/`",
    |text| match text.split_once('/') {
        Some((domain, name)) => is_lowercase_dns_name(domain) && is_word(name, "-_.", 63),
        None => is_word(text, "-_.", 63),
    }
);

checked_text!(
    #[derive(Default)]
    LabelValue,
    "label or taint value",
    "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end",
    |text| text.is_empty() || is_word(text, "-_.", 63)
);

/// A Kubernetes taint to set on the Node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    pub key: LabelKey,
    /// The taint's value. Default: none.
    #[serde(default, skip_serializing_if = "crate::yaml::values::is_default")]
    pub value: LabelValue,
    pub effect: TaintEffect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}
