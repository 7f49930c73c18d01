//! The two meanings of `-v`, told apart before clap sees them.

use std::ffi::{OsStr, OsString};

use kw_spec::VersionRequest;

/// After `upgrade`, `-v 1.34.3` becomes `--version 1.34.3`, as in LIMA. Elsewhere `-v 3` is joined into
/// `-v=3`, since a lone `-v` may be followed by a cluster's name.
pub fn disambiguate(mut words: Vec<OsString>) -> Vec<OsString> {
    let ours = words.iter().position(|word| word == "--" || word == "kubectl" || word == "ssh").unwrap_or(words.len());
    let verb = |second: &str| words[..ours].windows(2).position(|pair| pair[0] == "upgrade" && pair[1] == second);
    let (apply, plan) = (verb("apply"), verb("plan"));
    let is_version = |text: &str| apply.is_some() || text.parse::<VersionRequest>().is_ok();
    for at in apply.or(plan).unwrap_or(ours)..ours {
        let next = words.get(at + 1).and_then(|word| word.to_str()).unwrap_or_default();
        words[at] = match words[at].to_str().and_then(|word| word.strip_prefix("-v")) {
            Some("") if is_version(next) => "--version".into(),
            Some(rest) if is_version(rest.trim_start_matches('=')) => {
                format!("--version={}", rest.trim_start_matches('=')).into()
            }
            _ => continue,
        };
    }

    let is_level = |pair: &[OsString]| {
        (pair[0] == "-v" || pair[0] == "--verbosity")
            && pair[1].to_str().is_some_and(|level| level.parse::<u8>().is_ok())
    };
    if let Some(at) = words[..ours].windows(2).position(is_level) {
        let level = words.remove(at + 1);
        words[at].extend([OsStr::new("="), &level]);
    }
    words
}

#[cfg(test)]
mod tests {
    #[test]
    fn v_is_the_version_only_after_upgrade() {
        for (typed, meant) in [
            ("-v 2 upgrade apply -v 1.34.3 a", "-v=2 upgrade apply --version 1.34.3 a"),
            ("upgrade apply -v1.34", "upgrade apply --version=1.34"),
            ("upgrade plan -v=1.34.3", "upgrade plan --version=1.34.3"),
            ("upgrade plan -v prod", "upgrade plan -v prod"),
            ("ssh a -- upgrade apply -v 3", "ssh a -- upgrade apply -v 3"),
        ] {
            assert_eq!(super::disambiguate(typed.split(' ').map(Into::into).collect()).join(" ".as_ref()), meant);
        }
    }
}
