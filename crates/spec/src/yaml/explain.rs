//! Clearer messages for the YAML parser's errors.
//!
//! A slip can turn any part of a password into a key or into another field's value. So the errors of a file that may
//! hold one quote nothing from it but a near miss of a known name. They give the line and the column instead.

use serde_saphyr::Error as ParseError;
use serde_saphyr::budget::BudgetBreach;

use super::Limits;
use crate::Invalid;

pub const BAD_PASSWORD: (&str, &str) = (
    "this password is not plain text to YAML",
    "put it in single quotes: a value that starts with one of ! & * # @ % means something else",
);

/// The words of the fields that hold a password, and of those around them, in case the slip is in the key itself.
pub fn may_hold_a_password(text: &str) -> bool {
    const SIGNS: &str = ":// @ auth credential host: key lima/ pass pwd registr secret ssh token user weave word";
    text.lines().filter(|line| !line.trim_start().starts_with('#')).any(|line| {
        let lower = line.to_lowercase().replace("@sha256:", "");
        SIGNS.split(' ').any(|sign| lower.contains(sign))
    })
}

pub struct Fault<'a> {
    pub error: &'a ParseError,
    /// The text of its line.
    pub written: &'a str,
    pub limits: Limits,
    pub may_quote: bool,
}

impl Fault<'_> {
    /// A message, and a hint.
    pub fn explain(&self) -> (String, Option<String>) {
        let indent = &self.written[..self.written.len() - self.written.trim_start().len()];
        if let Some(breach) = self.error.budget_breach() {
            return self.limits.explain(breach);
        }
        match self.error.original_error() {
            ParseError::AliasReplayLimitExceeded { .. } => self.limits.explain(&BudgetBreach::Nodes { nodes: 0 }),
            _ if indent.contains('\t') => {
                ("this line is indented with a tab".to_owned(), Some("YAML is indented with spaces only".to_owned()))
            }
            ParseError::SerdeUnknownField { field, expected, .. } => self.unknown("field", field, expected),
            ParseError::SerdeUnknownVariant { variant, expected, .. } => self.unknown("value", variant, expected),
            other if self.may_quote => (plain_message(other), None),
            other @ (ParseError::Message { .. } | ParseError::SerdeMissingField { .. }) => (self.unquoted(other), None),
            _ if self.has_a_password() => (BAD_PASSWORD.0.to_owned(), Some(BAD_PASSWORD.1.to_owned())),
            other => (self.unquoted(other), None),
        }
    }

    fn has_a_password(&self) -> bool {
        self.written.to_lowercase().contains("password:")
    }

    fn place(&self) -> String {
        let column = self.error.location().map(|at| at.column()).filter(|column| *column > 0);
        column.map_or_else(|| "here".to_owned(), |column| format!("at column {column}"))
    }

    fn unknown(&self, what: &str, written: &str, known: &[&str]) -> (String, Option<String>) {
        let lower = written.to_lowercase();
        let likeness = |name: &&&str| strsim::jaro_winkler(&lower, &name.to_lowercase());
        let meant = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|own| likeness(own) > 0.85);
        // What follows the key `password` is the start of one.
        let is_near =
            |name: String| strsim::osa_distance(&lower, &name) <= if name.contains("password") { 0 } else { 2 };
        let is_word = written.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        let message = match self.may_quote && is_word || meant.is_some_and(|name| is_near(name.to_lowercase())) {
            true => format!("unknown {what} `{written}`"),
            false => format!("unknown {what} {}", self.place()),
        };
        let choices = format!("the choices here are `{}`", known.join("`, `"));
        let hint = match meant {
            Some(name) => format!("did you mean `{name}`?"),
            None if self.has_a_password() => {
                format!("if that is the rest of the password, put the password in single quotes; otherwise, {choices}")
            }
            None => choices,
        };
        (message, Some(hint))
    }

    /// Each of the parser's messages that would quote the file has another here.
    fn unquoted(&self, error: &ParseError) -> String {
        let (place, message) = (self.place(), plain_message(error));
        match error {
            ParseError::Message { msg, .. } => match (Invalid::unquoted(msg), msg.rsplit_once("`, expected ")) {
                (Some(rest), _) => format!("the value {place} {rest}"),
                (None, Some((_, choices))) => format!("unknown value {place}: expected {choices}"),
                (None, None) => message,
            },
            ParseError::SerdeInvalidType { expected, .. } | ParseError::SerdeInvalidValue { expected, .. } => {
                format!("the value {place} should be {expected}")
            }
            ParseError::DuplicateMappingKey { .. } => format!("the key {place} is written twice"),
            ParseError::ExternalMessage { .. } if message.contains("unexpected character") => {
                format!("unexpected character {place}: put a value that starts with a symbol in single quotes")
            }
            ParseError::FloatUnderflow { .. }
            | ParseError::NonFiniteFloat { .. }
            | ParseError::QuotingRequired { .. }
            | ParseError::RoboticsTagDisabled { .. }
            | ParseError::SerdeVariantId { .. }
            | ParseError::TaggedEnumMismatch { .. }
            | ParseError::TaggedStructFieldName { .. }
            | ParseError::UnsupportedTag { .. } => {
                format!("the value {place} is not plain text to YAML: put it in single quotes")
            }
            _ => message,
        }
    }
}

/// The parser's message without its position, which is printed separately.
fn plain_message(error: &ParseError) -> String {
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    message.rsplit_once(" at line ").map_or(message.as_str(), |(before, _)| before).to_owned()
}
