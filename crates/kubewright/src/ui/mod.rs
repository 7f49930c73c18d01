//! Data goes to standard output, and everything else to standard error.

mod log;
mod progress;
mod prompt;
mod usage;

use std::io::{ErrorKind, IsTerminal, Write};

use console::style;
use miette::{Report, Result};
use serde::Serialize;

use crate::cli::{Format, Global, Output};
use crate::exit;

pub use log::{LogSetting, raise_verbosity};
pub use prompt::{agrees, ask_line, ask_secret, confirmer};
pub use usage::without_logins;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Quiet,
    /// A line for each thing that happened.
    Plain,
    /// Lines that are redrawn.
    Live,
}

pub struct Ui {
    mode: Mode,
    /// Starts each line, where several clusters' lines are mixed.
    prefix: String,
}

impl Ui {
    pub fn new(global: &Global, groups: &[LogSetting]) -> Self {
        let verbosity = global.verbosity.unwrap_or(0);
        log::start(verbosity, groups.to_vec());
        let live = verbosity == 0 && groups.is_empty() && std::io::stderr().is_terminal() && !console::is_dumb();
        let mode = match (global.quiet, live) {
            (true, _) => Mode::Quiet,
            (false, true) => Mode::Live,
            (false, false) => Mode::Plain,
        };
        Self { mode, prefix: String::new() }
    }

    pub fn for_one_of_many(&self, cluster: &kw_spec::ClusterName) -> Self {
        Self { mode: if self.mode == Mode::Live { Mode::Plain } else { self.mode }, prefix: format!("{cluster}: ") }
    }

    /// A question about one of many clusters would hold up the others.
    pub fn may_ask(&self) -> bool {
        self.prefix.is_empty()
    }

    pub fn prints_to_terminal(&self) -> bool {
        std::io::stdout().is_terminal()
    }

    /// A reader that has gone, as `head` does, is no failure.
    pub fn print(&self, text: &str) -> Result<()> {
        let mut out = std::io::stdout();
        match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(miette::miette!("could not write the output: {error}"))
            }
            _ => Ok(()),
        }
    }

    /// `data` in the format that was asked for, or else `for_people`.
    pub fn report(&self, output: Output, data: &impl Serialize, for_people: impl FnOnce() -> String) -> Result<()> {
        self.print(&match output.format {
            None => for_people(),
            Some(Format::Json) => serde_json::to_string_pretty(data).expect("reports are maps with text keys") + "\n",
            Some(Format::Yaml) => kw_spec::yaml::to_string(data),
        })
    }

    pub fn tell(&self, message: &str) {
        if self.mode != Mode::Quiet {
            say(&format!("{}{message}", self.prefix));
        }
    }

    /// Lines that were asked for, so even `-q` shows them.
    pub fn insist(&self, lines: &str) {
        lines.lines().for_each(|line| say(&format!("{}{line}", self.prefix)));
    }

    pub fn warn(&self, message: &str) {
        warn(&format!("{}{message}", self.prefix));
    }

    /// Shows an error with its causes and its fix, and returns the exit status for it.
    pub fn fail(&self, error: &Report) -> i32 {
        let causes = error.chain().map(ToString::to_string).collect::<Vec<_>>().join("\n");
        say(&format!("{} {}", style("error:").for_stderr().red().bold(), causes.replace('\n', "\n  ")));
        if let Some(hint) = error.help() {
            say(&format!("{} {hint}", style("hint:").for_stderr().cyan().bold()));
        }
        match error.code().map(|code| code.to_string()).as_deref() {
            Some("usage") => exit::USAGE,
            Some("refused") => exit::REFUSED,
            _ => exit::FAILED,
        }
    }
}

/// An error with its causes and its fix.
pub fn on_one_line(error: &Report) -> String {
    let causes = error.chain().map(ToString::to_string).collect::<Vec<_>>().join(": ");
    let hint = error.help().map(|hint| format!(" ({hint})")).unwrap_or_default();
    (causes + &hint).split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn warn(message: &str) {
    say(&format!("{} {message}", style("warning:").for_stderr().yellow().bold()));
}

/// Unlike `eprintln!`, this survives a closed standard error, so the work goes on.
fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", kw_spec::without_logins(line));
}

/// `1 node`, `3 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = std::iter::once(headings.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}   ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
