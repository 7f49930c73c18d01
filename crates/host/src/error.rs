use std::io;
use std::net::SocketAddr;

use crate::{Command, Output};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("cannot use the container engine at {endpoint}: {reason}")]
    NoEngine {
        endpoint: String,
        reason: String,
        #[help]
        hint: String,
    },

    #[error("the engine could not {action}: {said}")]
    Engine {
        action: String,
        said: String,
        #[help]
        hint: Option<String>,
    },

    #[error("the engine already has a {kind} named {name}, which is not this cluster's")]
    #[diagnostic(help("choose another cluster name, or remove it with `docker {kind} rm {name}`"))]
    NameTaken { kind: &'static str, name: String },

    #[error("ran: {command} (exit status {status})\n{host} said:\n{}", indent(said))]
    Failed {
        host: String,
        command: String,
        status: i32,
        said: String,
        #[help]
        hint: Option<String>,
    },

    #[error("{host} could not connect to {address}: {said}")]
    Dial { host: String, address: SocketAddr, said: String },

    /// Nothing answers, so the host may be dead.
    #[error("cannot reach {host}: {reason}")]
    #[diagnostic(help("check that it is on, and that `ssh {host}` works from here"))]
    Unreachable { host: String, reason: String },

    /// It answers, and will not have us, or is not who it was.
    #[error("cannot log in to {host}: {reason}")]
    Login {
        host: String,
        reason: String,
        #[help]
        hint: String,
    },

    #[error("could not {action}")]
    Io { action: String, source: io::Error },
}

impl Error {
    pub(crate) fn failed(host: &str, command: &Command, output: &Output) -> Self {
        let said = output.last_words();
        let hint =
            is_full_disk(&said).then(|| format!("free some disk space on {host}, and run the same command again"));
        Self::Failed { host: host.to_owned(), command: command.to_string(), status: output.status, said, hint }
    }

    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action: action.into(), source }
    }
}

pub(crate) fn is_full_disk(said: &str) -> bool {
    said.to_lowercase().contains("no space left on device")
}

fn indent(said: &str) -> String {
    if said.is_empty() { "  (nothing)".to_owned() } else { format!("  {}", said.replace('\n', "\n  ")) }
}
