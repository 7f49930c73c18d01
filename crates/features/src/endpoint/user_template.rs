//! A user's template, which gets only so much work and memory.

use kw_cluster::Result;
use kw_cluster::render::Template;
use minijinja::ErrorKind;

/// One pays for an instruction, or for 64 bytes of text that is made.
const FUEL: u64 = 100_000;

/// The reason for a failure names the line and not its words, since a template may hold a password.
pub fn fill(name: &str, source: &str, values: &impl serde::Serialize) -> Result<String, String> {
    let filled = Template::compile(name, source).and_then(|mut template| {
        template.environment.set_fuel(Some(FUEL));
        template.fill(values)
    });
    filled.map_err(|error| {
        let line = error.line().map(|line| format!(" on its line {line}")).unwrap_or_default();
        match error.kind() {
            ErrorKind::OutOfFuel => format!("it loops too long, or makes too much text{line}"),
            kind => format!("{kind}{line}"),
        }
    })
}
