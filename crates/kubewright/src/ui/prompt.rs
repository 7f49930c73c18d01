//! Questions to the person at the terminal. With no terminal there is no answer.

use std::io::IsTerminal;

use console::Term;
use kw_spec::Secret;

fn put(question: &str) -> Option<Term> {
    let terminal = Term::stderr();
    (terminal.is_term() && std::io::stdin().is_terminal() && terminal.write_str(&format!("{question}: ")).is_ok())
        .then_some(terminal)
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
