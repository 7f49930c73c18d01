//! Errors in the command line itself.

use clap::error::{ContextKind, ContextValue};

/// clap quotes the word that it refuses, which may be a URL with a password.
pub fn without_logins(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue] {
        let Some(ContextValue::String(word)) = error.get(kind) else { continue };
        let shown = kw_spec::without_login(word);
        if shown != *word {
            error.insert(kind, ContextValue::String(shown));
            // Its tips quote the word too.
            error.remove(ContextKind::Suggested);
        }
    }
    error
}
