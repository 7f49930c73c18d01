//! The one door for YAML: encodings, limits, and errors that point at a line.

mod lines;
mod text;
pub(crate) mod values;

use std::fmt::{self, Display};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_saphyr::{Error as ParseError, Options};

/// The largest file that is read.
pub const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 32;
/// The schemas of custom resources go deeper.
const MAX_MANIFEST_DEPTH: usize = 64;
const MAX_VALUES: usize = 500_000;
const BAD_PASSWORD: (&str, &str) = (
    "this password is not plain text to YAML",
    "put it in single quotes: a value that starts with one of ! & * # @ % means something else",
);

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
}

impl Source {
    pub fn new(name: &str, bytes: &[u8]) -> Result<Self, FileError> {
        let refuse = |line, message: String, hint: &str| FileError {
            file: name.to_owned(),
            line,
            message,
            hint: Some(hint.to_owned()),
        };
        if bytes.len() > MAX_FILE_BYTES {
            let message = format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20);
            return Err(refuse(None, message, "check that this is the file you meant"));
        }
        let text = text::decode(bytes)
            .map_err(|line| refuse(Some(line), "this is not UTF-8 or UTF-16 text".into(), "save the file as UTF-8"))?;
        Ok(Self { name: name.to_owned(), text })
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
        serde_saphyr::from_str_with_options(&self.text, options()).map_err(|error| self.explain(&error))
    }

    /// There `yes` and `off` are truth values, as in YAML 1.1.
    pub(crate) fn parse_as_kubernetes_does<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        let mut options = options();
        options.strict_booleans = false;
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| self.explain(&error))
    }

    /// Any number of documents, as kubectl reads them.
    pub fn parse_manifests<T: DeserializeOwned>(&self) -> Result<Vec<T>, FileError> {
        let mut options = options_for(MAX_MANIFEST_DEPTH);
        options.strict_booleans = false;
        serde_saphyr::from_multiple_with_options(&self.text, options).map_err(|error| self.explain(&error))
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

    fn explain(&self, error: &ParseError) -> FileError {
        let line = error.location().map(|at| at.line()).filter(|line| *line > 0);
        // The parser may notice a tab on the line before the one that has it.
        let tabbed = self
            .text
            .lines()
            .position(|text| text.trim_start_matches(' ').starts_with('\t'))
            .map(|index| index as u64 + 1);
        let line = tabbed.filter(|_| error.to_string().contains("found a tab")).or(line);
        let written = line.and_then(|line| self.text.lines().nth(line as usize - 1)).unwrap_or_default();
        let indent = &written[..written.len() - written.trim_start().len()];
        let (message, hint) = match error.original_error() {
            _ if error.budget_breach().is_some() => (
                "the file is too deeply nested or holds too many values".to_owned(),
                Some(format!(
                    "the limits are {MAX_DEPTH} levels and {MAX_VALUES} values, with {MAX_MANIFEST_DEPTH} levels in a manifest"
                )),
            ),
            _ if indent.contains('\t') => {
                ("this line is indented with a tab".to_owned(), Some("YAML is indented with spaces only".to_owned()))
            }
            ParseError::SerdeUnknownField { field, expected, .. } => {
                (format!("unknown field `{field}`"), Some(suggest(field, expected)))
            }
            ParseError::SerdeUnknownVariant { variant, expected, .. } => {
                (format!("unknown value `{variant}`"), Some(suggest(variant, expected)))
            }
            // The parser's own message may quote the value.
            _ if written.to_lowercase().contains("password:") => {
                (BAD_PASSWORD.0.to_owned(), Some(BAD_PASSWORD.1.to_owned()))
            }
            other => (plain_message(other), None),
        };
        FileError { file: self.name.clone(), line, message, hint }
    }
}

fn options() -> Options {
    options_for(MAX_DEPTH)
}

fn options_for(depth: usize) -> Options {
    serde_saphyr::options! {
        with_snippet: false,
        // A password that starts with `!` would otherwise be read as a tag, and silently lost.
        reject_unsupported_tags: true,
        // `no` and `on` are words, not truth values, wherever the type is not known beforehand.
        strict_booleans: true,
        budget: serde_saphyr::budget! {
            max_depth: depth,
            max_nodes: MAX_VALUES,
            max_events: 4 * MAX_VALUES,
            // One anchor used by every node of a large cluster is ordinary.
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// The parser's message, without the position that we print ourselves.
fn plain_message(error: &ParseError) -> String {
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    message.rsplit_once(" at line ").map_or(message.as_str(), |(before, _)| before).to_owned()
}

fn suggest(written: &str, known: &[&str]) -> String {
    let likeness = |name: &&&str| strsim::jaro_winkler(&written.to_lowercase(), &name.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(name) if likeness(&name) > 0.85 => format!("did you mean `{name}`?"),
        _ => format!("the choices here are `{}`", known.join("`, `")),
    }
}

/// Writes YAML in the style that kubectl does.
pub fn to_string<T: Serialize>(value: &T) -> String {
    let style = serde_saphyr::ser_options! { prefer_block_scalars: false, compact_list_indent: true };
    serde_saphyr::to_string_with_options(value, style).expect("maps with text keys always serialize")
}
