//! The part of the model that concerns hosts reached over SSH.

use std::fmt;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{checked_text, is_dns_name, is_word, text_form};
use crate::yaml::values::{optional_flag, optional_number};
use crate::{Invalid, Registry, Secret};

checked_text!(
    /// A host's address, its DNS name, or an alias in `~/.ssh/config`.
    HostName,
    "host",
    "write one name or one IPv4 address, such as `node1.example` or `192.0.2.11`",
    |text| text.len() <= 253 && text.split('.').all(|part| is_word(part, "-_", 63))
);

impl From<std::net::Ipv4Addr> for HostName {
    fn from(address: std::net::Ipv4Addr) -> Self {
        Self(address.to_string())
    }
}

checked_text!(UserName, "user name", "use letters, digits, `_`, `-`, `.` and `@`", |text| {
    (1..=64).contains(&text.len())
        && !text.starts_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.@".contains(c))
});

checked_text!(
    /// An amount of processor time or memory, as Kubernetes writes it.
    Quantity,
    "quantity",
    "write a number with an optional unit, such as `200m`, `0.5` or `1Gi`",
    |text| {
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let units = ["", "m", "k", "K", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
        units.contains(&&text[number.len()..]) && is_word(number, ".", 18) && number.bytes().all(|b| !b.is_ascii_alphabetic()) && number.parse::<f64>().is_ok()
    }
);

impl Quantity {
    /// LIMA's `K` is Kubernetes' `k`.
    pub fn for_kubernetes(&self) -> String {
        self.0.strip_suffix('K').map_or(self.0.clone(), |number| format!("{number}k"))
    }
}

checked_text!(
    /// A command-line flag's name, without its dashes.
    FlagName,
    "flag name",
    "write it without the leading dashes, such as `audit-log-maxage`",
    |text| is_word(text, "-_.", 100)
);

checked_text!(
    /// A name or address that the API's certificate is good for.
    CertificateName,
    "certificate name",
    "write a DNS name or an IP address",
    |text| is_dns_name(text.strip_prefix("*.").unwrap_or(text)) || text.parse::<std::net::IpAddr>().is_ok()
);

/// How to log in to a host. Omitted fields come from `~/.ssh/config`.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Login {
    /// The SSH user. Any user but root needs sudo. Default: from `~/.ssh/config`, or else `root`.
    pub user: Option<UserName>,
    /// The SSH port. Default: from `~/.ssh/config`, or else 22.
    #[serde(deserialize_with = "optional_number")]
    pub port: Option<NonZeroU16>,
    /// The password for SSH and sudo. It is stored encrypted in the state, so later files can omit it.
    #[serde(skip_serializing)]
    #[schemars(with = "Option<String>")]
    pub password: Option<Secret>,
    /// The environment variable that holds the password. Such a password is never stored.
    pub password_env: Option<String>,
    /// Prompt for the password, once in each command. Such a password is never stored.
    #[serde(deserialize_with = "optional_flag")]
    pub ask_password: Option<bool>,
    /// The SSH private key.
    pub key_file: Option<PathBuf>,
    /// Jump hosts, as for `ssh -J`: `[USER@]HOST[:PORT]`, separated by commas.
    pub jump: Option<String>,
}

impl Login {
    pub fn or(self, defaults: &Self) -> Self {
        // The three ways to a password replace one another.
        let own = self.password.is_some() || self.password_env.is_some() || self.ask_password.is_some();
        let Self { password, password_env, ask_password, .. } = if own { self.clone() } else { defaults.clone() };
        Self {
            user: self.user.or(defaults.user.clone()),
            port: self.port.or(defaults.port),
            key_file: self.key_file.or(defaults.key_file.clone()),
            jump: self.jump.or(defaults.jump.clone()),
            password,
            password_env,
            ask_password,
        }
    }
}

/// How to set up a host's operating system.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct System {
    /// The CPU reserved for the system, which pods cannot request. Default: `100m`.
    pub reserved_cpu: Option<Quantity>,
    /// The memory reserved for the system, which pods cannot request. Default: `100Mi`.
    pub reserved_memory: Option<Quantity>,
    /// The firewall that kubewright configures. Default: `auto`.
    pub firewall: Option<Firewall>,
    /// Continue with a warning if the firewall cannot be set up. Default: `false`.
    #[serde(deserialize_with = "optional_flag")]
    pub ignore_firewall_error: Option<bool>,
    /// Extra ports to open to everyone, such as `443/tcp` or `6000-6010/udp`.
    pub open_ports: Option<Vec<PortRange>>,
    /// The SELinux mode to set. Default: `keep`.
    pub selinux: Option<Selinux>,
    /// Registries for this host, besides the cluster's. Only `name` and `insecure` may be set.
    pub registries: Option<Vec<Registry>>,
}

impl System {
    /// With every field filled in, so that a later change of the defaults leaves the host as it is.
    pub fn settled(self, defaults: &Self) -> Self {
        let defaults = defaults.clone();
        Self {
            reserved_cpu: self.reserved_cpu.or(defaults.reserved_cpu).or_else(|| "100m".parse().ok()),
            reserved_memory: self.reserved_memory.or(defaults.reserved_memory).or_else(|| "100Mi".parse().ok()),
            firewall: Some(self.firewall.or(defaults.firewall).unwrap_or_default()),
            ignore_firewall_error: self.ignore_firewall_error.or(defaults.ignore_firewall_error).or(Some(false)),
            open_ports: Some(self.open_ports.or(defaults.open_ports).unwrap_or_default()),
            selinux: Some(self.selinux.or(defaults.selinux).unwrap_or_default()),
            registries: Some(self.registries.or(defaults.registries).unwrap_or_default()),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Firewall {
    /// firewalld if it is running, ufw if it is on when the host joins, and otherwise none.
    #[default]
    Auto,
    Firewalld,
    Iptables,
    Ufw,
    None,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Selinux {
    /// Leave the mode as it is.
    #[default]
    Keep,
    Enforcing,
    Permissive,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
    pub udp: bool,
}

impl PortRange {
    pub const fn tcp(first: u16, last: u16) -> Self {
        Self { first, last, udp: false }
    }

    pub const fn udp(first: u16, last: u16) -> Self {
        Self { first, last, udp: true }
    }

    pub fn protocol(&self) -> &'static str {
        if self.udp { "udp" } else { "tcp" }
    }
}

impl FromStr for PortRange {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const RULE: &str = "write it as `443/tcp` or `6000-6010/udp`";
        let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
        match (first.parse(), last.parse(), protocol) {
            (Ok(first @ 1..), Ok(last), "tcp" | "udp") if first <= last => {
                Ok(Self { first, last, udp: protocol == "udp" })
            }
            _ => Err(Invalid::new("port", text, RULE)),
        }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.first == self.last {
            true => write!(f, "{}/{}", self.first, self.protocol()),
            false => write!(f, "{}-{}/{}", self.first, self.last, self.protocol()),
        }
    }
}

text_form!(PortRange);

/// Where clients reach the API.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub host: HostName,
    pub port: NonZeroU16,
}

impl FromStr for Endpoint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const RULE: &str = "write one address or name and a port, such as `192.0.2.11:6443`";
        let parts = text.split_once(':').filter(|(host, _)| is_dns_name(host));
        let endpoint = parts.and_then(|(host, port)| Some(Self { host: host.parse().ok()?, port: port.parse().ok()? }));
        endpoint.ok_or_else(|| Invalid::new("endpoint", text, RULE))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

text_form!(Endpoint);
