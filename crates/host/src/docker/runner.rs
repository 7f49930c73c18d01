//! Running short commands in a container without an `exec` for each, which costs the engine far more than they do.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use futures::{FutureExt, StreamExt, TryStreamExt};
use memchr::memmem;
use tokio::io::AsyncWriteExt;

use crate::{Chunk, Command, Host, Output, Process, Result};

const STATUS_DIGITS: usize = 3;

/// A shell in a container, which runs one command at a time.
struct Runner {
    process: Process,
    /// Ends each command's output. No program can know it.
    mark: String,
}

/// The runners that are idle, by container.
#[derive(Clone, Default)]
pub struct Runners(Arc<Mutex<HashMap<String, Vec<Runner>>>>);

impl std::fmt::Debug for Runners {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Runners")
    }
}

impl Runners {
    fn idle(&self) -> MutexGuard<'_, HashMap<String, Vec<Runner>>> {
        self.0.lock().expect("never held across a panic")
    }

    /// For a container that is about to start, stop or be paused.
    pub fn forget(&self, container: &str) {
        self.idle().remove(container);
    }

    pub async fn run(&self, host: &impl Host, command: &Command, input: &[u8]) -> Result<Output> {
        // One that has anything to say while idle has ended, or has a command's child writing to it.
        let mut idle = std::iter::from_fn(|| self.idle().get_mut(host.name())?.pop());
        let quiet = idle.find_map(|mut own| own.process.output.next().now_or_never().is_none().then_some(own));
        let mut runner = match quiet {
            Some(runner) => runner,
            None => Runner::start(host).await?,
        };
        let (output, is_usable) = runner.run(command, input).await?;
        if is_usable {
            self.idle().entry(host.name().to_owned()).or_default().push(runner);
        }
        Ok(output)
    }
}

impl Runner {
    async fn start(host: &impl Host) -> Result<Self> {
        let mut random = [0; 16];
        aws_lc_rs::rand::fill(&mut random).expect("the system has randomness");
        let mark = hex::encode(random);
        let shell = Command::new("bash").args(["-c", include_str!("runner.sh"), "kubewright", &mark]);
        Ok(Self { process: host.spawn(&shell).await?, mark })
    }

    /// Also returns whether the runner can take another command.
    async fn run(&mut self, command: &Command, input: &[u8]) -> Result<(Output, bool)> {
        let fields = [command.argv.len().to_string(), input.len().to_string()].into_iter().chain(command.argv.clone());
        let request = [fields.map(|field| field + "\0").collect::<String>().as_bytes(), input].concat();
        let Process { input: pipe, output, control } = &mut self.process;
        let send = async {
            // A shell that has ended explains itself through its output and status.
            let _ = pipe.write_all(&request).await.and(pipe.flush().await);
            std::future::pending().await
        };
        let receive = async {
            let (mut all, mut ends) = ([Vec::new(), Vec::new()], [None, None]);
            while let Some(chunk) = output.try_next().await? {
                let (index, bytes) = match chunk {
                    Chunk::Stdout(bytes) => (0, bytes),
                    Chunk::Stderr(bytes) => (1, bytes),
                };
                let searched = all[index].len().saturating_sub(self.mark.len());
                all[index].extend_from_slice(&bytes);
                let found = || Some(searched + memmem::find(&all[index][searched..], self.mark.as_bytes())?);
                ends[index] = ends[index].or_else(found);
                let [Some(out), Some(err)] = ends else { continue };
                let Some(digits) = all[0][out + self.mark.len()..].get(..STATUS_DIGITS) else { continue };
                let status = String::from_utf8_lossy(digits).parse().unwrap_or(-1);
                let [mut stdout, mut stderr] = all;
                stdout.truncate(out);
                stderr.truncate(err);
                return Ok((Output { status, stdout, stderr }, true));
            }
            // The shell ends only with its container, and then the command has not been seen to succeed.
            let [stdout, stderr] = all;
            Ok((Output { status: control.status().await?.max(1), stdout, stderr }, false))
        };
        tokio::select! {
            biased;
            never = send => never,
            received = receive => received,
        }
    }
}
