//! The one way that anything is done on a node.

use std::io;
use std::net::SocketAddr;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Chunk, Command, Control, Error, File, Output, Process, Result, files};

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

/// A transport need only start programs: the rest has defaults that are built on that.
#[async_trait]
pub trait Host: Send + Sync {
    /// What errors call this host.
    fn name(&self) -> &str;

    /// Starts a program as root.
    async fn spawn(&self, command: &Command) -> Result<Process>;

    /// A file's content, or `None` if there is no such file.
    async fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        const ABSENT: i32 = 44;
        let command = Command::script("read-file", r#"[ -e "$1" ] || exit 44; exec cat -- "$1""#).arg(path);
        match self.output(&command, &mut tokio::io::empty()).await? {
            Output { status: 0, stdout, .. } => Ok(Some(stdout)),
            Output { status: ABSENT, .. } => Ok(None),
            failed => Err(Error::failed(self.name(), &command, &Output { stdout: Vec::new(), ..failed })),
        }
    }

    /// Writes the files in order, each one atomically.
    async fn write(&self, files: &[File]) -> Result<()> {
        let (command, input) = files::write_command(files);
        self.feed(&command, &mut input.as_slice()).await.map(drop)
    }

    /// Connects to `address` from the host, so it need not be reachable from here.
    async fn dial(&self, address: SocketAddr) -> Result<Box<dyn Connection>> {
        dial_through_bash(self, address).await
    }

    /// Checks that a new connection to the host can still log in.
    async fn check_way_in(&self) -> Result<()> {
        Ok(())
    }

    /// Runs a program to its end, whatever its exit status.
    async fn output(&self, command: &Command, source: &mut (dyn AsyncRead + Send + Unpin)) -> Result<Output> {
        tracing::debug!(target: "host", "{}: {command}", self.name());
        output_of_process(self, command, source).await
    }

    /// Runs a program that must succeed on `input`, and returns what it printed.
    async fn feed(&self, command: &Command, input: &mut (dyn AsyncRead + Send + Unpin)) -> Result<String> {
        let output = self.output(command, input).await?;
        if output.status == 0 { Ok(output.text()) } else { Err(Error::failed(self.name(), command, &output)) }
    }

    /// Runs a program that must succeed, and passes on what it prints, which may be more than memory holds.
    async fn draw(&self, command: &Command, into: &mut (dyn AsyncWrite + Send + Unpin)) -> Result<()> {
        self.draw_given(command, &[], into).await
    }

    /// As [`Self::draw`], with input that the program reads before it prints.
    async fn draw_given(
        &self,
        command: &Command,
        given: &[u8],
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        tracing::debug!(target: "host", "{}: {command}", self.name());
        let Process { mut input, mut output, control } = self.spawn(&command.as_batch()).await?;
        let _ = input.write_all(given).await.and(input.shutdown().await);
        let (mut stderr, lost) = (Vec::new(), || Error::io(format!("keep the output of {command}")));
        while let Some(chunk) = output.try_next().await? {
            match chunk {
                Chunk::Stdout(bytes) => into.write_all(&bytes).await.map_err(lost())?,
                Chunk::Stderr(bytes) => stderr.extend(bytes),
            }
        }
        match control.status().await? {
            0 => into.flush().await.map_err(lost()),
            status => Err(Error::failed(self.name(), command, &Output { status, stdout: Vec::new(), stderr })),
        }
    }

    /// Runs a program that must succeed, and returns what it printed.
    async fn run(&self, command: &Command) -> Result<String> {
        self.feed(command, &mut tokio::io::empty()).await
    }
}

pub(crate) async fn output_of_process(
    host: &(impl Host + ?Sized),
    command: &Command,
    source: &mut (dyn AsyncRead + Send + Unpin),
) -> Result<Output> {
    let Process { mut input, output, control } = host.spawn(&command.as_batch()).await?;
    let send = async {
        // Most commands have no input, and a fleet runs thousands at once, so it grows only when it fills.
        let mut buffer = vec![0; 1 << 10];
        loop {
            let count = source.read(&mut buffer).await.map_err(Error::io(format!("read the input of {command}")))?;
            // A program that stops reading explains itself through its output and status.
            if count == 0 || input.write_all(&buffer[..count]).await.is_err() {
                let _ = input.shutdown().await;
                return std::future::pending().await;
            }
            if count == buffer.len() {
                buffer.resize(256 << 10, 0);
            }
        }
    };
    tokio::select! {
        biased;
        failed = send => failed,
        collected = collect(output, &*control) => collected,
    }
}

pub(crate) async fn dial_through_bash(host: &(impl Host + ?Sized), address: SocketAddr) -> Result<Box<dyn Connection>> {
    const RELAY: &str = r#"exec 3<>"/dev/tcp/$1/$2" || exit; printf +; cat <&0 >&3 & exec cat <&3"#;
    let command = Command::new("bash").args(["-c", RELAY, "dial"]).arg(address.ip()).arg(address.port());
    let Process { input, mut output, .. } = host.spawn(&command).await?;
    let mut said = Vec::new();
    while let Some(chunk) = output.try_next().await? {
        match chunk {
            Chunk::Stderr(complaint) => said.extend(complaint),
            Chunk::Stdout(first) => {
                let rest = output.try_filter_map(async |chunk| match chunk {
                    Chunk::Stdout(bytes) => Ok(Some(bytes)),
                    Chunk::Stderr(_) => Ok(None),
                });
                let bytes = futures::stream::iter([Ok(first.slice(1..))]).chain(rest).map_err(io::Error::other);
                return Ok(Box::new(tokio::io::join(tokio_util::io::StreamReader::new(bytes.boxed()), input)));
            }
        }
    }
    let said = String::from_utf8_lossy(&said);
    let reason = said.trim_end().rsplit(": ").next().unwrap_or_default();
    Err(Error::Dial { host: host.name().to_owned(), address, said: reason.to_owned() })
}

pub(crate) async fn collect(mut output: BoxStream<'static, Result<Chunk>>, control: &dyn Control) -> Result<Output> {
    let mut collected = Output::default();
    while let Some(chunk) = output.try_next().await? {
        match chunk {
            Chunk::Stdout(bytes) => collected.stdout.extend(bytes),
            Chunk::Stderr(bytes) => collected.stderr.extend(bytes),
        }
    }
    Ok(Output { status: control.status().await?, ..collected })
}
