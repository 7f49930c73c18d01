//! All reading and writing of YAML: encodings, limits, and errors that point at a line.

mod explain;
mod limits;
mod lines;
mod text;
pub(crate) mod values;

use std::fmt::{self, Display};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_saphyr::Error as ParseError;
use serde_saphyr::budget::BudgetBreach;

use self::explain::{BAD_PASSWORD, Fault};
use self::limits::Limits;
pub use self::limits::{MAX_FILE_BYTES, MAX_MANIFEST_BYTES};

/// A fault in a file. It shows the line's number but never its text, which may hold a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, miette::Diagnostic)]
#[diagnostic(code(usage))]
pub struct FileError {
    pub file: String,
    pub line: Option<u64>,
    pub message: String,
    #[help]
    pub hint: Option<String>,
}

impl Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

/// A YAML file's text, with the name that errors give it.
pub struct Source {
    name: String,
    text: String,
    /// Its errors quote nothing, whatever its own text looks like.
    is_private: bool,
}

impl Source {
    pub fn new(name: &str, bytes: &[u8]) -> Result<Self, FileError> {
        Self::within(Limits::FILE, name, bytes)
    }

    /// A file for [`Self::parse_manifests`]. It may be larger, and any line of it may be a Secret's.
    pub fn of_manifests(name: &str, bytes: &[u8]) -> Result<Self, FileError> {
        Ok(Self { is_private: true, ..Self::within(Limits::MANIFESTS, name, bytes)? })
    }

    /// For a format that is known to hold passwords, or a patch, where any flag may.
    pub(crate) fn private(name: &str, bytes: &[u8]) -> Result<Self, FileError> {
        Ok(Self { is_private: true, ..Self::new(name, bytes)? })
    }

    fn within(limits: Limits, name: &str, bytes: &[u8]) -> Result<Self, FileError> {
        let refuse = |line, message: String, hint: &str| FileError {
            file: name.to_owned(),
            line,
            message,
            hint: Some(hint.to_owned()),
        };
        if bytes.len() > limits.bytes {
            let message = format!("the file is larger than {} MiB", limits.bytes >> 20);
            return Err(refuse(None, message, "check that this is the file you meant"));
        }
        let text = text::decode(bytes)
            .map_err(|line| refuse(line, "this is not UTF-8 or UTF-16 text".into(), "save the file as UTF-8"))?;
        Ok(Self { name: name.to_owned(), text, is_private: false })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn into_text(self) -> String {
        self.text
    }

    /// Whether the file holds nothing but white space and comments.
    pub fn is_blank(&self) -> bool {
        self.text.lines().all(text::says_nothing)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        serde_saphyr::from_str_with_options(&self.text, Limits::FILE.options())
            .map_err(|error| self.explain(&error, Limits::FILE))
    }

    /// There `yes` and `off` are truth values, as in YAML 1.1.
    pub(crate) fn parse_as_kubernetes_does<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        let mut options = Limits::FILE.options();
        options.strict_booleans = false;
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| self.explain(&error, Limits::FILE))
    }

    /// Any number of documents, as kubectl reads them.
    pub fn parse_manifests<T: DeserializeOwned>(&self) -> Result<Vec<T>, FileError> {
        let limits = Limits::MANIFESTS;
        // The parser would notice only after it has read all the others.
        let documents = self.text.lines().filter(|line| *line == "---" || line.starts_with("--- ")).count();
        if documents > limits.documents {
            let (message, hint) = limits.explain(&BudgetBreach::Documents { documents });
            return Err(FileError { file: self.name.clone(), line: None, message, hint });
        }
        let mut options = limits.options();
        options.strict_booleans = false;
        serde_saphyr::from_multiple_with_options(&self.text, options).map_err(|error| self.explain(&error, limits))
    }

    /// Refuses a password that YAML would silently take for an anchor or a comment.
    pub(crate) fn check_passwords(&self) -> Result<(), FileError> {
        let is_lost = |line: &str| {
            let Some((key, value)) = line.split_once(": ").filter(|(key, _)| !key.contains('#')) else { return false };
            let value = value.trim();
            key.to_lowercase().ends_with("password")
                && value.len() > 1
                && value.starts_with(['&', '#'])
                && !value.contains(' ')
        };
        match self.text.lines().position(is_lost) {
            Some(index) => Err(FileError {
                file: self.name.clone(),
                line: Some(index as u64 + 1),
                message: BAD_PASSWORD.0.to_owned(),
                hint: Some(BAD_PASSWORD.1.to_owned()),
            }),
            None => Ok(()),
        }
    }

    /// An error at the field named by a dotted `path`, or at the nearest parent that is written.
    pub(crate) fn error_at(&self, path: &str, message: impl Into<String>, hint: impl Into<String>) -> FileError {
        FileError {
            file: self.name.clone(),
            line: self.parse::<lines::Tree>().ok().and_then(|tree| tree.line_of(path)),
            message: message.into(),
            hint: Some(hint.into()),
        }
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.parse::<lines::Tree>().is_ok_and(|tree| tree.has(path))
    }

    fn explain(&self, error: &ParseError, limits: Limits) -> FileError {
        let line = error.location().map(|at| at.line()).filter(|line| *line > 0);
        // The parser may notice a tab on the line before the one that has it.
        let tabbed = self
            .text
            .lines()
            .position(|text| text.trim_start_matches(' ').starts_with('\t'))
            .map(|index| index as u64 + 1);
        let line = tabbed.filter(|_| error.to_string().contains("found a tab")).or(line);
        let written = line.and_then(|line| self.text.lines().nth(line as usize - 1)).unwrap_or_default();
        let may_quote = !self.is_private && !explain::may_hold_a_password(&self.text);
        let (message, hint) = Fault { error, written, limits, may_quote }.explain();
        FileError { file: self.name.clone(), line, message, hint }
    }
}

/// Writes YAML in the style that kubectl does.
pub fn to_string<T: Serialize>(value: &T) -> String {
    let style = serde_saphyr::ser_options! { prefer_block_scalars: false, compact_list_indent: true };
    serde_saphyr::to_string_with_options(value, style).expect("maps with text keys always serialize")
}
