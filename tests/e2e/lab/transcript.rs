//! Transcripts: commands with their exit statuses and both outputs, compared whole with `tests/e2e/transcripts/`.

use std::fmt::Write;
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;
use regex::Regex;

use super::Run;

/// That of the scenario which is running.
static TRANSCRIPT: Mutex<String> = Mutex::new(String::new());

pub trait Show {
    /// Runs a program that must end with `status`, and adds it to the scenario's transcript. Returns both outputs.
    fn shows_given(&mut self, status: i32, input: impl AsRef<[u8]>) -> Result<String>;

    fn shows(&mut self, status: i32) -> Result<String> {
        self.shows_given(status, "")
    }
}

impl Show for Command {
    fn shows_given(&mut self, status: i32, input: impl AsRef<[u8]>) -> Result<String> {
        let (printed, said) = self.ends(status, input.as_ref())?;
        let printed = String::from_utf8(printed)?;

        let program = std::path::Path::new(self.get_program()).file_name().unwrap_or_default();
        let words = Vec::from_iter(std::iter::once(program).chain(self.get_args()).map(|word| word.to_string_lossy()));
        let mut entry = format!("$ {}\nstatus: {status}\n", words.join(" "));
        for (stream, text) in [("stdout", &printed), ("stderr", &said)] {
            text.lines().try_for_each(|line| writeln!(entry, "{}", format!("{stream}: {line}").trim_end()))?;
        }
        if let Some(home) = self.get_current_dir() {
            entry = entry.replace(&*home.to_string_lossy(), "[HOME]");
        }
        // The times of progress lines and of log lines.
        let entry = Regex::new(r" *\d+\.\d s([\])])")?.replace_all(&entry, "N s$1");
        let entry = Regex::new(r"\d{4}-\d\d-\d\dT[\d:.]+Z")?.replace_all(&entry, "[TIME]");
        writeln!(TRANSCRIPT.lock().expect("never held across a panic"), "{entry}")?;
        Ok(printed + &said)
    }
}

pub fn take() -> String {
    std::mem::take(&mut TRANSCRIPT.lock().expect("never held across a panic"))
}

/// Panics, and prints the difference, unless the scenario's transcript is as its file has it.
pub fn check(scenario: &str) {
    let transcript = take();
    if !transcript.is_empty() {
        insta::with_settings!({ snapshot_path => "../transcripts", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(scenario, transcript);
        });
    }
}
