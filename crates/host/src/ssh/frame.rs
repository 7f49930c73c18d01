//! Telling a command's output from whatever else a login prints.
//!
//! Startup files, sudo and forced commands write to the same two streams as the command. So a shell on the host
//! prints a random marker on each stream before and after the command, and only what lies between is passed on.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::Chunk;
use crate::command::quote;

/// Standard error's markers enclose standard output's, so that a terminal, which merges the two, shows neither.
/// The exit status follows the last marker on standard output, since a forced command may report its own.
/// The trap keeps the shell alive when a key interrupts the command.
const SCRIPT: &str = r#"m=$1; shift; trap : INT QUIT; printf "\036%se" "$m" >&2; printf "\036%so" "$m"; "$@"; s=$?; printf "\036%so%03d" "$m" $s; printf "\036%se" "$m" >&2; exit $s"#;
const STATUS_DIGITS: usize = 3;
/// How much of the login's own output is kept, to explain a command that never started.
const NOISE_BYTES: usize = 2048;

pub struct Frame {
    nonce: String,
    stdout: Stream,
    stderr: Stream,
}

impl Frame {
    pub fn random() -> Self {
        let mut random = [0; 8];
        aws_lc_rs::rand::fill(&mut random).expect("the system has random numbers");
        Self::with_nonce(hex::encode(random))
    }

    fn with_nonce(nonce: String) -> Self {
        let stream = |letter| Stream { marker: format!("\x1e{nonce}{letter}").into(), ..Stream::default() };
        Self { stdout: stream('o'), stderr: stream('e'), nonce }
    }

    /// The words to put before a command.
    pub fn prefix(&self) -> String {
        format!("/bin/sh -c {} kubewright-frame {}", quote(SCRIPT), self.nonce)
    }

    /// The part of `chunk` that is the command's. Bytes that may begin a marker are held back.
    pub fn take(&mut self, chunk: Chunk) -> Chunk {
        match chunk {
            Chunk::Stdout(bytes) => Chunk::Stdout(self.stdout.take(bytes)),
            Chunk::Stderr(bytes) => Chunk::Stderr(self.stderr.take(bytes)),
        }
    }

    pub fn holds_back(&self) -> bool {
        self.stdout.holds_back() || self.stderr.holds_back()
    }

    /// Passes on what was held back, for a peer that says no more until it is answered.
    pub fn release(&mut self) -> VecDeque<Chunk> {
        [Chunk::Stdout(self.stdout.release()), Chunk::Stderr(self.stderr.release())].into()
    }

    /// Whether bytes that were released turned out to be a marker's.
    pub fn is_spoilt(&self) -> bool {
        self.stdout.is_spoilt
    }

    /// What the login printed, if it never got as far as the command.
    pub fn login_output(&self) -> Option<String> {
        let text = |stream: &Stream| String::from_utf8_lossy(&stream.pending).trim().to_owned();
        let said = || [&self.stdout, &self.stderr].into_iter().filter(|own| own.place == Place::Before).map(text);
        (self.stdout.place == Place::Before).then(|| Vec::from_iter(said()).join("\n").trim().to_owned())
    }

    /// The command's exit status, if it was seen to end.
    pub fn status(&self) -> Option<i32> {
        let digits = self.stdout.pending.get(..STATUS_DIGITS).filter(|_| self.stdout.place == Place::After)?;
        str::from_utf8(digits).ok()?.parse().ok()
    }
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Place {
    #[default]
    Before,
    Inside,
    After,
}

#[derive(Default)]
struct Stream {
    marker: Vec<u8>,
    place: Place,
    /// Before the command, the end of the login's output. Inside, what may begin a marker. After, the exit status.
    pending: Vec<u8>,
    /// How many of the pending bytes have been passed on already.
    released: usize,
    is_spoilt: bool,
}

impl Stream {
    fn take(&mut self, bytes: Bytes) -> Bytes {
        let mut pending = std::mem::take(&mut self.pending);
        let bytes = if pending.is_empty() {
            bytes
        } else {
            pending.extend_from_slice(&bytes);
            pending.into()
        };
        let marker = memchr::memmem::find(&bytes, &self.marker);
        match (self.place, marker) {
            (Place::Before, None) => {
                self.pending = bytes[bytes.len().saturating_sub(NOISE_BYTES)..].to_vec();
                Bytes::new()
            }
            (Place::Before, Some(at)) => {
                self.place = Place::Inside;
                self.take(bytes.slice(at + self.marker.len()..))
            }
            (Place::Inside, None) => {
                let held = (1..self.marker.len()).find(|&length| bytes.ends_with(&self.marker[..length])).unwrap_or(0);
                let (start, end) = (self.released, bytes.len() - held);
                (self.pending, self.released) = (bytes[end..].to_vec(), start.saturating_sub(end));
                bytes.slice(start.min(end)..end)
            }
            (Place::Inside, Some(at)) => {
                (self.place, self.is_spoilt) = (Place::After, at < self.released);
                self.take(bytes.slice(at + self.marker.len()..));
                bytes.slice(self.released.min(at)..at)
            }
            (Place::After, _) => {
                self.pending = bytes[..bytes.len().min(STATUS_DIGITS)].to_vec();
                Bytes::new()
            }
        }
    }

