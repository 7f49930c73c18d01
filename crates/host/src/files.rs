//! Writing files on a host that offers only a shell and coreutils.

use std::fmt;

use sha2::{Digest, Sha256};

use crate::Command;

#[derive(Clone, PartialEq, Eq)]
pub struct File {
    /// An absolute path. Missing directories are made.
    pub path: String,
    pub mode: u32,
    pub content: Vec<u8>,
}

impl File {
    pub fn public(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), mode: 0o644, content: content.into() }
    }

    pub fn private(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Self { mode: 0o600, ..Self::public(path, content) }
    }

    pub fn executable(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Self { mode: 0o755, ..Self::public(path, content) }
    }

    /// What `sha256sum` prints for the content.
    pub fn sha256(&self) -> String {
        hex::encode(Sha256::digest(&self.content))
    }
}

/// Leaves out the content, which may be a key.
impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:o}, {} bytes)", self.path, self.mode, self.content.len())
    }
}

/// One command that writes all of `files`, and the input that it needs.
pub(crate) fn write_command(files: &[File]) -> (Command, Vec<u8>) {
    let mut command = Command::script("write-files", include_str!("write-files.sh"));
    let mut input = Vec::new();
    for file in files {
        command = command.arg(&file.path).arg(format!("{:o}", file.mode)).arg(file.content.len());
        input.extend_from_slice(&file.content);
    }
    input.push(b'.');
    (command, input)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;
    use std::process::Stdio;

    use super::*;

    fn run_here(command: &Command, input: &[u8]) -> bool {
        let mut shell = std::process::Command::new(&command.argv[0]);
        let mut child = shell.args(&command.argv[1..]).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait().unwrap().success()
    }

    #[test]
    #[cfg_attr(not(target_os = "linux"), ignore = "the script runs on Linux hosts only")]
    fn odd_names_and_contents_stay_text() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| format!("{}/{name}", root.path().display());
        let files = [
            File::private(at("new/$(touch x) 'a\nb"), b"\0\xff`id`".to_vec()),
            File::public(at("empty"), ""),
            File::executable(at("-rf *"), vec![7; 100_000]),
        ];
        let (command, input) = write_command(&files);
        assert!(run_here(&command, &input));
        for file in files {
            assert_eq!(std::fs::read(&file.path).unwrap(), file.content);
            assert_eq!(std::fs::metadata(&file.path).unwrap().permissions().mode() & 0o777, file.mode);
        }
    }

    #[test]
    #[cfg_attr(not(target_os = "linux"), ignore = "the script runs on Linux hosts only")]
    fn input_that_is_cut_short_replaces_nothing() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("file");
        std::fs::write(&path, "old").unwrap();
        let (command, input) = write_command(&[File::public(path.to_str().unwrap(), "new content")]);
        assert!(!run_here(&command, &input[..5]));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(std::fs::read_dir(root.path()).unwrap().count(), 1);
    }
}
