//! What OpenSSH's `known_hosts` files say of a host. The SSH library's own reader knows no patterns and no markers.

use std::io::ErrorKind;

use aws_lc_rs::hmac;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use russh::keys::PublicKey;
use ssh2_config::HostClause;

#[derive(Debug, Default)]
pub struct Listed {
    pub keys: Vec<PublicKey>,
    pub revoked: Vec<PublicKey>,
}

/// A file that cannot be read is an error, since passing over it would let any key in.
pub fn listed(host: &str, port: u16) -> Result<Listed, String> {
    let own = std::env::home_dir().unwrap_or_default().join(".ssh/known_hosts");
    let mut text = String::new();
    for path in [own, "/etc/ssh/ssh_known_hosts".into()] {
        match std::fs::read(&path) {
            Ok(bytes) => text.extend([String::from_utf8_lossy(&bytes).trim_start_matches('\u{FEFF}'), "\n"]),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
        }
    }
    listed_in(&text, host, port)
}

fn listed_in(text: &str, host: &str, port: u16) -> Result<Listed, String> {
    let name = if port == 22 { host.to_lowercase() } else { format!("[{}]:{port}", host.to_lowercase()) };
    let (mut found, mut is_damaged) = (Listed::default(), false);
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let mut words = line.split_whitespace().peekable();
        let list = match words.next_if(|word| word.starts_with('@')) {
            None => &mut found.keys,
            Some("@revoked") => &mut found.revoked,
            Some(_) => continue,
        };
        if words.next().is_some_and(|patterns| names(patterns, &name)) {
            match PublicKey::from_openssh(&words.take(2).collect::<Vec<_>>().join(" ")) {
                Ok(key) => list.push(key),
                Err(_) => is_damaged = true,
            }
        }
    }
    if is_damaged && found.keys.is_empty() {
        Err(format!("the entry for {name} in known_hosts is damaged"))
    } else {
        Ok(found)
    }
}

fn names(patterns: &str, name: &str) -> bool {
    if let Some((salt, hash)) = patterns.strip_prefix("|1|").and_then(|hashed| hashed.split_once('|')) {
        let (Ok(salt), Ok(hash)) = (STANDARD.decode(salt), STANDARD.decode(hash)) else { return false };
        return hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt), name.as_bytes(), &hash)
            .is_ok();
    }
    let fits = |pattern: &str| HostClause::new(pattern.to_lowercase(), false).intersects(name);
    patterns.split(',').any(fits) && !patterns.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINPp7+65lybNMsv6fXNwKtx5RpiK3LG8iz9/JVyGygPk";

    #[test]
    fn names_match_as_in_openssh() {
        for (patterns, host, port, is_listed) in [
            ("a,node1.example", "Node1.Example", 22, true),
            ("node1.example", "node1.example", 2222, false),
            ("[node1.example]:2222", "node1.example", 2222, true),
            ("node?.*", "node1.example", 22, true),
            ("*.example,!node1.*", "node1.example", 22, false),
            ("@cert-authority *", "node1.example", 22, false),
            ("#*", "#", 22, false),
            // By `ssh-keygen -H`.
            ("|1|UL7gipZlohNi+iv9f1R/2VnTFzc=|QP3j634tTILfl4vgkPhgly5w4mU=", "node1.example", 22, true),
            ("|1|UL7gipZlohNi+iv9f1R/2VnTFzc=|QP3j634tTILfl4vgkPhgly5w4mU=", "node2.example", 22, false),
        ] {
            let found = listed_in(&format!("other damaged\r\n{patterns}\t{KEY} a comment\r\n"), host, port).unwrap();
            assert_eq!(found.keys.len(), usize::from(is_listed), "{patterns} for {host}:{port}");
        }
    }

    #[test]
    fn revoked_and_damaged_entries_are_not_passed_over() {
        let found = listed_in(&format!("@revoked * {KEY}"), "a", 22).unwrap();
        assert_eq!((found.keys.len(), found.revoked.len()), (0, 1));
        assert!(listed_in("a ssh-ed25519 AAAA", "a", 22).unwrap_err().contains("damaged"));
    }
}
