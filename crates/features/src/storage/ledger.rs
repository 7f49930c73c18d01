//! The list of our exports on a host, and each server's settings from it.

use kw_packages::NfsServer;
use kw_spec::{Clients, ServerPath};

use crate::prelude::*;

/// It is state, so a field that is added needs a default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub kind: Kind,
    pub exports: Vec<Entry>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Kernel,
    Ganesha,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Part of Ganesha's file handles.
    pub id: u16,
    pub owner: String,
    pub path: ServerPath,
    pub clients: BTreeSet<Clients>,
    pub uid: u32,
    pub gid: u32,
}

impl Entry {
    /// Without an `fsid`, file handles would hold the disk's number, which a reboot may change.
    pub fn options(&self) -> String {
        let fsid = &Digest::of(self.path.as_str()).to_string()[..32];
        format!("rw,sync,secure,root_squash,no_subtree_check,anonuid={},anongid={},fsid={fsid}", self.uid, self.gid)
    }

    /// As `exportfs` takes them.
    pub fn targets(&self) -> impl Iterator<Item = String> {
        self.clients.iter().map(|client| format!("{client}:{}", self.path))
    }
}

fn escape(path: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
    path.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("\\{byte:03o}") })
        .collect()
}

/// A path as the kernel's server lists it.
pub fn unescape(listed: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), listed.as_bytes());
    while let Some((&first, tail)) = rest.split_first() {
        let code = tail
            .get(..3)
            .filter(|_| first == b'\\')
            .and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        bytes.push(code.unwrap_or(first));
        rest = &tail[code.map_or(0, |_| 3)..];
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn kernel(ledger: &Ledger) -> File {
    let lines = ledger.exports.iter().flat_map(|entry| {
        entry.clients.iter().map(|client| format!("{} {client}({})\n", escape(entry.path.as_str()), entry.options()))
    });
    File::public(
        "/etc/exports.d/kubewright.exports",
        format!("# Written by kubewright.\n{}", lines.collect::<String>()),
    )
}

pub fn ganesha(ledger: &Ledger, programs: &NfsServer) -> [File; 2] {
    // A path has no control characters, so JSON escapes in it only what Ganesha does.
    let quoted = |entry: &Entry| json!({ "path": json!(entry.path).to_string(), "entry": entry });
    let exports: Vec<_> = ledger.exports.iter().map(quoted).collect();
    let values = json!({ "home": NfsServer::HOME, "programs": programs.dir(), "exports": exports });
    [
        File::public(format!("{}/ganesha.conf", NfsServer::HOME), template!("ganesha.conf", &values)),
        File::public("/etc/systemd/system/nfs-kubewright.service", template!("ganesha.service", &values)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    #[test]
    fn a_ledger_of_format_1_opens() {
        let sample = include_bytes!("../../../../tests/fixtures/format-1/exports.json");
        let written = String::from_utf8(kernel(&kw_state::decode("sample".as_ref(), sample).unwrap()).content).unwrap();
        let line = written.lines().last().unwrap();
        assert!(
            line.starts_with(r"/srv/a\040b 192.0.2.0/24(rw,sync,secure,root_squash,no_subtree_check,anonuid=1000,"),
            "{line}"
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_path_is_one_word_of_an_exports_file(path in r##"[/a0 "#(*\\é]{0,12}"##) {
            prop_assert!(!escape(&path).contains([' ', '"', '#', '(', '*']));
            prop_assert_eq!(unescape(&escape(&path)), path);
        }
    }
}
