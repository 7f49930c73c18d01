//! Running programs, with failures that show what was said.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

pub trait Run {
    fn finish(&mut self, input: &[u8]) -> Result<Output>;
    fn background(&mut self) -> Result<Background>;
    /// Both outputs of a program that must end with `status`.
    fn ends(&mut self, status: i32, input: &[u8]) -> Result<(Vec<u8>, String)>;
    /// What a terminal shows of a program that must end with `status`, when `keys` are typed ahead.
    fn typed(&mut self, keys: &str, status: i32) -> Result<String>;

    /// The standard output of a program that must succeed.
    fn ok(&mut self) -> Result<String> {
        self.given("")
    }

    fn given(&mut self, input: impl AsRef<[u8]>) -> Result<String> {
        Ok(String::from_utf8(self.ends(0, input.as_ref())?.0)?)
    }

    fn json(&mut self) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.ok()?)?)
    }

    /// The standard error of a program that must end with `status`.
    fn says(&mut self, status: i32) -> Result<String> {
        Ok(self.ends(status, b"")?.1)
    }

    fn succeeds(&mut self) -> Result<bool> {
        Ok(self.finish(b"")?.status.success())
    }
}

impl Run for Command {
    fn finish(&mut self, input: &[u8]) -> Result<Output> {
        let mut child =
            self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().context(title(self))?;
        let mut stdin = child.stdin.take().expect("it was piped");
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            Ok(child.wait_with_output()?)
        })
    }

    fn ends(&mut self, status: i32, input: &[u8]) -> Result<(Vec<u8>, String)> {
        let output = self.finish(input)?;
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        let printed = String::from_utf8_lossy(&output.stdout);
        ensure!(
            output.status.code() == Some(status),
            "`{}`: {}, wanted {status}\n{printed}{said}",
            title(self),
            output.status
        );
        Ok((output.stdout, said))
    }

    fn typed(&mut self, keys: &str, status: i32) -> Result<String> {
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        let line = words.map(|word| format!("'{}' ", word.to_string_lossy().replace('\'', r"'\''")));
        let mut script = Command::new("script");
        script.args(["-qec", &line.collect::<String>(), "/dev/null"]).env_clear();
        script.envs(self.get_envs().filter_map(|(name, value)| Some((name, value?))));
        script.current_dir(self.get_current_dir().unwrap_or(".".as_ref()));
        Ok(String::from_utf8_lossy(&script.ends(status, keys.as_bytes())?.0).into_owned())
    }

    fn background(&mut self) -> Result<Background> {
        let (reader, writer) = std::io::pipe()?;
        let child =
            self.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn().context(title(self))?;
        // This process's copies of the pipe would keep it open.
        self.stdout(Stdio::null()).stderr(Stdio::null());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(reader).lines().map_while(|line| line.ok()).try_for_each(|line| sender.send(line))
        });
        Ok(Background { child, lines })
    }
}

fn title(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Killed when dropped.
pub struct Background {
    child: Child,
    lines: Receiver<String>,
}

impl Background {
    /// Waits for a line, on either output, that contains `words`.
    pub fn line_with(&self, words: &str) -> Result<String> {
        let mut seen = String::new();
        loop {
            let line = self
                .lines
                .recv_timeout(Duration::from_secs(300))
                .with_context(|| format!("no {words:?} in:\n{seen}"))?;
            if line.contains(words) {
                return Ok(line);
            }
            seen += &(line + "\n");
        }
    }

    /// Kills the program `pause` after it has printed `words`. It is an error if the program ends by itself first.
    pub fn kill_after(self, words: &str, pause: Duration) -> Result<()> {
        self.line_with(words)?;
        std::thread::sleep(pause);
        self.signal(Signal::KILL)?;
        let status = self.status()?;
        ensure!(status.is_none(), "it ended with status {status:?} after {words:?}, before it could be killed");
        Ok(())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Whether it succeeded, if it has ended by then.
    pub fn outcome_within(&mut self, limit: Duration) -> Result<Option<bool>> {
        let start = std::time::Instant::now();
        while self.child.try_wait()?.is_none() && start.elapsed() < limit {
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(self.child.try_wait()?.map(|status| status.success()))
    }

    /// The lines that nobody has waited for.
    pub fn unread(&self) -> Vec<String> {
        self.lines.try_iter().collect()
    }

    pub fn status(mut self) -> Result<Option<i32>> {
        Ok(self.child.wait()?.code())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
