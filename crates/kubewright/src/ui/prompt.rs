//! Questions to the person at the terminal. With no terminal there is no answer.

use std::io::IsTerminal;
use std::sync::Arc;

use console::Term;
use kw_host::ssh::Confirm;
use kw_spec::Secret;

fn has_terminal() -> bool {
    Term::stderr().is_term() && std::io::stdin().is_terminal()
}

fn put(question: &str) -> Option<Term> {
    let terminal = Term::stderr();
    (has_terminal() && terminal.write_str(&format!("{question}: ")).is_ok()).then_some(terminal)
}

pub fn ask_secret(question: &str) -> Option<Secret> {
    put(question)?.read_secure_line().ok().map(Secret::new)
}

pub fn ask_line(question: &str) -> Option<String> {
    put(question)?.read_line().ok()
}

pub fn agrees(question: &str) -> Option<bool> {
    ask_line(&format!("{question}? [y/N]")).map(|typed| ["y", "yes"].contains(&typed.trim().to_lowercase().as_str()))
}

/// [`agrees`], if there is someone to ask.
pub fn confirmer() -> Option<Confirm> {
    let confirm: Confirm = Arc::new(|question| agrees(question) == Some(true));
    has_terminal().then_some(confirm)
}
