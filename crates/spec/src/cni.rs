//! CNI plugins: their names in kubewright and in LIMA, and their parameters.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Invalid, Secret};

const PASSWORD_PATTERN: &str = "^([a-zA-Z0-9_]){9,128}$|^$";
pub(crate) const MTUS: std::ops::RangeInclusive<u16> = 576..=9000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Plugin {
    #[default]
    Builtin,
    /// No CNI plugin: the nodes stay NotReady until you install one.
    None,
    Calico,
    /// Multus, with Calico as the default network.
    Multus,
    /// Multus, with the built-in plugin as the default network.
    #[serde(rename = "builtin-multus")]
    BuiltinMultus,
    Weave,
}

impl Plugin {
    pub const OFFERED: [Self; 5] = [Self::Builtin, Self::BuiltinMultus, Self::Calico, Self::Multus, Self::Weave];

    pub fn name(self) -> String {
        serde_json::from_value(json!(self)).expect("it is written as a string")
    }

    /// Whether the built-in plugin gives pods their first interface.
    pub fn has_builtin(self) -> bool {
        matches!(self, Self::Builtin | Self::BuiltinMultus)
    }

    /// What a cluster that has `current` gets when this is installed. Multus goes over the network that is there.
    pub fn over(self, current: Self) -> Self {
        if self == Self::Multus && current.has_builtin() { Self::BuiltinMultus } else { self }
    }

    /// Whether it is `current` with Multus on top, which a cluster can gain at any time.
    pub fn adds_multus_to(self, current: Self) -> bool {
        (current, self) == (Self::Builtin, Self::BuiltinMultus)
    }

    /// Whether any of it is another project's, and so has manifests and images of its own.
    pub fn is_third_party(self) -> bool {
        !matches!(self, Self::Builtin | Self::None)
    }

    pub fn lima_package(self) -> Option<&'static str> {
        match self {
            Self::Calico => Some("lima/calicoinstaller"),
            Self::Multus => Some("lima/calicomultusinstaller"),
            Self::Weave => Some("lima/weavenetinstaller"),
            Self::Builtin | Self::BuiltinMultus | Self::None => None,
        }
    }

    pub(crate) fn api_version(self) -> String {
        format!("lima/{}/v1alpha1", self.name())
    }

    /// What a file of parameters may hold, in the form that LIMA prints.
    pub fn schema(self) -> Value {
        let mut properties = json!({ "mtu": {
            "description": "The MTU of pods. By default, the nodes' own less what the network adds to a packet.",
            "type": "integer", "minimum": MTUS.start(), "maximum": MTUS.end(),
        } });
        if self == Self::Weave {
            properties["weavePassword"] = json!({
                "description": "Encrypts the traffic between nodes. One is generated if this is empty.",
                "pattern": PASSWORD_PATTERN, "type": "string",
            });
        }
        json!({
            "apiVersion": { "description": "The version of this schema.", "pattern": format!("^{}$", self.api_version()), "type": "string" },
            "parameters": { "properties": properties },
        })
    }
}

impl fmt::Display for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Builtin => "the built-in CNI plugin",
            Self::BuiltinMultus => "the built-in CNI plugin with Multus",
            Self::None => "no CNI plugin",
            Self::Calico => "Calico",
            Self::Multus => "Calico with Multus",
            Self::Weave => "Weave Net",
        })
    }
}

/// The version after one of LIMA's names is its installer's, and says nothing of the network's.
impl FromStr for Plugin {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.to_lowercase();
        let installer = lower.strip_prefix("lima/").and_then(|rest| rest.split(':').next()?.strip_suffix("installer"));
        Ok(match installer.unwrap_or(&lower).replace('-', "").as_str() {
            "builtin" => Self::Builtin,
            "builtinmultus" => Self::BuiltinMultus,
            "none" => Self::None,
            "calico" => Self::Calico,
            "multus" | "calicomultus" => Self::Multus,
            "weave" | "weavenet" => Self::Weave,
            _ => {
                let rule =
                    "write builtin, builtin-multus, calico, multus or weave, as `kubewright get overlay` lists them";
                return Err(Invalid::new("CNI plugin", text, rule));
            }
        })
    }
}

impl<'de> Deserialize<'de> for Plugin {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        crate::yaml::values::parsed(input)
    }
}

/// As [`PASSWORD_PATTERN`] says.
pub(crate) fn is_weave_password(password: &Secret) -> bool {
    let text = password.expose();
    text.is_empty() || (9..=128).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limas_names_are_taken_with_any_installer_version() {
        for plugin in Plugin::OFFERED {
            assert_eq!(plugin.name().parse(), Ok(plugin));
            for suffix in ["", ":0.0.2", ":v9"] {
                assert!(plugin.lima_package().is_none_or(|name| format!("{name}{suffix}").parse() == Ok(plugin)));
            }
        }
        assert!("calico:3.1.0".parse::<Plugin>().is_err() && "lima/flannelinstaller".parse::<Plugin>().is_err());
    }
}
