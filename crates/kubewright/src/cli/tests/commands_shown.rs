//! The commands that the docs, the examples and kubewright's own hints show, checked against the real command line.

use clap::Command;

use super::{command_line, text_files};

/// Values are passed over, since most are placeholders.
fn check(mut command: &Command, line: &str) -> Result<(), String> {
    let words = line.split_whitespace().map(|word| word.trim_matches(['[', ']', '…', ',']));
    let mut words = words.take_while(|word| !["--", "|", "&&", "#"].contains(word) && !word.starts_with('>'));
    while let Some(word) = words.next() {
        if let Some(flag) =
            word.strip_prefix('-').filter(|flag| flag.starts_with(|c: char| c == '-' || c.is_alphabetic()))
        {
            let name = flag.split(['=', '{']).next().unwrap_or_default();
            let is_it = |argument: &&clap::Arg| match name.strip_prefix('-') {
                Some(long) => {
                    argument.get_long() == Some(long) || argument.get_all_aliases().unwrap_or_default().contains(&long)
                }
                None => argument.get_short() == name.chars().next(),
            };
            let argument = command.get_arguments().find(is_it).ok_or(format!("there is no flag {word}"))?;
            if argument.get_action().takes_values() && !argument.is_require_equals_set() && !word.contains('=') {
                words.next();
            }
        } else if let Some(next) = command.find_subcommand(word) {
            command = next;
        } else if word.starts_with(|c: char| c.is_ascii_lowercase()) && command.get_positionals().next().is_none() {
            return Err(format!("`{}` takes no {word}", command.get_name()));
        } else if command.has_subcommands() && command.get_positionals().next().is_none() {
            return Ok(());
        }
        if command.get_name() == "kubectl" {
            break;
        }
    }
    Ok(())
}

/// What stands between backticks, and the lines of `sh` blocks.
fn quoted(text: &str) -> Vec<&str> {
    let blocks = text.split("```sh").skip(1).flat_map(|block| block.split("```").next().unwrap_or_default().lines());
    // In a table that compares tools, only the last column is ours.
    let ours = text.lines().scan(false, |compares, line| {
        *compares = line.ends_with("| kubewright |") || *compares && line.starts_with('|');
        Some(if *compares { line.rsplit(" | ").next().unwrap_or(line) } else { line })
    });
    let inline = ours.flat_map(|line| line.split('`').skip(1).step_by(2));
    blocks.chain(inline).collect()
}

#[test]
fn a_wrong_command_is_noticed() {
    let root = command_line();
    for wrong in ["create clustre", "status --sever x", "get nodes -Z", "renew cert --all --to x", "frobnicate"] {
        assert!(check(&root, wrong).is_err(), "{wrong}");
    }
    for right in ["-q create cluster NAME --nodes 3 | cat --any", "kubectl -n x -- get -A", "COMMAND --help"] {
        assert_eq!(check(&root, right), Ok(()));
    }
}

#[test]
fn every_command_shown_exists() {
    let (root, mut checked, mut faults) = (command_line(), 0, Vec::new());
    let places = ["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md", "docs", "examples", "crates"];
    for (path, text) in text_files(&places) {
        // The manual's pages often leave out the program's name.
        let is_manual = path.extension().is_some_and(|kind| kind == "md");
        for line in quoted(&text) {
            let starts_with_verb = line.split_once(' ').is_some_and(|(verb, _)| root.find_subcommand(verb).is_some());
            let bare = (is_manual && starts_with_verb && !line.starts_with("ssh ")).then_some(line);
            let named = line.split_once("kubewright ").filter(|(before, _)| before.is_empty() || before.contains('='));
            if let Some(ours) = named.map(|(_, rest)| rest).or(bare) {
                checked += 1;
                faults.extend(check(&root, ours).err().map(|fault| format!("{}: {line}: {fault}", path.display())));
            }
        }
    }
    assert!(checked > 200 && faults.is_empty(), "of {checked} commands:\n{}", faults.join("\n"));
}
