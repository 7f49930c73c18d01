//! End-to-end scenarios. They know nothing of kubewright's insides: they run its binary.
//!
//! `scripts/test` runs them in sealed labs. Anywhere else, those that need a lab are skipped.

mod lab;
mod needs;
mod runner;
mod scenarios;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::scenarios::Scenario;

#[derive(Parser)]
struct Arguments {
    /// Run only the scenarios whose names contain one of these
    names: Vec<String>,
    /// Match whole names
    #[arg(long)]
    exact: bool,
    /// Run the slow scenarios too
    #[arg(long, env = "KUBEWRIGHT_TEST_FULL", value_parser = clap::builder::FalseyValueParser::new())]
    full: bool,
    /// Start this many sealed labs, and divide the scenarios among them
    #[arg(long, value_name = "N")]
    labs: Option<std::num::NonZeroUsize>,
    /// Print the scenarios' names, and run nothing
    #[arg(long)]
    list: bool,
    /// Print the arguments that scripts/prepare needs for the scenarios, and run nothing
    #[arg(long)]
    needs: bool,
    /// The directory in which labs that run side by side keep their results
    #[arg(long, hide = true)]
    results: Option<std::path::PathBuf>,
    /// Accepted for `cargo test`. Output is never captured.
    #[arg(long = "nocapture", hide = true)]
    _nocapture: bool,
}

impl Arguments {
    fn selects(&self, scenario: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|name| self.matches(name, scenario))
    }

    fn matches(&self, name: &str, scenario: &str) -> bool {
        if self.exact { scenario == name } else { scenario.contains(name) }
    }
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let has_lab = lab::is_sealed() || arguments.labs.is_some() || arguments.needs;
    // Without a lab, the name may be that of a unit test, which `cargo test` gives to every target.
    for name in arguments.names.iter().filter(|_| has_lab) {
        ensure!(scenarios::all().any(|scenario| arguments.matches(name, scenario.name)), "no scenario is named {name}");
    }
    let selected: Vec<Scenario> = scenarios::all().filter(|scenario| arguments.selects(scenario.name)).collect();
    let skip_reason =
        |scenario: &Scenario| scenario.needs.iter().find_map(|need| need.skip_reason(has_lab, arguments.full));
    let runnable: Vec<Scenario> = selected.iter().copied().filter(|scenario| skip_reason(scenario).is_none()).collect();

    if arguments.list {
        selected.iter().for_each(|scenario| println!("{}", scenario.name));
    } else if arguments.needs {
        let needs = runnable.iter().flat_map(|scenario| scenario.needs);
        BTreeSet::from_iter(needs.flat_map(|need| need.preparations())).iter().for_each(|name| println!("{name}"));
    } else if let Some(results) = &arguments.results {
        runner::work(&runnable, results)?;
    } else {
        for (name, reason) in selected.iter().filter_map(|scenario| Some((scenario.name, skip_reason(scenario)?))) {
            println!("skipped        {name}: {reason}");
        }
        return runner::run(&runnable, selected.len() - runnable.len(), arguments.labs);
    }
    Ok(ExitCode::SUCCESS)
}
