//! One run of `ssh -G`, which prints a host's settings and connects to nothing.

use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::sync::Semaphore;

use super::{Fault, Request};

static AT_ONCE: Semaphore = Semaphore::const_new(8);

/// The first that exists is the one that ssh would read.
const SYSTEM_FILES: [&str; 2] = ["/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config"];
/// ssh leaves the tokens in key files' names as they are, but expands those in this setting, which is otherwise unused.
const TOKENS: &str = "ControlPath=%u:%i:%l:%C:%d";

#[derive(Clone, Copy)]
pub struct Query<'a> {
    request: &'a Request,
    user: Option<&'a str>,
    /// Lines to follow the configuration.
    last_lines: &'static str,
}

pub struct Answer {
    /// Lines of a keyword in lower case, a space and a value.
    settings: String,
    /// The user's and the system's files that were read.
    pub files: Vec<PathBuf>,
    /// `Match final` or `CanonicalizeHostname` had the files read a second time.
    had_final_pass: bool,
    /// The host would be its own jump host, as under `Host *`, so `ProxyJump` was left out.
    pub is_own_jump_host: bool,
}

pub enum Error {
    NoSsh(String),
    Refused(String),
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Error {
    pub fn explain(self, request: &Request) -> Fault {
        let (reason, hint) = match self {
            Self::NoSsh(why) => (
                format!("~/.ssh/config is read by the ssh program, which cannot be run: {why}"),
                "install OpenSSH's client, or move that file away".to_owned(),
            ),
            Self::Refused(said) => (
                format!("ssh rejects its configuration: {said}"),
                format!("correct that, until `ssh -G {}` succeeds", request.host),
            ),
            Self::Io(error) => (
                format!("could not run `ssh -G`: {error}"),
                format!("check that files can be made in {}", std::env::temp_dir().display()),
            ),
        };
        Fault { reason, hint }
    }
}

impl<'a> Query<'a> {
    pub fn of(request: &'a Request) -> Self {
        Self { request, user: request.user.as_deref(), last_lines: "" }
    }

    pub fn for_root(self) -> Self {
        Self { user: Some("root"), ..self }
    }

    /// The first value that ssh finds wins, so this one must come at the end of its last pass.
    pub fn with_root_as_last_resort(self, earlier: &Answer) -> Self {
        Self { last_lines: if earlier.had_final_pass { "Match canonical\nUser root\n" } else { "User root\n" }, ..self }
    }

    pub async fn run(self) -> Result<Answer, Error> {
        let _turn = AT_ONCE.acquire().await;
        match self.run_with(&[]).await {
            Err(Error::Refused(said)) if said.contains("jumphost loop") => {
                Ok(Answer { is_own_jump_host: true, ..self.run_with(&["-o", "ProxyJump=none"]).await? })
            }
            outcome => outcome,
        }
    }

    async fn run_with(self, options: &[&str]) -> Result<Answer, Error> {
        // By itself ssh would look in the home directory that passwd names. In an `Include`, `~` is `$HOME`.
        let mut top = tempfile::NamedTempFile::new()?;
        let system = SYSTEM_FILES.into_iter().find(|path| Path::new(path).exists()).unwrap_or_default();
        write!(top, "Include ~/.ssh/config {system}\n{}", self.last_lines)?;
        // A pipe would be held open by whatever a `Match exec` leaves running.
        let mut log = tempfile::tempfile()?;

        let mut ssh = tokio::process::Command::new("ssh");
        ssh.args(["-G", "-T", "-v", "-o", TOKENS, "-F"]).arg(top.path()).args(options);
        ssh.args(self.user.iter().flat_map(|user| ["-l", user]));
        ssh.args(self.request.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        ssh.args(["--", &self.request.host]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.try_clone()?);
        let child = ssh.kill_on_drop(true).spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => Error::NoSsh(error.to_string()),
            _ => Error::Io(error),
        })?;
        let output = child.wait_with_output().await?;

        let mut logged = Vec::new();
        log.rewind().and_then(|()| log.read_to_end(&mut logged))?;
        let logged = String::from_utf8_lossy(&logged);
        let read = logged.lines().filter_map(|line| line.strip_prefix("debug1: Reading configuration data "));
        let read = Vec::from_iter(read.map(PathBuf::from));
        let files = Vec::from_iter(read.iter().filter(|path| Some(*path) != read.first()).cloned());
        if output.status.success() && !read.is_empty() {
            let (settings, had_final_pass) = (String::from_utf8_lossy(&output.stdout), read.len() > files.len() + 1);
            return Ok(Answer { settings: settings.into_owned(), files, had_final_pass, is_own_jump_host: false });
        }
        let stderr = logged.lines().filter(|line| !line.starts_with("debug") && !line.starts_with("OpenSSH_"));
        let said = Vec::from_iter(stderr).join("; ");
        // It is not OpenSSH, or it will not run at all, as for a user who is not in passwd.
        Err(if read.is_empty() { Error::NoSsh(said) } else { Error::Refused(said) })
    }
}

impl Answer {
    pub fn values(&self, keyword: &'static str) -> impl Iterator<Item = &str> {
        self.settings.lines().filter_map(move |line| line.strip_prefix(keyword)?.strip_prefix(' '))
    }

    pub fn value(&self, keyword: &'static str) -> Option<&str> {
        self.values(keyword).next()
    }

    /// What `%u`, `%i`, `%l` and `%C` stand for, and the home directory that passwd names.
    pub fn tokens(&self) -> [String; 5] {
        let mut parts = self.value("controlpath").unwrap_or_default().splitn(5, ':');
        std::array::from_fn(|_| parts.next().unwrap_or_default().to_owned())
    }
}
