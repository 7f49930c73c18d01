//! The OpenSSH settings that kubewright honours.

use std::path::{Path, PathBuf};

use super::files::Files;
use super::query::Answer;
use super::{Request, UsualUser};

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub host_name: String,
    pub port: u16,
    pub user: String,
    pub host_key_alias: Option<String>,
    pub known_hosts_files: Vec<PathBuf>,
    pub identities_only: bool,
    /// The agent's socket.
    pub agent: Option<PathBuf>,
    pub proxy_use_fdpass: bool,
    // ssh leaves the tokens in these four as they are.
    pub proxy_jump: Option<String>,
    pub proxy_command: Option<String>,
    pub identity_files: Vec<String>,
    pub certificate_files: Vec<String>,
    /// What `%u`, `%i`, `%l` and `%C` stand for.
    local_tokens: [String; 4],
    /// Nothing in them comes from the name of the host that was asked about.
    pub(super) suits_its_group: bool,
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

fn agent_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from)
}

impl Settings {
    pub(super) fn without_ssh(request: &Request) -> Self {
        let local_user = std::env::var("USER").ok().filter(|_| request.usual_user == UsualUser::Local);
        Self {
            host_name: request.host.clone(),
            port: request.port.unwrap_or(22),
            user: request.user.clone().or(local_user).unwrap_or_else(|| "root".to_owned()),
            known_hosts_files: vec![home().join(".ssh/known_hosts"), "/etc/ssh/ssh_known_hosts".into()],
            agent: agent_in("SSH_AUTH_SOCK"),
            identity_files: ["id_ed25519", "id_ecdsa", "id_rsa"].map(|name| format!("~/.ssh/{name}")).into(),
            ..Self::default()
        }
    }

    pub(super) fn of(answer: &Answer, request: &Request, files: &Files) -> Self {
        let all = |keyword| Vec::from_iter(answer.values(keyword).filter(|value| *value != "none").map(str::to_owned));
        let is_on = |keyword| answer.value(keyword).is_some_and(|value| !["no", "false"].contains(&value));
        let [user, id, machine, hash, passwd_home] = answer.tokens();
        // Where ssh has expanded a `~` itself, it took the home directory from passwd.
        let path = |text: &str| {
            let is_meant = Path::new(text).starts_with(home()) && home().starts_with(&passwd_home);
            let in_passwd_home = Path::new(text).strip_prefix(&passwd_home).ok().filter(|rest| rest.is_relative());
            let under_home = in_passwd_home.filter(|_| !is_meant && !files.spell_out(text));
            under_home.or(text.strip_prefix("~/").map(Path::new)).map_or(text.into(), |rest| home().join(rest))
        };
        let paths = |keyword| answer.value(keyword).filter(|list| *list != "none").into_iter().flat_map(split_paths);
        // ssh turns a name to lower case, and keys are recorded under the name as the user wrote it.
        let renamed = answer.value("hostname").filter(|name| !name.eq_ignore_ascii_case(&request.host));
        Self {
            host_name: renamed.unwrap_or(&request.host).to_owned(),
            port: answer.value("port").and_then(|port| port.parse().ok()).unwrap_or(22),
            user: answer.value("user").unwrap_or("root").to_owned(),
            host_key_alias: all("hostkeyalias").pop(),
            known_hosts_files: paths("userknownhostsfile")
                .map(path)
                .chain(paths("globalknownhostsfile").map(PathBuf::from))
                .collect(),
            identities_only: is_on("identitiesonly"),
            agent: match answer.value("identityagent") {
                None | Some("SSH_AUTH_SOCK") => agent_in("SSH_AUTH_SOCK"),
                Some("none") => None,
                Some(socket) => socket.strip_prefix('$').map_or_else(|| Some(path(socket)), agent_in),
            },
            proxy_use_fdpass: is_on("proxyusefdpass"),
            proxy_jump: all("proxyjump").pop(),
            proxy_command: all("proxycommand").pop(),
            identity_files: all("identityfile"),
            certificate_files: all("certificatefile"),
            local_tokens: [user, id, machine, hash],
            suits_its_group: renamed.is_none() && !is_on("canonicalizehostname") && !answer.is_own_jump_host,
        }
    }

