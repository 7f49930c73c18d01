//! A program to run, and the same program while it runs.

use std::fmt;
use std::pin::Pin;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

use crate::Result;

/// A program and its arguments. No shell ever interprets them.
///
/// Arguments are visible to other users of a host and appear in errors, so secrets travel as
/// input or in files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    pub(crate) argv: Vec<String>,
    /// How many words of `argv` are left out where it is shown, as a script's text is.
    hidden: usize,
    pub(crate) terminal: Option<WindowSize>,
    /// Its input does not depend on its output, so none of the output is needed before it ends.
    pub(crate) is_batch: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WindowSize {
    pub columns: u16,
    pub rows: u16,
}

impl Command {
    pub fn new(program: impl Into<String>) -> Self {
        Self { argv: vec![program.into()], hidden: 0, terminal: None, is_batch: false }
    }

    /// A POSIX shell script. Its text is fixed at compile time, so values reach it only as
    /// arguments (`$1` onwards).
    pub fn script(name: &'static str, text: &'static str) -> Self {
        Self { hidden: 3, ..Self::new("sh").args(["-c", text, name]) }
    }

    pub fn arg(mut self, argument: impl ToString) -> Self {
        self.argv.push(argument.to_string());
        self
    }

    pub fn args(self, arguments: impl IntoIterator<Item: ToString>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    /// Logs and errors show only the arguments that follow.
    pub fn shown_from_here(self) -> Self {
        Self { hidden: self.argv.len(), ..self }
    }

    /// Runs it with the variables that come on standard input, as NAME=VALUE lines.
    pub fn with_variables_from_input(self) -> Self {
        const SCRIPT: &str = r#"while IFS= read -r line; do export "$line"; done; exec "$@" </dev/null"#;
        let wrapper = Self::script("with-variables", SCRIPT);
        Self { hidden: wrapper.argv.len() + self.hidden, argv: [wrapper.argv, self.argv].concat(), ..self }
    }

    /// Runs the program on a terminal, which merges its two outputs.
    pub fn on_terminal(mut self, size: WindowSize) -> Self {
        self.terminal = Some(size);
        self
    }

    pub(crate) fn as_batch(&self) -> Self {
        Self { is_batch: true, ..self.clone() }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,@+".contains(c));
        let words = self.argv[self.hidden..].iter().map(|word| if plain(word) { word.clone() } else { quote(word) });
        f.write_str(&words.collect::<Vec<_>>().join(" "))
    }
}

/// `word` as one word of a POSIX shell.
pub(crate) fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

pub struct Process {
    /// Shut this down to end the program's input.
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: BoxStream<'static, Result<Chunk>>,
    pub control: Box<dyn Control>,
}

#[derive(Debug, Clone)]
pub enum Chunk {
    Stdout(Bytes),
    Stderr(Bytes),
}

#[async_trait]
pub trait Control: Send + Sync {
    /// The exit status, once the output has ended.
    async fn status(&self) -> Result<i32>;
    async fn resize(&self, size: WindowSize) -> Result<()>;
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Output {
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// The last lines of the program's standard error, or else of its standard output.
    pub fn last_words(&self) -> String {
        let said =
            String::from_utf8_lossy(if self.stderr.trim_ascii().is_empty() { &self.stdout } else { &self.stderr });
        let lines: Vec<_> = said.trim_end().lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }
}