    fn holds_back(&self) -> bool {
        self.place == Place::Inside && self.released < self.pending.len()
    }

    fn release(&mut self) -> Bytes {
        if !self.holds_back() {
            return Bytes::new();
        }
        let start = std::mem::replace(&mut self.released, self.pending.len());
        Bytes::copy_from_slice(&self.pending[start..])
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn bytes_of(chunk: Chunk) -> Bytes {
        let (Chunk::Stdout(bytes) | Chunk::Stderr(bytes)) = chunk;
        bytes
    }

    /// Runs `script` in a frame, as a login shell would with `login`, in which `COMMAND` stands for it.
    fn through(login: &str, script: &str) -> (Frame, [Bytes; 2]) {
        let mut frame = Frame::random();
        let line = login.replace("COMMAND", &format!("{} sh -c {}", frame.prefix(), quote(script)));
        let output = std::process::Command::new("sh").args(["-c", &line]).output().unwrap();
        let chunks = [Chunk::Stdout(output.stdout.into()), Chunk::Stderr(output.stderr.into())];
        let passed = chunks.map(|chunk| bytes_of(frame.take(chunk)));
        (frame, passed)
    }

    #[test]
    fn only_the_commands_own_output_and_status_come_through() {
        let script = r"printf 'a\0\036'; printf b >&2; exit 7";
        let (frame, passed) = through("printf hello; echo hi >&2; COMMAND; printf bye; echo bye >&2", script);
        assert_eq!((frame.status(), frame.login_output()), (Some(7), None));
        assert_eq!(passed, ["a\0\x1e", "b"]);
        assert_eq!(through("exec 2>&1; echo hello; COMMAND; echo bye", script).1, ["a\0\x1eb", ""]);
    }

    #[test]
    fn a_login_that_runs_nothing_is_quoted() {
        let (frame, passed) = through("echo Log in as ubuntu.; echo Closing. >&2", "");
        assert_eq!((frame.status(), frame.login_output().as_deref()), (None, Some("Log in as ubuntu.\nClosing.")));
        assert_eq!(passed, ["", ""]);
    }

    /// Full of beginnings of the marker `\x1eabo`, and never the whole.
    fn noise() -> impl Strategy<Value = Vec<u8>> {
        vec(prop::sample::select(b"\x1e\x1eab0\n\xff".to_vec()), 0..40)
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn however_it_is_cut_up_the_output_is_exact_or_known_to_be_spoilt(
            (before, output, after) in (noise(), noise(), noise()),
            cuts in vec((1..9usize, prop::bool::weighted(0.2)), 1..9),
            is_live in any::<bool>(),
        ) {
            let all = [&before[..], b"\x1eabo", &output, b"\x1eabo042", &after].concat();
            let (mut frame, mut rest, mut passed) = (Frame::with_nonce("ab".to_owned()), Bytes::from(all), Vec::new());
            for (length, pauses) in cuts.into_iter().cycle() {
                if rest.is_empty() {
                    break;
                }
                passed.extend(bytes_of(frame.take(Chunk::Stdout(rest.split_to(length.min(rest.len()))))));
                if pauses && is_live {
                    passed.extend(frame.release().into_iter().flat_map(bytes_of));
                    prop_assert!(!frame.holds_back());
                }
            }
            prop_assert_eq!(frame.status(), Some(42));
            prop_assert_eq!(frame.is_spoilt(), passed != output);
            prop_assert!(is_live || passed == output);
        }
    }
}
