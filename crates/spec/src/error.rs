//! What can be wrong with one value, and with a cluster as a whole.

/// A value that is not of the form its type demands.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{:?} is not a valid {what}: {rule}", crate::without_login(value))]
pub struct Invalid {
    what: &'static str,
    value: String,
    rule: &'static str,
}

impl Invalid {
    pub(crate) fn new(what: &'static str, value: &str, rule: &'static str) -> Self {
        Self { what, value: value.to_owned(), rule }
    }

    /// If `message` is that of one, the part after the value.
    pub(crate) fn unquoted(message: &str) -> Option<&str> {
        message.rfind("\" is not a valid ").map(|end| &message[end + 2..])
    }
}

/// A rule that a cluster breaks.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, miette::Diagnostic)]
#[error("{message}")]
#[diagnostic(code(usage))]
pub struct Problem {
    /// The node at fault, by its place in the model.
    pub(crate) node: Option<usize>,
    /// The field at fault, within that node or else within the cluster: `ports.0.hostPort`.
    pub(crate) field: String,
    pub(crate) message: String,
    #[help]
    pub(crate) hint: String,
}

pub(crate) fn problem(
    field: impl Into<String>,
    message: impl Into<String>,
    hint: impl Into<String>,
) -> Result<(), Problem> {
    Err(Problem { node: None, field: field.into(), message: message.into(), hint: hint.into() })
}
