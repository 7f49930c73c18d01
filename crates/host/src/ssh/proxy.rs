//! A `ProxyCommand`, whose input and output carry a connection.

use std::io::{self, Read, Seek};
use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::Connection;

/// Its process is killed when this is dropped.
pub struct Proxy {
    _child: Child,
    /// A file, which never blocks its writer as an unread pipe would.
    stderr: std::fs::File,
}

impl Proxy {
    pub fn start(line: &str) -> io::Result<(Self, Box<dyn Connection>)> {
        let stderr = tempfile::tempfile()?;
        let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into());
        let mut child = Command::new(shell)
            .args(["-c", &format!("exec {line}")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone()?)
            .kill_on_drop(true)
            .spawn()?;
        let (from, to) = child.stdout.take().zip(child.stdin.take()).expect("both were piped");
        Ok((Self { _child: child, stderr }, Box::new(tokio::io::join(from, to))))
    }

    /// The beginning of what it has written to standard error, on one line.
    pub fn said(&self) -> String {
        let (mut file, mut said) = (&self.stderr, Vec::new());
        let _ = file.rewind().and_then(|()| file.take(2048).read_to_end(&mut said));
        Vec::from_iter(String::from_utf8_lossy(&said).lines().map(str::trim)).join("; ")
    }
}
