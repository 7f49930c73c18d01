use kw_spec::ClusterName;

/// `code(usage)` and `code(refused)` choose the exit status. Anything else is a plain failure.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    #[error("there is no cluster named {0}")]
    #[diagnostic(help(
        "`kubewright get clusters` lists them, and `kubewright create cluster {0}` makes this one. If it exists and its state is lost, `kubewright import cluster` rebuilds the state"
    ))]
    NoCluster(ClusterName),

    #[error("{message}")]
    #[diagnostic(code(usage), help("{hint}"))]
    Usage { message: String, hint: String },

    #[error("{message}")]
    #[diagnostic(code(refused), help("{hint}"))]
    Refused { message: String, hint: String },

    #[error("{message}")]
    #[diagnostic(help("{hint}"))]
    Failed { message: String, hint: String },

    /// A change that did not work, and was taken back.
    #[error("{0}")]
    #[diagnostic(help(
        "the control plane has its earlier settings again; correct the cause, and run the same command"
    ))]
    RolledBack(String),

    #[error("the API server on {0} would lose its --encryption-provider-config, and with it the Secrets")]
    #[diagnostic(
        code(refused),
        help("name that file in `api.args`, or decrypt the Secrets and change the manifest yourself")
    )]
    DropsEncryption(kw_spec::NodeName),

    #[error("could not {step} (step {number} of {total})")]
    Step {
        step: String,
        number: usize,
        total: usize,
        source: Box<dyn std::error::Error + Send + Sync>,
        #[help]
        hint: String,
    },

    #[error("waited {seconds} s for {what}\nlast seen: {seen}")]
    Timeout { what: String, seconds: u64, seen: String },

    #[error("could not {action}: {said}")]
    Api { action: String, said: String },

    #[error("could not make a certificate")]
    Certificate(#[from] rcgen::Error),

    #[error(transparent)]
    #[diagnostic(transparent)]
    Spec(#[from] kw_spec::Problem),

    #[error(transparent)]
    #[diagnostic(transparent)]
    File(#[from] kw_spec::FileError),

    #[error(transparent)]
    #[diagnostic(transparent)]
    State(#[from] kw_state::Error),

    #[error(transparent)]
    #[diagnostic(transparent)]
    Host(#[from] kw_host::Error),

    #[error(transparent)]
    #[diagnostic(transparent)]
    Packages(kw_packages::Error),
}

/// A host's failure is the same whether it was asked directly or through its agent.
impl From<kw_packages::Error> for Error {
    fn from(error: kw_packages::Error) -> Self {
        match error {
            kw_packages::Error::Host(error) => Self::Host(error),
            other => Self::Packages(other),
        }
    }
}

impl Error {
    /// Whether new settings for the API server were turned down, so that the state should not keep them.
    pub fn left_old_settings(&self) -> bool {
        match self {
            Self::Step { source, .. } => source.downcast_ref().is_some_and(Self::left_old_settings),
            other => matches!(other, Self::RolledBack(_) | Self::DropsEncryption(_)),
        }
    }

    pub fn is_timeout(&self) -> bool {
        match self {
            Self::Step { source, .. } => source.downcast_ref().is_some_and(Self::is_timeout),
            other => matches!(other, Self::Timeout { .. }),
        }
    }

    pub fn usage(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Usage { message: message.into(), hint: hint.into() }
    }

    pub fn refused(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Refused { message: message.into(), hint: hint.into() }
    }

    pub fn failed(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Failed { message: message.into(), hint: hint.into() }
    }
}

/// An error with all its causes, on one line.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
