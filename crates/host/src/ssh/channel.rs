//! One command on a connection.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures::StreamExt;
use russh::client::Msg;
use russh::{ChannelMsg, ChannelWriteHalf};
use tokio::sync::OwnedSemaphorePermit;

use super::connect::Session;
use crate::{Chunk, Control, Error, Process, Result, WindowSize};

/// What a shell reports for a program that a signal ended, short of the signal's number.
const KILLED: i32 = 128;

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

/// A hardened server allows fewer sessions at once than we use, so one that it refuses waits for others to end.
async fn open_session(session: &Session) -> std::result::Result<russh::Channel<russh::client::Msg>, russh::Error> {
    for _ in 0..1000 {
        match session.handle.channel_open_session().await {
            Err(russh::Error::ChannelOpenFailure(_)) => tokio::time::sleep(std::time::Duration::from_millis(300)).await,
            opened => return opened,
        }
    }
    session.handle.channel_open_session().await
}

pub async fn start(
    host: &str,
    session: &Session,
    line: &str,
    terminal: Option<WindowSize>,
    permit: Option<OwnedSemaphorePermit>,
) -> Result<Process> {
    let open = async {
        let channel = open_session(session).await?;
        if let Some(size) = terminal {
            channel.request_pty(false, "xterm", size.columns.into(), size.rows.into(), 0, 0, &[]).await?;
        }
        channel.exec(true, line).await.map(|()| channel)
    };
    let channel =
        open.await.map_err(|error| Error::Unreachable { host: host.to_owned(), reason: error.to_string() })?;
    let input = Box::pin(channel.make_writer());
    let (messages, channel) = channel.split();
    let running = Arc::new(Running { host: host.to_owned(), channel: Some(channel), status: OnceLock::new(), permit });
    let output = futures::stream::unfold((messages, running.clone()), async |(mut messages, running)| {
        loop {
            let chunk = match messages.wait().await? {
                ChannelMsg::Data { data } => Chunk::Stdout(data),
                ChannelMsg::ExtendedData { data, .. } => Chunk::Stderr(data),
                ChannelMsg::Close | ChannelMsg::Failure => return None,
                other => {
                    let _ = match other {
                        ChannelMsg::ExitStatus { exit_status } => running.status.set(exit_status as i32),
                        ChannelMsg::ExitSignal { .. } => running.status.set(KILLED),
                        _ => Ok(()),
                    };
                    continue;
                }
            };
            return Some((Ok(chunk), (messages, running)));
        }
    });
    Ok(Process { input, output: output.fuse().boxed(), control: Box::new(running) })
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
