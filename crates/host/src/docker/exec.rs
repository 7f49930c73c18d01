//! A running container as a host.

use std::time::Duration;

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::exec::{ResizeExecOptions, StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::EngineResult;
use super::runner::Runners;
use crate::host::output_of_process;
use crate::{Chunk, Command, Control, Error, Host, Output, Process, Result, WindowSize};

/// More input than this, or input that is not at hand, takes an `exec` of its own.
const SHORT_INPUT: usize = 128 << 10;

pub struct Container {
    pub api: bollard::Docker,
    pub name: String,
    pub runners: Runners,
}

#[async_trait]
impl Host for Container {
    fn name(&self) -> &str {
        &self.name
    }

    async fn output(&self, command: &Command, source: &mut (dyn AsyncRead + Send + Unpin)) -> Result<Output> {
        tracing::debug!(target: "host", "{}: {command}", self.name);
        let mut start = Vec::new();
        let read = (&mut *source).take(SHORT_INPUT as u64).read_to_end(&mut start).now_or_never();
        let is_short = read
            .transpose()
            .map_err(Error::io(format!("read the input of {command}")))?
            .is_some_and(|count| count < SHORT_INPUT);
        if is_short && command.terminal.is_none() && command.argv.iter().all(|word| !word.contains('\0')) {
            return self.runners.run(self, command, &start).await;
        }
        output_of_process(self, command, &mut start.as_slice().chain(source)).await
    }

    async fn spawn(&self, command: &Command) -> Result<Process> {
        let action = format!("run {} in {}", command.argv[0], self.name);
        let tty = command.terminal.is_some();
        let config = ExecConfig {
            cmd: Some(command.argv.clone()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            tty: Some(tty),
            ..Default::default()
        };
        let id = self.api.create_exec(&self.name, config).await.doing(&action)?.id;
        let options = StartExecOptions { detach: false, tty, output_capacity: Some(64 << 10) };
        let StartExecResults::Attached { output, input } =
            self.api.start_exec(&id, Some(options)).await.doing(&action)?
        else {
            unreachable!("the exec was not started detached");
        };
        let exec = Exec { api: self.api.clone(), id, action: action.clone() };
        if let Some(size) = command.terminal {
            // A program that has ended already has no window.
            let _ = exec.resize(size).await;
        }
        let output = output.map(move |chunk| match chunk.doing(&action)? {
            LogOutput::StdErr { message } => Ok(Chunk::Stderr(message)),
            other => Ok(Chunk::Stdout(other.into_bytes())),
        });
        Ok(Process { input, output: output.boxed(), control: Box::new(exec) })
    }
}

struct Exec {
    api: bollard::Docker,
    id: String,
    action: String,
}

#[async_trait]
impl Control for Exec {
    /// The engine offers no event for this, and records the status a moment after the output ends.
    async fn status(&self) -> Result<i32> {
        for pause in 0..200 {
            let exec = self.api.inspect_exec(&self.id).await.doing(&self.action)?;
            if let (Some(false), Some(status)) = (exec.running, exec.exit_code) {
                return Ok(status as i32);
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        let said = "the connection ended while the program was still running".to_owned();
        Err(Error::Engine { action: self.action.clone(), said, hint: None })
    }

    async fn resize(&self, size: WindowSize) -> Result<()> {
        let options = ResizeExecOptions { height: size.rows, width: size.columns };
        self.api.resize_exec(&self.id, options).await.doing("resize the terminal")
    }
}
