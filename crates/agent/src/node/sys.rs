//! Programs and files on a node. Errors name the program or the path, and keep the node's own words.
#![allow(dead_code, unused_imports, unused_macros)]

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, bail, ensure};
pub use fs_err as fs;

/// A program and its arguments, each a string or a path. No shell interprets them.
macro_rules! cmd {
    ($program:expr $(, $argument:expr)* $(,)?) => { std::process::Command::new(&$program)$(.arg(&$argument))* };
}
pub(crate) use cmd;

pub trait Run {
    /// What it printed. It must succeed.
    fn run(&mut self) -> Result<String>;
    /// The same, with `input` on its standard input.
    fn feed(&mut self, input: impl Read + Send) -> Result<String>;
    /// What it printed, whether or not it succeeded.
    fn printed(&mut self) -> String;

    fn succeeds(&mut self) -> bool {
        self.run().is_ok()
    }
}

impl Run for Command {
    fn run(&mut self) -> Result<String> {
        let output = self.output();
        outcome(self, output)
    }

    fn feed(&mut self, mut input: impl Read + Send) -> Result<String> {
        let child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let output = std::thread::scope(|scope| {
            let mut child = child?;
            let mut pipe = child.stdin.take().expect("it was piped");
            // A program that stops reading explains itself through its output and status.
            scope.spawn(move || io::copy(&mut input, &mut pipe));
            child.wait_with_output()
        });
        outcome(self, output)
    }

    fn printed(&mut self) -> String {
        self.output().map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
    }
}

fn outcome(command: &Command, output: io::Result<Output>) -> Result<String> {
    let program = name_of(command.get_program().as_ref());
    let Output { status, stdout, stderr } = output.with_context(|| format!("could not run {program}"))?;
    if status.success() {
        return Ok(String::from_utf8_lossy(&stdout).into_owned());
    }
    let said = if stderr.trim_ascii().is_empty() { stdout } else { stderr };
    match String::from_utf8_lossy(&said).trim_end() {
        "" => bail!("{program} failed ({status})"),
        said => bail!("{said}"),
    }
}

/// The stream that follows the request. A connection that is cut ends it too, so check that it is whole.
pub fn input() -> io::Stdin {
    io::stdin()
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(work)
}

pub fn is_active(unit: &str) -> bool {
    cmd!("systemctl", "is-active", "--quiet", unit).succeeds()
}

/// The last lines that a unit logged.
pub fn journal(unit: &str, lines: usize) -> String {
    cmd!("journalctl", "--unit", unit, "--lines", lines.to_string(), "--output", "cat", "--no-pager").printed()
}

/// Whether a link leads anywhere, or anything else is there.
pub fn exists(path: impl AsRef<Path>) -> bool {
    path.as_ref().exists()
}

/// A file's text, or nothing if it cannot be read.
pub fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The entries of a directory whose names match, in order. As in a shell, `*` does not match a leading dot.
pub fn list(directory: impl AsRef<Path>, pattern: &str) -> Vec<PathBuf> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let pattern = glob::Pattern::new(pattern).expect("patterns are fixed, or escaped");
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<_> = entries.filter(|path| pattern.matches_with(&name_of(path), options)).collect();
    found.sort();
    found
}

/// The mount points at and beneath a directory, deepest first.
pub fn mounts_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let Ok(real) = directory.canonicalize() else { return Ok(Vec::new()) };
    let mounts = if cfg!(target_os = "linux") { crate::mounts::mounts()? } else { Vec::new() };
    let mut points: Vec<_> = mounts.into_iter().map(|own| own.point).filter(|point| point.starts_with(&real)).collect();
    points.sort_by(|a, b| b.cmp(a));
    Ok(points)
}

/// Removes a file, a link or a whole directory, if it is there. It refuses a directory that has anything mounted in it.
pub fn remove(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        Ok(found) if found.is_dir() => {
            let mounted = mounts_in(path)?;
            ensure!(mounted.is_empty(), "{} is still mounted; unmount it", mounted[0].display());
            Ok(fs::remove_dir_all(path)?)
        }
        _ => Ok(fs::remove_file(path)?),
    }
}

/// Makes a symbolic link, in place of any file or link that is there.
pub fn link(target: impl AsRef<Path>, path: impl AsRef<Path>) -> Result<()> {
    let _ = std::fs::remove_file(&path);
    Ok(fs::os::unix::fs::symlink(target, path)?)
}

/// Waits for the lock, which lasts until the file is dropped. Programs that the agent starts do not inherit it.
pub fn lock(path: impl Into<PathBuf>) -> Result<fs::File> {
    let file = fs::OpenOptions::new().create(true).append(true).open(path.into())?;
    file.file().lock()?;
    Ok(file)
}

/// From now on, what this process and its programs create is for root alone.
pub fn keep_private() {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
}
