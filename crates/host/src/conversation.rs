//! A program that stays, and answers each line with a line.

use futures::TryStreamExt;
use tokio::io::AsyncWriteExt;

use crate::{Chunk, Command, Error, Host, Output, Process, Result};

/// Dropping it ends the program's input.
pub struct Conversation {
    process: Process,
    host: String,
    command: Command,
    /// What it has printed that has not been taken as an answer.
    unread: Output,
}

impl Conversation {
    pub async fn start(host: &dyn Host, command: Command) -> Result<Self> {
        tracing::debug!(target: "host", "{}: {command}", host.name());
        Ok(Self {
            process: host.spawn(&command).await?,
            host: host.name().to_owned(),
            command,
            unread: Output::default(),
        })
    }

    pub async fn ask(&mut self, line: &str) -> Result<Vec<u8>> {
        // A program that has ended explains itself through its output and status.
        let _ = self.process.input.write_all(line.as_bytes()).await.and(self.process.input.flush().await);
        while !self.unread.stdout.ends_with(b"\n") {
            if !self.read_on().await? {
                return Err(Error::failed(&self.host, &self.command, &self.unread));
            }
        }
        Ok(std::mem::take(&mut self.unread.stdout))
    }

    /// Ends the program's input, and waits for it to succeed.
    pub async fn end(mut self) -> Result<()> {
        let _ = self.process.input.shutdown().await;
        while self.read_on().await? {}
        if self.unread.status == 0 { Ok(()) } else { Err(Error::failed(&self.host, &self.command, &self.unread)) }
    }

    /// Returns false once the program has ended.
    async fn read_on(&mut self) -> Result<bool> {
        match self.process.output.try_next().await? {
            Some(Chunk::Stdout(bytes)) => self.unread.stdout.extend_from_slice(&bytes),
            Some(Chunk::Stderr(bytes)) => self.unread.stderr.extend_from_slice(&bytes),
            None => {
                self.unread.status = self.process.control.status().await?;
                return Ok(false);
            }
        }
        Ok(true)
    }
}
