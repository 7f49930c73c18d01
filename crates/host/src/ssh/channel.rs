//! One command on a connection.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use russh::client::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use tokio::sync::OwnedSemaphorePermit;

use super::connect::Session;
use super::frame::Frame;
use crate::{Chunk, Command, Control, Error, Process, Result, WindowSize};

/// What a shell reports for a program that a signal ended, short of the signal's number.
const KILLED: i32 = 128;
/// A marker is written at once, so bytes that look like its beginning and have no sequel by then are output.
const MARKER_TIMEOUT: Duration = Duration::from_millis(100);

struct Running {
    host: String,
    channel: Option<ChannelWriteHalf<Msg>>,
    status: OnceLock<i32>,
    permit: Option<OwnedSemaphorePermit>,
}

/// A command that is abandoned would otherwise hold one of the server's few sessions for ever.
impl Drop for Running {
    fn drop(&mut self) {
        let (channel, permit) = (self.channel.take(), self.permit.take());
        if let (Some(channel), Ok(runtime)) = (channel, tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                let _ = channel.close().await;
                drop(permit);
            });
        }
    }
}

/// A hardened server allows fewer sessions at once than kubewright uses, so a refused one waits for others to end.
async fn open_session(session: &Session) -> std::result::Result<russh::Channel<Msg>, russh::Error> {
    for _ in 0..1000 {
        match session.handle.channel_open_session().await {
            Err(russh::Error::ChannelOpenFailure(_)) => tokio::time::sleep(Duration::from_millis(300)).await,
            opened => return opened,
        }
    }
    session.handle.channel_open_session().await
}

/// The login shell may be tcsh or fish, which read `line` differently. All agree on single quotes around plain
/// characters, so the others are written in octal, and `/bin/sh` reads the result.
fn for_any_shell(line: &str) -> String {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && !br"'\!".contains(&byte);
    let text: String = line
        .bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("\\0{byte:03o}") })
        .collect();
    format!(r#"exec /bin/sh -c 'eval "$(printf %b "$1")"' sh '{text}'"#)
}

/// `line` runs `command` within `frame`.
pub async fn start(
    host: &str,
    session: &Session,
    (line, frame): (&str, Frame),
    command: &Command,
    permit: Option<OwnedSemaphorePermit>,
) -> Result<Process> {
    let open = async {
        let channel = open_session(session).await?;
        if let Some(size) = command.terminal {
            channel.request_pty(false, "xterm", size.columns.into(), size.rows.into(), 0, 0, &[]).await?;
        }
        channel.exec(true, for_any_shell(line)).await.map(|()| channel)
    };
    let channel =
        open.await.map_err(|error| Error::Unreachable { host: host.to_owned(), reason: error.to_string() })?;
    let input = Box::pin(channel.make_writer());
    let (messages, channel) = channel.split();
    let running = Arc::new(Running { host: host.to_owned(), channel: Some(channel), status: OnceLock::new(), permit });
    let reader = Reader {
        messages: Some(messages),
        frame,
        is_live: !command.is_batch,
        ready: VecDeque::new(),
        session_status: None,
        running: running.clone(),
    };
    let output =
        futures::stream::try_unfold(reader, async |mut reader| Ok(reader.next().await?.map(|chunk| (chunk, reader))));
    Ok(Process { input, output: output.fuse().boxed(), control: Box::new(running) })
}

struct Reader {
    /// `None` once the channel has closed.
    messages: Option<ChannelReadHalf>,
    frame: Frame,
    /// The command may be waiting for an answer to what it has printed.
    is_live: bool,
    ready: VecDeque<Chunk>,
    session_status: Option<i32>,
    running: Arc<Running>,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Chunk>> {
        loop {
            match self.ready.pop_front() {
                Some(Chunk::Stdout(bytes) | Chunk::Stderr(bytes)) if bytes.is_empty() => continue,
                Some(chunk) => return Ok(Some(chunk)),
                None => {}
            }
            let Some(messages) = &mut self.messages else { return self.finish().map(|()| None) };
            let message = tokio::select! {
                biased;
                message = messages.wait() => message,
                () = tokio::time::sleep(MARKER_TIMEOUT), if self.is_live && self.frame.holds_back() => {
                    self.ready = self.frame.release();
                    continue;
                }
            };
            match message {
                Some(ChannelMsg::Data { data }) => self.ready.push_back(self.frame.take(Chunk::Stdout(data))),
                Some(ChannelMsg::ExtendedData { data, .. }) => {
                    self.ready.push_back(self.frame.take(Chunk::Stderr(data)));
                }
                Some(ChannelMsg::ExitStatus { exit_status }) => self.session_status = Some(exit_status as i32),
                Some(ChannelMsg::ExitSignal { .. }) => self.session_status = Some(KILLED),
                None | Some(ChannelMsg::Close | ChannelMsg::Failure) => {
                    (self.messages, self.ready) = (None, self.frame.release());
                }
                Some(_) => {}
            }
        }
    }

    fn finish(&self) -> Result<()> {
        let host = self.running.host.clone();
        if self.frame.is_spoilt() {
            let reason = "the connection stalled as a command ended, so its output may have extra bytes".to_owned();
            return Err(Error::Unreachable { host, reason });
        }
        if let (Some(said), Some(status)) = (self.frame.login_output(), self.session_status) {
            return Err(Error::Login {
                reason: format!(
                    "its login ended with status {status} and ran no command: {}",
                    said.replace('\n', "; ")
                ),
                hint: format!("check that `ssh {host} true` works from here, as the same user"),
                host,
            });
        }
        // A command that was not seen to end has not succeeded, whatever the login says.
        let cut_short = self.session_status.map(|status| if status == 0 { KILLED } else { status });
        if let Some(status) = self.frame.status().or(cut_short) {
            let _ = self.running.status.set(status);
        }
        Ok(())
    }
}

#[async_trait]
impl Control for Arc<Running> {
    async fn status(&self) -> Result<i32> {
        let lost = || Error::Unreachable {
            host: self.host.clone(),
            reason: "the connection ended in the middle of a command".to_owned(),
        };
        self.status.get().copied().ok_or_else(lost)
    }

    async fn resize(&self, size: WindowSize) -> Result<()> {
        if let Some(channel) = &self.channel {
            // A program that has ended has no window.
            let _ = channel.window_change(size.columns.into(), size.rows.into(), 0, 0).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::command::quote;

    proptest! {
        #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_word_arrives_whole_and_nothing_is_left_for_the_login_shell(word in r#"['"\\!$`%c07é \n\t]{0,24}"#) {
            let line = for_any_shell(&format!("exec printf %s {}", quote(&word)));
            prop_assert!(line.matches('\'').count() == 4 && !line.contains(['!', '\n']) && !line.contains(r"\\"));
            prop_assert_eq!(std::process::Command::new("sh").args(["-c", &line]).output().unwrap().stdout, word.as_bytes());
        }
    }
}