    /// For another host of the same group.
    pub(super) fn moved_to(self, request: &Request) -> Self {
        Self { host_name: request.host.clone(), port: request.port.unwrap_or(self.port), ..self }
    }

    /// Replaces `%` tokens as ssh does, for the host that was asked for as `name`.
    pub fn expand(&self, text: &str, name: &str) -> Result<String, String> {
        let [local_user, id, machine, hash] = &self.local_tokens;
        let (mut expanded, mut letters) = (String::new(), text.chars());
        while let Some(letter) = letters.next() {
            if letter != '%' {
                expanded.push(letter);
                continue;
            }
            expanded += &match letters.next() {
                Some('%') => "%".to_owned(),
                Some('h') => self.host_name.to_lowercase(),
                Some('n') => name.to_owned(),
                Some('k') => self.host_key_alias.as_deref().unwrap_or(name).to_owned(),
                Some('p') => self.port.to_string(),
                Some('r') => self.user.clone(),
                Some('j') => self.proxy_jump.clone().unwrap_or_default(),
                Some('d') => home().display().to_string(),
                Some('u') => local_user.clone(),
                Some('i') => id.clone(),
                Some('l') => machine.clone(),
                Some('L') => machine.split('.').next().unwrap_or_default().to_owned(),
                Some('C') => hash.clone(),
                _ => return Err(format!("`{text}` has a % token that ssh does not know")),
            };
        }
        Ok(expanded)
    }

    /// As [`Self::expand`], and with `~` and `${VARIABLE}`.
    pub fn expand_path(&self, text: &str, name: &str) -> Result<PathBuf, String> {
        let (mut path, mut rest) = (String::new(), text.strip_prefix("~/").unwrap_or(text));
        while let Some((before, (variable, after))) =
            rest.split_once("${").and_then(|(before, inside)| Some((before, inside.split_once('}')?)))
        {
            let value = std::env::var(variable).map_err(|_| format!("`{text}` needs {variable}, which is not set"))?;
            path.extend([self.expand(before, name)?, value]);
            rest = after;
        }
        path += &self.expand(rest, name)?;
        Ok(if text.starts_with("~/") { home().join(path) } else { path.into() })
    }
}

/// ssh prints a list with spaces between its paths, and quotes none. A space counts as part of a path unless
/// an absolute path follows, but a single word that names a file is taken too.
fn split_paths(list: &str) -> Vec<&str> {
    let starts = list.match_indices(' ').map(|(at, _)| at).filter(|at| list[at + 1..].starts_with(['/', '~']));
    let edges = Vec::from_iter([0].into_iter().chain(starts).chain([list.len()]));
    let pieces = edges.windows(2).map(|edge| list[edge[0]..edge[1]].trim());
    let words = |piece| str::split(piece, ' ').filter(move |word| *word != piece && Path::new(word).is_file());
    pieces.flat_map(|piece| [piece].into_iter().chain(words(piece))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_replaced_once() {
        let settings =
            Settings { host_name: "Db.example".to_owned(), port: 22, user: "%h".to_owned(), ..Settings::default() };
        assert_eq!(settings.expand("nc %h %p %n %k %r 100%%", "db").unwrap(), "nc db.example 22 db db %h 100%");
        assert_eq!(settings.expand_path("~/.ssh/%n key", "db").unwrap(), home().join(".ssh/db key"));
        assert!(settings.expand("%", "db").is_err() && settings.expand_path("${KUBEWRIGHT_UNSET}/key", "db").is_err());
    }

    #[test]
    fn a_list_of_paths_may_have_spaces_in_them() {
        assert_eq!(split_paths("/home/a b/known ~/two /three"), ["/home/a b/known", "~/two", "/three"]);
    }
}
