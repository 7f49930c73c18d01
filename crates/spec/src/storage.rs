//! Shared storage: a local cluster's directory, NFS exports, and StorageClasses on NFS servers.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Problem, problem};
use crate::names::{checked_text, is_lowercase_dns_name, text_form};
use crate::yaml::values::{is_default, or_default};
use crate::{HostName, Invalid, Login};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Storage {
    /// A local cluster's directory for the StorageClass `shared`, on every node. Default: a container volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<PathBuf>,
    /// NFS exports. On hosts, the first backs the StorageClass `shared`. Omitting one later does not delete it.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub exports: Vec<Export>,
    /// StorageClasses on NFS servers. Omitting one later does not delete it.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub classes: Vec<NfsClass>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Export {
    /// The server: a node, or for a cluster on hosts, any other SSH host.
    pub host: HostName,
    /// The directory to export, which is created if it is missing.
    pub path: ServerPath,
    /// The addresses and CIDRs that may mount the export, besides the nodes.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub clients: Vec<Clients>,
    /// How to log in to a server that is not a node. The cluster's `ssh` gives the defaults.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub ssh: Login,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NfsClass {
    /// The StorageClass's name.
    pub name: ClassName,
    /// The NFS server's name or address, as the nodes reach it.
    pub server: HostName,
    /// The path that the server exports.
    pub share: ServerPath,
    /// NFS mount options, as for `mount -o`.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub mount_options: Vec<String>,
    /// The CSI driver's parameters: `subDir`, `uid`, `gid`, `mode`, `mountPermissions` and `onDelete`.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub parameters: BTreeMap<String, String>,
}

checked_text!(
    /// The name of a StorageClass, or of a CSI plugin on Nomad.
    ClassName,
    "name",
    "use up to 40 lower-case letters, digits, `-` and `.`",
    |text| text.len() <= 40 && is_lowercase_dns_name(text)
);

/// An absolute path on a server, in its one spelling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerPath(String);

impl ServerPath {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn holds(&self, other: impl AsRef<Path>) -> bool {
        other.as_ref().starts_with(&self.0)
    }
}

impl FromStr for ServerPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts: Vec<&str> = text.split('/').filter(|part| !["", "."].contains(part)).collect();
        if !text.starts_with('/') || parts.contains(&"..") || text.contains(char::is_control) || text.len() > 1000 {
            let rule = "start it with `/`, and use up to 1000 bytes of printable text without `..`";
            return Err(Invalid::new("path on a server", text, rule));
        }
        Ok(Self(format!("/{}", parts.join("/"))))
    }
}

impl fmt::Display for ServerPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

text_form!(ServerPath);

/// One address, or a subnet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Clients(pub Ipv4Net);

impl FromStr for Clients {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const RULE: &str = "write an IPv4 address, or a subnet by its first address, such as `192.0.2.0/24`";
        let subnet = text.parse::<Ipv4Net>().or_else(|_| text.parse::<Ipv4Addr>().map(Ipv4Net::from));
        subnet
            .ok()
            .filter(|subnet| *subnet == subnet.trunc())
            .map(Self)
            .ok_or_else(|| Invalid::new("client", text, RULE))
    }
}

impl fmt::Display for Clients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.prefix_len() == 32 { self.0.addr().fmt(f) } else { self.0.fmt(f) }
    }
}

text_form!(Clients);

impl Export {
    /// `field` is what errors call it.
    pub fn check(&self, field: &str) -> Result<(), Problem> {
        const SYSTEM: &str =
            "/boot /dev /etc /proc /run /sys /usr /var/lib/etcd /var/lib/kubelet /var/lib/kubewright-nfs";
        let path = &self.path;
        match SYSTEM.split(' ').find(|own| path.holds(own) || Path::new(path.as_str()).starts_with(own)) {
            Some(own) => problem(
                field,
                format!("exporting {path} would give away the host's {own}"),
                "use a directory of its own, such as /srv/shared",
            ),
            None => Ok(()),
        }
    }

    pub fn is_same_dir(&self, other: &Self) -> bool {
        (&self.host, &self.path) == (&other.host, &other.path)
    }
}

impl Storage {
    pub(crate) fn check_nfs(&self, is_local: bool) -> Result<(), Problem> {
        for (index, export) in self.exports.iter().enumerate() {
            let field = format!("storage.exports.{index}.path");
            export.check(&field)?;
            if self.exports[..index].iter().any(|other| other.is_same_dir(export)) {
                return problem(
                    field,
                    format!("{}:{} is listed twice", export.host, export.path),
                    "merge the two entries",
                );
            }
        }
        let mut names: HashSet<&str> = ["standard"].into_iter().chain(is_local.then_some("shared")).collect();
        for (index, class) in self.classes.iter().enumerate() {
            let field = |name: &str| format!("storage.classes.{index}.{name}");
            if !names.insert(class.name.as_str()) {
                return problem(
                    field("name"),
                    format!("the cluster has a StorageClass {} already", class.name),
                    "choose another name",
                );
            }
            if class.parameters.keys().any(|name| ["", "server", "share"].contains(&name.to_lowercase().as_str())) {
                return problem(
                    field("parameters"),
                    "a parameter needs a name, other than `server` and `share`",
                    "those two go beside the parameters",
                );
            }
        }
        Ok(())
    }
}
