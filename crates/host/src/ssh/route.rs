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

fn hops_by(target: &Target, config: &str) -> Result<Vec<Hop>, String> {
    // The parser knows no `Match`, and would give such a block's settings to the host before it.
    let is_match = |line: &str| line.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("match"));
    let lines = config
        .trim_start_matches('\u{FEFF}')
        .lines()
        .map(|line| if is_match(line) { "Host match.invalid" } else { line });
    let text = lines.collect::<Vec<_>>().join("\n");
    let rules = ParseRule::ALLOW_UNKNOWN_FIELDS | ParseRule::ALLOW_UNSUPPORTED_FIELDS;
    let config = SshConfig::default().parse(&mut text.as_bytes(), rules).map_err(|error| error.to_string())?;

    let settings = config.query(&target.host);
    let jumps =
        target.jump.clone().or_else(|| settings.proxy_jump.as_ref().map(|jumps| jumps.join(","))).unwrap_or_default();
    let mut hops = Vec::new();
    for jump in jumps.split(',').map(str::trim).filter(|jump| !jump.is_empty() && *jump != "none") {
        let (user, place) = jump.rsplit_once('@').map_or((None, jump), |(user, place)| (Some(user.to_owned()), place));
        let (host, port) = place.split_once(':').map_or((place, None), |(host, port)| (host, Some(port)));
        let port = port.map(str::parse).transpose().map_err(|_| format!("the jump host {jump} has a bad port"))?;
        let own = Target { host: host.to_owned(), user, port, key_file: target.key_file.clone(), ..Target::default() };
        hops.push(hop(&own, config.query(host), || std::env::var("USER").ok()));
    }
    hops.push(hop(target, settings, || None));
    Ok(hops)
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
}
