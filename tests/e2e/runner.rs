//! Runs scenarios, in this process or in several labs side by side, and reports each as it ends.
//!
//! Every lab goes through the same list. It takes a group of scenarios by creating the first one's file in
//! the directory of results, and so a lab that is free takes the next group that no other has.

use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};

use crate::lab::{self, transcript};
use crate::needs::Need;
use crate::scenarios::{SETTINGS_AT_START, Scenario};

const PASSED: &str = "ok";

pub fn run(scenarios: &[Scenario], skipped: usize, labs: Option<NonZeroUsize>) -> Result<ExitCode> {
    let (start, results) = (Instant::now(), tempfile::tempdir()?);
    let mut are_labs_sound = true;
    match labs {
        Some(labs) => are_labs_sound = run_labs(labs.get().min(groups(scenarios).count()), scenarios, results.path())?,
        None => work(scenarios, results.path())?,
    }
    // A scenario whose lab died has no result, and so it has failed too.
    let has_passed = |name: &&str| std::fs::read_to_string(results.path().join(name)).is_ok_and(|text| text == PASSED);
    let (passed, failed): (Vec<_>, Vec<_>) = scenarios.iter().map(|scenario| scenario.name).partition(has_passed);
    let seconds = start.elapsed().as_secs();
    println!("\nscenarios: {} passed, {} failed, {skipped} skipped, in {seconds} s", passed.len(), failed.len());
    failed.iter().for_each(|name| println!("failed: {name}"));
    Ok(if failed.is_empty() && are_labs_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns whether every lab ended well.
fn run_labs(count: usize, scenarios: &[Scenario], results: &Path) -> Result<bool> {
    let start = |_| {
        let mut lab = Command::new(lab::repository().join("scripts/sealed"));
        lab.arg(std::env::current_exe()?).args(["--full", "--exact", "--results"]).arg(results);
        lab.args(scenarios.iter().map(|scenario| scenario.name)).env("INSTA_WORKSPACE_ROOT", lab::repository());
        lab.stdin(Stdio::null()).spawn().context("starting scripts/sealed")
    };
    let labs = (0..count).map(start).collect::<Result<Vec<_>>>()?;
    labs.into_iter().try_fold(true, |others, mut lab| Ok(lab.wait()?.success() && others))
}

/// Neighbours that share a cluster are one group. Any other scenario is a group by itself.
fn groups(scenarios: &[Scenario]) -> impl Iterator<Item = &[Scenario]> {
    scenarios.chunk_by(|one, next| {
        [Need::CommonCluster, Need::Site].iter().any(|shared| one.needs.contains(shared) && next.needs.contains(shared))
    })
}

/// Runs the groups that no other lab has taken.
pub fn work(scenarios: &[Scenario], results: &Path) -> Result<()> {
    std::sync::LazyLock::force(&SETTINGS_AT_START);
    for group in groups(scenarios) {
        match std::fs::File::create_new(results.join(group[0].name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
            created => created?,
        };
        for scenario in group {
            let start = Instant::now();
            let run = || {
                lab::reset_common_cluster().context("resetting the common cluster")?;
                (scenario.run)().map(|()| transcript::check(scenario.name))
            };
            let outcome = std::panic::catch_unwind(run)
                .unwrap_or_else(|_| Err(anyhow!("it panicked, or its transcript differs: see above")));
            transcript::take();
            let (verdict, details) =
                outcome.map_or_else(|error| ("FAILED", format!("\n{error:#}\n")), |()| (PASSED, String::new()));
            println!("{verdict:<7} {:>4} s {}{details}", start.elapsed().as_secs(), scenario.name);
            if lab::keeps_failures() && verdict != PASSED {
                println!("the lab stays until this is interrupted: {}", lab::scratch().display());
                std::thread::sleep(std::time::Duration::MAX);
            }
            std::fs::write(results.join(scenario.name), verdict)?;
        }
        if group[0].needs.iter().any(|need| need.is_in_a_lab()) {
            lab::clear().context("clearing the lab")?;
        }
    }
    Ok(())
}
