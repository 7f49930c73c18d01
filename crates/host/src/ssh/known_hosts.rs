//! What OpenSSH's `known_hosts` files say of a host. The SSH library's own reader knows no patterns and no markers.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use russh::keys::PublicKey;
use wildmatch::WildMatch;

/// Each file is read once, since a fleet's may have thousands of lines.
static FILES: Mutex<BTreeMap<PathBuf, Arc<Lines>>> = Mutex::new(BTreeMap::new());

#[derive(Debug, Default)]
pub struct KnownKeys {
    pub keys: Vec<PublicKey>,
    /// From `@cert-authority` lines.
    pub cas: Vec<PublicKey>,
    pub revoked: Vec<PublicKey>,
}

struct Lines {
    /// Those that start with a marker, such as `@revoked`.
    marked: Vec<String>,
    plain: Vec<String>,
}

impl Lines {
    fn of(text: &str) -> Self {
        let lines = text.trim_start_matches('\u{FEFF}').lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let (marked, plain) = lines.map(str::to_owned).partition(|line| line.starts_with('@'));
        Self { marked, plain }
    }

    /// A file that cannot be read is an error, since passing over it would let any key in.
    fn read(path: &Path) -> Result<Arc<Self>, String> {
        let mut files = FILES.lock().expect("never held across a panic");
        if let Some(lines) = files.get(path) {
            return Ok(lines.clone());
        }
        let bytes = match std::fs::read(path) {
            Ok(bytes) => bytes,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
            Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
        };
        Ok(files.entry(path.to_owned()).or_insert(Self::of(&String::from_utf8_lossy(&bytes)).into()).clone())
    }
}

/// `name` is `HOST` or `[HOST]:PORT`. A `recorded` key takes the place of the files' plain keys.
pub fn listed(files: &[PathBuf], name: &str, recorded: Option<PublicKey>) -> Result<KnownKeys, String> {
    listed_in(&files.iter().map(|path| Lines::read(path)).collect::<Result<Vec<_>, _>>()?, name, recorded)
}

fn listed_in(files: &[Arc<Lines>], name: &str, recorded: Option<PublicKey>) -> Result<KnownKeys, String> {
    let with_plain = if recorded.is_some() { &[] } else { files };
    let lines = files.iter().flat_map(|file| &file.marked).chain(with_plain.iter().flat_map(|file| &file.plain));
    let (mut found, mut is_damaged) = (KnownKeys { keys: Vec::from_iter(recorded), ..KnownKeys::default() }, false);
    for line in lines {
        let mut words = line.split_whitespace().peekable();
        let list = match words.next_if(|word| word.starts_with('@')) {
            None => &mut found.keys,
            Some("@cert-authority") => &mut found.cas,
            Some("@revoked") => &mut found.revoked,
            Some(_) => continue,
        };
        if words.next().is_some_and(|patterns| names(patterns, name)) {
            match PublicKey::from_openssh(&words.take(2).collect::<Vec<_>>().join(" ")) {
                Ok(key) => list.push(key),
                Err(_) => is_damaged = true,
            }
        }
    }
    if is_damaged && found.keys.is_empty() && found.cas.is_empty() {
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
    let fits = |pattern: &str| WildMatch::new(&pattern.to_lowercase()).matches(name);
    patterns.split(',').any(fits) && !patterns.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ssh::route::Hop;

    const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINPp7+65lybNMsv6fXNwKtx5RpiK3LG8iz9/JVyGygPk";

    fn listed_in(text: &str, host: &str, port: u16) -> Result<KnownKeys, String> {
        let mut hop = Hop::default();
        (hop.settings.host_name, hop.settings.port) = (host.to_owned(), port);
        super::listed_in(&[Lines::of(text).into()], &hop.known_hosts_name(), None)
    }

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
        insta::assert_snapshot!(listed_in("a ssh-ed25519 AAAA", "a", 22).unwrap_err(), @"the entry for a in known_hosts is damaged");
    }

    #[test]
    fn a_recorded_key_replaces_plain_entries_but_not_cas_or_revocations() {
        let lines =
            Lines::of(&format!("a {KEY}\na {KEY}\n@revoked a {KEY}\n@cert-authority a {KEY}\n@revoked b {KEY}"));
        let found = super::listed_in(&[lines.into()], "a", KEY.parse().ok()).unwrap();
        assert_eq!([found.keys.len(), found.cas.len(), found.revoked.len()], [1, 1, 1]);
    }
}
