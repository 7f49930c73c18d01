//! A host reached over SSH: one connection, kept alive, and made again when it breaks.

mod authenticate;
mod channel;
mod config;
mod connect;
mod frame;
mod host_key;
mod keyring;
mod known_hosts;
mod proxy;
mod route;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use kw_spec::Secret;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

use self::connect::Session;
use self::frame::Frame;
pub use self::keyring::{Ask, Confirm, Keyring};
use crate::command::quote;
use crate::{Command, Connection, Error, Host, Output, Process, Result};

/// sshd allows ten sessions on a connection by default.
const MAX_SESSIONS: usize = 7;
/// sudo's own path may lack the directories of administrators' programs, and root's may too.
/// bash would read `BASH_ENV`, and under SSH `~/.bashrc` too unless `SHLVL` says that a shell has run before it.
const ENVIRONMENT: &str = r#"env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C BASH_ENV= SHLVL=1 SSH_CONNECTION="$SSH_CONNECTION""#;

/// How to reach one host. What is `None` comes from OpenSSH's configuration.
#[derive(Debug, Clone, Default)]
pub struct Target {
    pub host: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key_file: Option<PathBuf>,
    pub jump: Option<String>,
    pub password: Option<Secret>,
    /// Where it differs from the login's.
    pub sudo_password: Option<Secret>,
    /// Get the password from [`Keyring::ask`].
    pub ask_password: bool,
}

/// How commands get to be root.
enum Elevation {
    None,
    Sudo,
    SudoWith(Secret),
}

struct Open {
    session: Session,
    elevation: Elevation,
}

pub struct SshHost {
    target: Target,
    keyring: Arc<Keyring>,
    open: tokio::sync::Mutex<Option<Arc<Open>>>,
    sessions: Arc<Semaphore>,
}

impl SshHost {
    pub fn new(target: Target, keyring: Arc<Keyring>) -> Self {
        Self { target, keyring, open: Default::default(), sessions: Arc::new(Semaphore::new(MAX_SESSIONS)) }
    }

    async fn open(&self) -> Result<Arc<Open>> {
        let mut open = self.open.lock().await;
        if let Some(open) = open.as_ref().filter(|open| !open.session.handle.is_closed()) {
            return Ok(open.clone());
        }
        let session = connect::connect(&self.target, &self.keyring).await?;
        let elevation = self.elevation(&session).await?;
        session.host_key.record(&self.keyring);
        Ok(open.insert(Arc::new(Open { session, elevation })).clone())
    }

    /// A password is sent only where sudo is known to read one: otherwise it would be the command's input.
    async fn elevation(&self, session: &Session) -> Result<Elevation> {
        if session.user == "root" {
            return Ok(Elevation::None);
        }
        let mut said = self.try_sudo(session, &["-n"], "").await?;
        if said.status == 0 {
            return Ok(Elevation::Sudo);
        }
        session.host_key.confirm(self.name(), &self.keyring).await?;
        let password = match self.target.sudo_password.clone().or(session.password.clone()) {
            None => self.keyring.ask(&format!("sudo password of {}", session.user)).await,
            known => known,
        };
        if let Some(password) = password {
            said = self.try_sudo(session, &["-S", "-p", ""], &format!("{}\n", password.expose())).await?;
            if said.status == 0 {
                return Ok(Elevation::SudoWith(password));
            }
        }
        Err(Error::Login {
            host: self.name().to_owned(),
            reason: format!("{} cannot use sudo: {}", session.user, said.last_words().replace('\n', "; ")),
            hint: "let that user run any command with sudo, and give the password if sudo asks for one".to_owned(),
        })
    }

    async fn try_sudo(&self, session: &Session, options: &[&str], input: &str) -> Result<Output> {
        let (command, frame) = (Command::new("sudo").arg("-k").args(options).arg("true").as_batch(), Frame::random());
        let line = format!("exec {} {}", frame.prefix(), words(&command));
        let mut process = channel::start(self.name(), session, (&line, frame), &command, None).await?;
        let _ = process.input.write_all(input.as_bytes()).await;
        let _ = process.input.shutdown().await;
        crate::host::collect(process.output, &*process.control).await
    }
}

/// SSH carries only a line for the user's shell, so each argument is quoted as one word of it.
fn words(command: &Command) -> String {
    command.argv.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

#[async_trait]
impl Host for SshHost {
    fn name(&self) -> &str {
        &self.target.host
    }

    async fn spawn(&self, command: &Command) -> Result<Process> {
        let permit = self.sessions.clone().acquire_owned().await.expect("the semaphore is never closed");
        let open = self.open().await?;
        let frame = Frame::random();
        let framed = frame.prefix();
        let (start, password) = match &open.elevation {
            Elevation::None => (framed, None),
            Elevation::Sudo => (format!("sudo -n -- {framed}"), None),
            // On a terminal a password would be echoed, so there sudo asks the user itself, within the frame.
            Elevation::SudoWith(_) if command.terminal.is_some() => (format!("{framed} sudo --"), None),
            Elevation::SudoWith(password) => (format!("sudo -k -S -p '' -- {framed}"), Some(password)),
        };
        let line = format!("exec {start} {ENVIRONMENT} {}", words(command));
        let mut process = channel::start(self.name(), &open.session, (&line, frame), command, Some(permit)).await?;
        if let Some(password) = password {
            let _ = process.input.write_all(format!("{}\n", password.expose()).as_bytes()).await;
        }
        Ok(process)
    }

    async fn dial(&self, address: SocketAddr) -> Result<Box<dyn Connection>> {
        let handle = &self.open().await?.session.handle;
        match handle.channel_open_direct_tcpip(address.ip().to_string(), address.port().into(), "127.0.0.1", 0).await {
            Ok(channel) => Ok(Box::new(channel.into_stream())),
            // Hardened servers forbid forwarding, and this way also tells why a port is closed.
            Err(_) => crate::host::dial_through_bash(self, address).await,
        }
    }

    async fn check_way_in(&self) -> Result<()> {
        connect::connect(&self.target, &self.keyring).await.map(drop)
    }
}
