//! From a target, and `~/.ssh/config`, to the hops that lead to it.

use std::path::PathBuf;

use ssh2_config::{HostParams, ParseRule, SshConfig};

use super::Target;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hop {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub key_files: Vec<PathBuf>,
}

impl Hop {
    /// What its host key is kept under.
    pub fn key_name(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

/// The jump hosts in order, and then the target.
pub fn hops(target: &Target) -> Result<Vec<Hop>, String> {
    let path = std::env::home_dir().unwrap_or_default().join(".ssh/config");
    let text = std::fs::read(&path).unwrap_or_default();
    hops_by(target, &String::from_utf8_lossy(&text)).map_err(|reason| format!("{}: {reason}", path.display()))
}

/// The parser refuses values that ssh takes, such as `AddKeysToAgent confirm`, so it sees only the settings that we use.
fn parse(config: &str) -> Result<SshConfig, String> {
    const USED: [&str; 7] = ["host", "hostname", "identityfile", "include", "port", "proxyjump", "user"];
    let lines = config.trim_start_matches('\u{FEFF}').lines().filter_map(|line| {
        let keyword = line.trim_start().split([' ', '\t', '=']).next()?.to_ascii_lowercase();
        // It knows no `Match`, and would give such a block's settings to the host before it.
        if keyword == "match" { Some("Host match.invalid") } else { USED.contains(&keyword.as_str()).then_some(line) }
    });
    let text = lines.collect::<Vec<_>>().join("\n");
    let rules = ParseRule::ALLOW_UNKNOWN_FIELDS | ParseRule::ALLOW_UNSUPPORTED_FIELDS;
    SshConfig::default().parse(&mut text.as_bytes(), rules).map_err(|error| error.to_string())
}

fn hops_by(target: &Target, config: &str) -> Result<Vec<Hop>, String> {
    let config = parse(config)?;
    let jumps_to = |host: &str| config.query(host).proxy_jump.unwrap_or_default().join(",");
    let mut hops = vec![hop(target, config.query(&target.host), || None)];
    // From the target backwards. The first of a list may have jump hosts of its own.
    let mut list = target.jump.clone().unwrap_or_else(|| jumps_to(&target.host));
    while !list.is_empty() {
        let mut before = String::new();
        for jump in list.rsplit(',').map(str::trim).filter(|jump| !jump.is_empty() && *jump != "none") {
            let own = Target { key_file: target.key_file.clone(), ..jump_host(jump)? };
            let next = hop(&own, config.query(&own.host), || std::env::var("USER").ok());
            // Under `Host *`, a jump host is its own.
            if hops[1..].contains(&next) {
                before.clear();
                continue;
            }
            hops.push(next);
            before = jumps_to(&own.host);
        }
        list = before;
    }
    hops.reverse();
    Ok(hops)
}

/// From `[ssh://][USER@]HOST[:PORT]`.
fn jump_host(text: &str) -> Result<Target, String> {
    let rest = text.trim_start_matches("ssh://");
    let (user, place) = rest.rsplit_once('@').map_or((None, rest), |(user, place)| (Some(user.to_owned()), place));
    let (host, port) = place.split_once(':').map_or((place, None), |(host, port)| (host, Some(port)));
    let port = port.map(str::parse).transpose().map_err(|_| format!("the jump host {text} has a bad port"))?;
    Ok(Target { host: host.to_owned(), user, port, ..Target::default() })
}

fn hop(target: &Target, settings: HostParams, usual_user: fn() -> Option<String>) -> Hop {
    let usual_keys = ["id_ed25519", "id_ecdsa", "id_rsa"]
        .map(|name| std::env::home_dir().unwrap_or_default().join(".ssh").join(name));
    Hop {
        host: settings.host_name.map_or(target.host.clone(), |name| name.replace("%h", &target.host)),
        port: target.port.or(settings.port).unwrap_or(22),
        user: target.user.clone().or(settings.user).or_else(usual_user).unwrap_or_else(|| "root".to_owned()),
        key_files: target
            .key_file
            .clone()
            .into_iter()
            .chain(settings.identity_file.unwrap_or(usual_keys.into()))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_wins_over_the_config_and_match_blocks_leak_nowhere() {
        let config = "Host db\n HostName %h.example\n User ops\n ProxyJump me@gate:2222\nMatch user x\n Port 9\nHost gate\n HostName 192.0.2.1\n";
        let target = Target { host: "db".to_owned(), user: Some("admin".to_owned()), ..Target::default() };
        let hops = hops_by(&target, config).unwrap();
        let shown: Vec<_> = hops.iter().map(|hop| format!("{}@{}", hop.user, hop.key_name())).collect();
        assert_eq!(shown, ["me@192.0.2.1:2222", "admin@db.example:22"]);
    }

    #[test]
    fn jump_hosts_have_their_own_and_unused_settings_do_no_harm() {
        let config = "Host db\n ProxyJump a,b\n ConnectTimeout 10s\nHost *\n AddKeysToAgent confirm\n ProxyJump ssh://outer:2222\n";
        let hops = hops_by(&Target { host: "db".to_owned(), ..Target::default() }, config).unwrap();
        assert_eq!(hops.iter().map(Hop::key_name).collect::<Vec<_>>(), ["outer:2222", "a:22", "b:22", "db:22"]);
    }
}
