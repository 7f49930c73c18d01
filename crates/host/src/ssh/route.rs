//! From a target, and OpenSSH's configuration, to the hops that lead to it.

use std::path::PathBuf;

use super::Target;
use super::config::{self, Fault, Request, Settings, UsualUser};

/// With tokens, a `ProxyJump` can name a new jump host for each.
const MAX_HOPS: usize = 16;

#[derive(Debug, Clone, Default)]
pub struct Hop {
    /// As it would be given to ssh.
    pub name: String,
    /// `ProxyCommand` and `ProxyJump` have their tokens replaced. Only the first hop has a `ProxyCommand`.
    pub settings: Settings,
    pub key_files: Vec<PathBuf>,
    pub certificate_files: Vec<PathBuf>,
}

impl Hop {
    /// What its host key is recorded under. An alias tells apart hosts that have one address behind different proxies.
    pub fn key_name(&self) -> String {
        let Settings { host_name, port, host_key_alias, .. } = &self.settings;
        let alias = host_key_alias.as_ref().map(|alias| format!(" ({alias})"));
        format!("{host_name}:{port}{}", alias.unwrap_or_default())
    }

    /// The name that its certificate must have.
    pub fn principal(&self) -> String {
        self.settings.host_key_alias.as_ref().unwrap_or(&self.settings.host_name).to_lowercase()
    }

    pub fn known_hosts_name(&self) -> String {
        let (name, port) = (self.principal(), self.settings.port);
        if port == 22 || self.settings.host_key_alias.is_some() { name } else { format!("[{name}]:{port}") }
    }
}

/// The jump hosts in order, and then the target.
pub async fn hops(target: &Target) -> Result<Vec<Hop>, Fault> {
    let Target { host, user, port, .. } = target.clone();
    let mut hops = vec![hop(Request { host, user, port, usual_user: UsualUser::Root }, target).await?];
    if target.jump.is_some() {
        hops[0].settings.proxy_command = None;
    }
    // From the target backwards. The first of a list may have jump hosts of its own.
    let mut list = target.jump.clone().or(hops[0].settings.proxy_jump.clone());
    while let Some(jumps) = list.take() {
        for jump in jumps.rsplit(',').map(str::trim).filter(|jump| !jump.is_empty() && *jump != "none") {
            let next = hop(jump_host(jump)?, target).await?;
            // Under `Host *`, a jump host is its own.
            let identity = |hop: &Hop| (hop.settings.user.clone(), hop.key_name());
            let is_again = hops[1..].iter().any(|hop| identity(hop) == identity(&next));
            list = next.settings.proxy_jump.clone().filter(|_| !is_again);
            hops.extend((!is_again).then_some(next));
        }
        if hops.len() > MAX_HOPS {
            return Err(misconfigured(format!("more than {MAX_HOPS} jump hosts lead to it")));
        }
    }
    hops.reverse();
    hops[1..].iter_mut().for_each(|hop| hop.settings.proxy_command = None);
    Ok(hops)
}

fn misconfigured(reason: String) -> Fault {
    Fault { reason, hint: "correct that in ~/.ssh/config".to_owned() }
}

/// From `[ssh://][USER@]HOST[:PORT]`, where an IPv6 address is in brackets.
fn jump_host(text: &str) -> Result<Request, Fault> {
    let rest = text.trim_start_matches("ssh://");
    let (user, place) = rest.rsplit_once('@').map_or((None, rest), |(user, place)| (Some(user.to_owned()), place));
    let with_port = place.rsplit_once(':').filter(|_| !place.ends_with(']'));
    let (host, port) = with_port.map_or((place, None), |(host, port)| (host, Some(port)));
    let port = port.map(str::parse).transpose().map_err(|_| Fault {
        reason: format!("the jump host {text:?} has a bad port"),
        hint: "write it as [USER@]HOST[:PORT]".to_owned(),
    })?;
    Ok(Request { host: host.trim_matches(['[', ']']).to_owned(), user, port, usual_user: UsualUser::Local })
}

/// A name goes into ssh's arguments, and through `%h` or `%r` into a shell's line. It must be one plain word in both.
fn check_word(what: &str, text: &str, punctuation: &str) -> Result<(), Fault> {
    let is_letter = |letter: char| letter.is_alphanumeric() || letter == '_';
    let is_plain = text.chars().all(|letter| is_letter(letter) || punctuation.contains(letter));
    if is_plain && text.starts_with(|first| is_letter(first) || first == ':' || first == '.') && !text.ends_with('\\') {
        return Ok(());
    }
    let hint = format!("use only letters, digits, `_` and any of `{punctuation}`, and start with a letter or a digit");
    Err(Fault { reason: format!("{text:?} cannot be the name of a {what}"), hint })
}

async fn hop(request: Request, target: &Target) -> Result<Hop, Fault> {
    check_word("host", &request.host, ".-:+")?;
    request.user.iter().try_for_each(|user| check_word("user", user, ".-:+@#\\"))?;
    let settings = config::settings(&request).await?;
    hop_by(settings, request.host, target).map_err(misconfigured)
}

fn hop_by(mut settings: Settings, name: String, target: &Target) -> Result<Hop, String> {
    let expand = |text: &Option<String>| text.as_ref().map(|text| settings.expand(text, &name)).transpose();
    let paths = |list: &[String]| -> Result<Vec<PathBuf>, String> {
        list.iter().map(|text| settings.expand_path(text, &name)).collect()
    };
    let (proxy_command, jumps) = (expand(&settings.proxy_command)?, expand(&settings.proxy_jump)?);
    if proxy_command.is_some() && settings.proxy_use_fdpass && target.jump.is_none() {
        return Err("ProxyUseFdpass is not supported".to_owned());
    }
    let key_files = target.key_file.iter().cloned().chain(paths(&settings.identity_files)?).collect();
    let certificate_files = paths(&settings.certificate_files)?;
    (settings.proxy_command, settings.proxy_jump) = (proxy_command, jumps);
    Ok(Hop { name, settings, key_files, certificate_files })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn jump_hosts_are_written_as_for_ssh() {
        for (text, user, host, port) in [
            ("gate", None, "gate", None),
            ("ssh://me@corp@gate:2222", Some("me@corp"), "gate", Some(2222)),
            ("[2001:db8::1]:2222", None, "2001:db8::1", Some(2222)),
            ("me@[::1]", Some("me"), "::1", None),
        ] {
            let found = jump_host(text).unwrap();
            assert_eq!((found.user.as_deref(), found.host.as_str(), found.port), (user, host, port));
        }
        assert!(jump_host("gate:ssh").is_err());
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_name_that_passes_is_no_option_and_one_word_to_a_shell(name in "[a-c.:+@#-]{0,3}[ -~\n]?[a-c]{0,2}") {
            if check_word("user", &name, ".-:+@#").is_ok() {
                let shown = std::process::Command::new("sh").args(["-c", &format!("printf '<%s>' {name}")]).output();
                prop_assert!(!name.starts_with('-'));
                prop_assert_eq!(shown.unwrap().stdout, format!("<{name}>").into_bytes());
            }
        }
    }
}
