//! Programs and files on a node. Errors name the program or the path, and keep the node's own words.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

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
    fn succeeds(&mut self) -> bool;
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

    /// Without pipes, which a child that hangs in the kernel would hold open.
    fn succeeds(&mut self) -> bool {
        self.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|own| own.success())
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

/// For an answer that is a stream. Standard output by itself would write at every newline.
pub fn output() -> Result<io::BufWriter<std::fs::File>> {
    Ok(io::BufWriter::with_capacity(256 << 10, std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?.into()))
}

/// One line of a conversation.
pub fn say(answer: &impl serde::Serialize) -> Result<()> {
    Ok(io::Write::write_all(&mut io::stdout(), (serde_json::to_string(answer)? + "\n").as_bytes())?)
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(work)
}

/// Whether `is_done` came true in time.
pub fn poll(limit: Duration, is_done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > limit {
            return false;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    true
}

/// A program of the packages in this directory.
pub fn tool(packages: &Path, name: &str) -> Command {
    let mut command = Command::new(packages.join("bin").join(name));
    command.env("XTABLES_LIBDIR", packages.join("lib/xtables"));
    command
}

/// Runs the program that the further arguments name, which alone sees `source` at `target`.
pub fn with_bind_mount(source: &Path, target: &str) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", r#"mount --bind "$1" "$2" && shift 2 && exec "$@""#, "-"])
        .arg(source)
        .arg(target);
    command
}

pub fn has_program(name: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|directory| directory.join(name).is_file())
}

pub fn is_container() -> bool {
    cmd!("systemd-detect-virt", "--container", "--quiet").succeeds()
}

/// The time, for a file's name.
pub fn timestamp() -> Result<String> {
    Ok(cmd!("date", "-u", "+%Y%m%dT%H%M%SZ").run()?.trim_end().to_owned())
}

pub fn main_process(unit: &str) -> Option<rustix::process::Pid> {
    let id = cmd!("systemctl", "show", "--property", "MainPID", "--value", unit).printed();
    rustix::process::Pid::from_raw(id.trim().parse().ok()?)
}

/// What a unit's main process runs.
pub fn program_of(unit: &str) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{}/exe", main_process(unit)?.as_raw_nonzero())).ok()
}

/// The directories of the processes of this name that are on the node's own network, and not on a pod's or, in a
/// container, on another node's.
pub fn host_network_processes(proc: &Path, name: &str) -> Vec<PathBuf> {
    let network = |process: &Path| process.join("ns/net").read_link().ok();
    let mut all = list(proc, "[0-9]*");
    all.retain(|process| text(process.join("comm")).trim() == name && network(process) == network(&proc.join("self")));
    all
}

pub fn is_active(unit: &str) -> bool {
    cmd!("systemctl", "is-active", "--quiet", unit).succeeds()
}

/// The last lines that a unit logged.
pub fn journal(unit: &str, lines: usize) -> String {
    cmd!("journalctl", "--unit", unit, "--lines", lines.to_string(), "--output", "cat", "--no-pager").printed()
}

/// A link that leads nowhere does not count.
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
        Ok(found) if found.is_dir() => {
            let mounted = mounts_in(path)?;
            ensure!(mounted.is_empty(), "{} is still mounted; unmount it", mounted[0].display());
            Ok(fs::remove_dir_all(path)?)
        }
        _ => remove_file(path),
    }
}

/// Removes a file or a link, if it is there.
pub fn remove_file(path: impl AsRef<Path>) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        removed => Ok(removed?),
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

/// For what this process and its programs create from now on.
pub fn set_umask(mask: rustix::fs::RawMode) {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(mask));
}
