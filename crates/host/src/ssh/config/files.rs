//! What can be seen in the configuration's text without interpreting it: which hosts it can tell apart.
//!
//! Every doubt here only costs another run of ssh.

use std::collections::HashSet;
use std::path::PathBuf;

use wildmatch::WildMatch;

/// The tokens that differ from host to host.
const HOST_TOKENS: [&str; 6] = ["%h", "%n", "%k", "%p", "%j", "%C"];

#[derive(Default)]
pub struct Files {
    /// A file could not be read, or a line depends on the host in some way other than a pattern.
    is_opaque: bool,
    /// The words of `Host`, `Match` and `HostName` lines, apart from those with wildcards.
    names: HashSet<String>,
    patterns: Vec<WildMatch>,
    users: Vec<String>,
    /// The values of the settings whose `~` ssh expands itself.
    paths: Vec<String>,
}

/// Which of the patterns a host matches.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Group(Vec<bool>);

/// Each line's keyword in lower case, and the rest without its quotes.
fn lines(text: &str) -> impl Iterator<Item = (String, String)> {
    text.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(|line| {
        let line = line.replace(['"', '\''], "");
        let (keyword, rest) = line.trim_start_matches([' ', '\t', '=']).split_once([' ', '\t', '='])?;
        Some((keyword.to_ascii_lowercase(), rest.to_owned()))
    })
}

impl Files {
    pub fn unknown() -> Self {
        Self { is_opaque: true, ..Self::default() }
    }

    pub fn user_has_any() -> bool {
        let bytes = std::fs::read(std::env::home_dir().unwrap_or_default().join(".ssh/config")).unwrap_or_default();
        lines(&String::from_utf8_lossy(&bytes)).next().is_some()
    }

    pub fn read(paths: &[PathBuf]) -> Self {
        let mut files = Self::default();
        for path in paths {
            match std::fs::read(path) {
                Ok(bytes) => files.add(&String::from_utf8_lossy(&bytes)),
                Err(_) => files.is_opaque = true,
            }
        }
        files
    }

    fn add(&mut self, text: &str) {
        for (keyword, rest) in lines(text) {
            self.is_opaque |= match keyword.as_str() {
                "match" | "user" | "identityagent" | "userknownhostsfile" => {
                    HOST_TOKENS.iter().any(|token| rest.contains(token))
                }
                "include" => rest.contains('%'),
                _ => rest.contains("%C") && keyword != "controlpath",
            };
            match keyword.as_str() {
                "host" | "match" | "hostname" => {
                    let words = rest.split([' ', '\t', '=', ',', '!']);
                    for word in words.flat_map(|word| [word.to_owned(), word.to_lowercase()]) {
                        if word.contains(['*', '?']) {
                            self.patterns.push(WildMatch::new(&word));
                        } else {
                            self.names.insert(word);
                        }
                    }
                }
                "user" => self.users.push(rest),
                "identityagent" | "userknownhostsfile" => self.paths.push(rest),
                _ => {}
            }
        }
    }

    /// `None` for a host that may be like no other.
    pub fn group_of(&self, host: &str) -> Option<Group> {
        // Some lines see a name as it was typed, and others in lower case.
        let is_alone = self.is_opaque || self.names.contains(host) || host != host.to_lowercase();
        (!is_alone).then(|| Group(self.patterns.iter().map(|pattern| pattern.matches(host)).collect()))
    }

    pub fn may_name_user(&self, user: &str) -> bool {
        self.is_opaque || self.users.iter().any(|value| value.contains(user) || value.contains(['%', '$', '\\']))
    }

    /// Whether the path is written out, and so did not come from a `~`.
    pub fn spell_out(&self, path: &str) -> bool {
        self.paths.iter().any(|value| value.contains(path))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn files(text: &str) -> Files {
        let mut files = Files::default();
        files.add(text);
        files
    }

    #[test]
    fn hosts_are_grouped_only_where_no_line_can_tell_them_apart() {
        let usual =
            files("Host *\n ControlPath ~/%C\n IdentityFile ~/%h\n ProxyCommand nc %h %p\nMatch final all\nHost db");
        assert!(usual.group_of("a").is_some() && usual.group_of("a") == usual.group_of("b"));
        assert_eq!([usual.group_of("db"), usual.group_of("A")], [None, None]);
        for line in ["Match exec \"test %h = a\"", "Include %r.conf", "UserKnownHostsFile=~/%k", "IdentityFile %C"] {
            assert_eq!(files(line).group_of("a"), None, "{line}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn hosts_that_a_pattern_tells_apart_share_no_group(
            start in prop::sample::select(&["Host ", "\tHOST=", "host x !", "Match host x,", "Match originalhost = !"][..]),
            quote in prop::sample::select(&["", "\"", "'"][..]),
            pattern in "[ab*?]{1,3}",
            hosts in ["[ab]{1,3}", "[ab]{1,3}"],
        ) {
            let files = files(&format!("# note\r\n{start}{quote}{pattern}{quote} \r\n  Port 1\r\n"));
            let [one, other] = hosts.map(|host| (files.group_of(&host), WildMatch::new(&pattern).matches(&host)));
            prop_assert!(one.1 == other.1 || one.0.is_none() || one.0 != other.0);
        }
    }
}
