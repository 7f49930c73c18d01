//! What a check says. The field names are a public interface.

use std::fmt::{self, Display};

use serde::Serialize;

const LONGEST_EVIDENCE: usize = 400;

/// A thing that can be at fault.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Subject {
    /// For an object of Kubernetes, as kubectl takes it.
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl Subject {
    pub fn new(kind: &str, name: impl ToString) -> Self {
        Self::within(kind, "", name)
    }

    pub fn within(kind: &str, namespace: &str, name: impl ToString) -> Self {
        Self { kind: kind.to_owned(), namespace: namespace.to_owned(), name: name.to_string() }
    }

    pub(crate) fn node(name: impl ToString) -> Self {
        Self::new("node", name)
    }

    /// A part of the cluster that is no one object.
    pub(crate) fn part(name: &str) -> Self {
        Self::new("component", name)
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Certainty {
    Proved,
    Suspected,
    /// Something is seen to be wrong, and no check knows why.
    Unexplained,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub subject: Subject,
    pub cause: String,
    pub certainty: Certainty,
    pub evidence: Vec<String>,
    /// Any one will do. The first is the one to prefer.
    pub fixes: Vec<Fix>,
    pub symptoms: Vec<Symptom>,
    /// If an earlier finding is about one of these, this one is its symptom.
    #[serde(skip)]
    pub(crate) follows: Vec<Subject>,
    /// What it is about, besides its subject.
    #[serde(skip)]
    pub(crate) breaks: Vec<Subject>,
    /// A cluster that is starting shows this too.
    #[serde(skip)]
    pub(crate) may_pass: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct Symptom {
    pub id: &'static str,
    pub subject: Subject,
    pub cause: String,
}

/// Others' text, made safe for a terminal.
pub fn plain(text: impl Display) -> String {
    let text = text.to_string().replace(char::is_control, " ");
    match text.char_indices().nth(LONGEST_EVIDENCE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.trim().to_owned(),
    }
}

impl Finding {
    pub(crate) fn new(certainty: Certainty, id: &'static str, subject: &Subject, cause: impl Display) -> Self {
        Self {
            id,
            subject: subject.clone(),
            cause: plain(cause),
            certainty,
            evidence: Vec::new(),
            fixes: Vec::new(),
            symptoms: Vec::new(),
            follows: Vec::new(),
            breaks: Vec::new(),
            may_pass: false,
        }
    }

    pub(crate) fn proved(id: &'static str, subject: &Subject, cause: impl Display) -> Self {
        Self::new(Certainty::Proved, id, subject, cause)
    }

    pub(crate) fn suspected(id: &'static str, subject: &Subject, cause: impl Display) -> Self {
        Self::new(Certainty::Suspected, id, subject, cause)
    }

    pub(crate) fn symptom(id: &'static str, subject: &Subject, seen: impl Display) -> Self {
        Self::new(Certainty::Unexplained, id, subject, seen).follows([subject.clone()]).may_pass()
    }

    pub(crate) fn seen(self, evidence: impl Display) -> Self {
        self.seen_all([evidence])
    }

    pub(crate) fn seen_all(mut self, evidence: impl IntoIterator<Item: Display>) -> Self {
        self.evidence.extend(evidence.into_iter().map(plain).filter(|line| !line.is_empty()).take(8));
        self
    }

    pub(crate) fn fix(mut self, fix: impl Into<Option<Fix>>) -> Self {
        self.fixes.extend(fix.into());
        self
    }

    pub(crate) fn follows(mut self, subjects: impl IntoIterator<Item = Subject>) -> Self {
        self.follows.extend(subjects);
        self
    }

    pub(crate) fn breaks(mut self, subjects: impl IntoIterator<Item = Subject>) -> Self {
        self.breaks.extend(subjects);
        self
    }

    pub(crate) fn may_pass(self) -> Self {
        Self { may_pass: true, ..self }
    }
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fix {
    pub advice: String,
    /// One line of a POSIX shell.
    pub command: Option<String>,
    /// The machine whose root is to run it, where that is not simply the user here.
    pub run_on: Option<String>,
    pub cost: Option<String>,
    pub loosens_security: bool,
    /// Whether `--fix` applies it.
    #[serde(rename = "safe", serialize_with = "is_some")]
    pub remedy: Option<Remedy>,
}

fn is_some<S: serde::Serializer>(remedy: &Option<Remedy>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(remedy.is_some())
}

/// A fix that loses nothing and opens nothing, and that the engine has a plan for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    RenewCertificates,
    Start,
    LoadImage(String),
}

impl Fix {
    pub(crate) fn advice(advice: impl Display) -> Self {
        Self { advice: advice.to_string().replace(char::is_control, " "), ..Self::default() }
    }

    pub(crate) fn run(advice: impl Display, command: impl Display) -> Self {
        Self { command: Some(command.to_string()), ..Self::advice(advice) }
    }

    pub(crate) fn on(self, machine: impl Display) -> Self {
        Self { run_on: Some(machine.to_string()), ..self }
    }

    pub(crate) fn costs(self, cost: impl Display) -> Self {
        Self { cost: Some(plain(cost)), ..self }
    }

    pub(crate) fn loosens(self, cost: impl Display) -> Self {
        Self { loosens_security: true, remedy: None, ..self.costs(cost) }
    }
}
