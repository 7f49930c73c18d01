//! Names that were checked when they were made, and so are safe in paths, labels and settings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Gives a type with `FromStr` and `Display` the same text form in files and in the schema.
macro_rules! text_form {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                $crate::yaml::values::parsed(input)
            }
        }

        impl schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string" })
            }
        }
    };
}
pub(crate) use text_form;

/// Declares a string type whose every value satisfies `$valid`.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $what:literal, $rule:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let valid: fn(&str) -> bool = $valid;
                valid(text).then(|| Self(text.to_owned())).ok_or_else(|| $crate::Invalid::new($what, text, $rule))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        $crate::names::text_form!($name);
    };
}
pub(crate) use checked_text;

/// Letters and digits, with any of `inner` between them, and at most `limit` bytes.
pub(crate) fn is_word(text: &str, inner: &str, limit: usize) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= limit
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}

checked_text!(
    SnapshotName,
    "snapshot name",
    "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end",
    |text| is_word(text, "-_.", 63)
);

pub(crate) fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, "-", 63))
}

pub(crate) fn is_lowercase_dns_name(text: &str) -> bool {
    is_dns_name(text) && !text.contains(|c: char| c.is_ascii_uppercase())
}

checked_text!(
    /// A cluster's name, which is also the name of its directory in the state.
    ClusterName,
    "cluster name",
    "use up to 48 letters, digits, `-`, `_` and `.`, with a letter or digit at each end \
     (`packages`, `images` and `auditLog` are reserved)",
    |text| {
        let reserved = ["packages", "images", "auditLog"];
        text.len() <= 48 && text.split('.').all(|part| is_word(part, "-_", 48)) && !reserved.iter().any(|name| name.eq_ignore_ascii_case(text))
    }
);

impl ClusterName {
    /// The name as part of a host name.
    pub fn dns_label(&self) -> String {
        self.0.to_ascii_lowercase().replace('_', "-")
    }
}

impl Default for ClusterName {
    fn default() -> Self {
        Self("dev".to_owned())
    }
}

checked_text!(
    /// A node's name in Kubernetes. It must also fit the `kubernetes.io/hostname` label.
    NodeName,
    "node name",
    "use up to 63 lower-case letters, digits, `-` and `.`, with a letter or digit at each end",
    |text| text.len() <= 63 && is_lowercase_dns_name(text)
);

impl NodeName {
    /// A name for a node until its host has told its own.
    pub(crate) fn standing_for(host: &str) -> Self {
        let name = host.to_ascii_lowercase().replace('_', "-");
        Self(name[..name.len().min(63)].trim_end_matches(['-', '.']).to_owned())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Worker,
}

/// Whose conventions a cluster's names follow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Naming {
    #[default]
    Kubewright,
    /// kind's names for the nodes and the context. The nodes also join the container network `kind`.
    Kind,
}

impl Naming {
    /// The name of a cluster's `number`th node of a role, when the user gives none.
    pub fn node(self, cluster: &ClusterName, role: Role, number: usize) -> NodeName {
        let own = match (self, role) {
            (Self::Kubewright, Role::ControlPlane) => format!("cp{number}"),
            (Self::Kind, _) if number == 1 => role.to_string(),
            _ => format!("{role}{number}"),
        };
        NodeName(format!("{}-{own}", cluster.dns_label()))
    }

    /// For a cluster that is given none.
    pub fn cluster(self) -> ClusterName {
        if self == Self::Kind { ClusterName("kind".to_owned()) } else { ClusterName::default() }
    }
}

checked_text!(
    /// A registry as it appears at the start of an image's name.
    RegistryName,
    "registry",
    "write a host name or address, with a port if it needs one, such as `registry.example:5000`",
    |text| match text.split_once(':') {
        Some((host, port)) => is_dns_name(host) && is_word(port, "", 5) && port.parse::<u16>().is_ok(),
        None => is_dns_name(text),
    }
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_escape_a_folder_or_a_line_are_refused() {
        for bad in ["", "..", "a/b", "a b", "a\nb", "-a", "a-", "$(id)", "é"] {
            assert!(bad.parse::<ClusterName>().is_err(), "{bad:?}");
            assert!(bad.parse::<NodeName>().is_err(), "{bad:?}");
            assert!(bad.parse::<RegistryName>().is_err(), "{bad:?}");
        }
        assert!("Packages".parse::<ClusterName>().is_err());
    }

    #[test]
    fn the_longest_cluster_name_still_gives_a_node_name() {
        let cluster: ClusterName = format!("A_{}", "b".repeat(46)).parse().unwrap();
        let ours = Naming::Kubewright.node(&cluster, Role::Worker, 5000);
        for node in [ours, Naming::Kind.node(&cluster, Role::ControlPlane, 9)] {
            assert_eq!(node.as_str().parse(), Ok(node));
        }
    }
}
