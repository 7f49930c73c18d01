//! A shell or a command on a node.

use std::io::{IsTerminal, Write, stdin};

use futures::TryStreamExt;
use kw_cluster::{Context, Environment};
use kw_host::{Chunk, Command, Process, WindowSize};
use kw_spec::ClusterName;
use miette::Result;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};

use super::chosen;

/// As if the command had been killed by SIGPIPE.
const BROKEN_PIPE: i32 = 141;

/// Returns the command's own exit status.
pub async fn run(env: Environment, name: Option<ClusterName>, node: &str, words: Vec<String>) -> Result<i32> {
    let name = chosen(&env, name)?;
    let context = Context::open(env, &name).await?;
    let host = context.reach(context.state().find_node(node)?).await?;

    let window = window_size().filter(|_| stdin().is_terminal());
    let mut command = Command::new("env");
    if window.is_some() {
        command = command.arg(format!("TERM={}", std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned())));
    }
    command = match &words[..] {
        [] => command.args(["bash", "--login"]),
        [line] => command.args(["bash", "-c", line]),
        _ => command.args(words),
    };
    if let Some(size) = window {
        command = command.on_terminal(size);
    }

    let Process { mut input, mut output, control } = host.spawn(&command).await?;
    let _raw = window.and_then(|_| RawMode::enter());
    tokio::spawn(async move {
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut input).await;
        let _ = input.shutdown().await;
    });
    let mut resized = signal(SignalKind::window_change()).expect("SIGWINCH can be caught");
    loop {
        tokio::select! {
            chunk = output.try_next() => {
                let shown = match chunk? {
                    Some(Chunk::Stdout(bytes)) => std::io::stdout().write_all(&bytes).and_then(|()| std::io::stdout().flush()),
                    Some(Chunk::Stderr(bytes)) => std::io::stderr().write_all(&bytes),
                    None => return Ok(control.status().await?),
                };
                if shown.is_err() {
                    return Ok(BROKEN_PIPE);
                }
            }
            _ = resized.recv(), if window.is_some() => {
                if let Some(size) = window_size() {
                    let _ = control.resize(size).await;
                }
            }
        }
    }
}

fn window_size() -> Option<WindowSize> {
    tcgetwinsize(std::io::stdout()).ok().map(|size| WindowSize { columns: size.ws_col, rows: size.ws_row })
}

/// Sends every key to the node, until dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let before = tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
