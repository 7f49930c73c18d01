//! kubewright and kind, in turns, on one sealed engine. `scripts/bench` prepares and runs this, and
//! `docs/reference/speed.md` has the method.

mod contestant;
mod measures;
mod probe;
#[allow(dead_code, reason = "the scenarios use the rest")]
#[path = "../../e2e/lab/process.rs"]
mod process;
mod profile;
mod report;
mod shop;

use anyhow::{Context, Result, ensure};

use crate::contestant::Contestant;
use crate::process::Run;
use crate::report::Results;

fn main() -> Result<()> {
    let mut words: Vec<String> = std::env::args().skip(1).collect();
    let mut has = |flag: &str| words.extract_if(.., |word| word == flag).count() > 0;
    // `cargo test --all-targets` runs a benchmark too, without this flag.
    if !has("--bench") {
        return Ok(());
    }
    let as_json = has("--json");
    ensure!(std::env::var_os("KUBEWRIGHT_LAB").is_some(), "this restarts its engine, so run it by scripts/bench");
    let runs: usize = std::env::var("KUBEWRIGHT_BENCH_RUNS").map_or(Ok(5), |runs| runs.parse())?;
    let unknown = words.iter().find(|word| *word != "scale" && report::MEASURES.iter().all(|known| known.id != *word));
    ensure!(unknown.is_none(), "there is no measure {unknown:?}");
    if words == ["scale"] {
        return measures::scale(&Contestant::ours()?);
    }

    let mut contestants = [Contestant::ours()?, Contestant::kind()?];
    let is_wanted = |id: &str| words.is_empty() || words.iter().any(|word| word == id);
    measures::prepare(&contestants, is_wanted)?;
    if is_wanted("reset") || is_wanted("clone") {
        shop::make_images()?;
    }
    let mut results = Results::default();
    for run in 1..=runs {
        for trial in measures::TRIALS.into_iter().chain([shop::trial as measures::Trial]) {
            for contestant in &contestants {
                for reading in trial(contestant, &is_wanted).with_context(|| contestant.side.name())? {
                    eprintln!("run {run} of {runs}: {}, {}: {:.2}", reading.id, contestant.side.name(), reading.value);
                    results.add(contestant.side, reading);
                }
            }
        }
        // Neither always follows the other.
        contestants.reverse();
    }
    println!("{}", if as_json { format!("{:#}", results.json()) } else { results.tables() });
    Ok(std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/speed.svg"), results.chart())?)
}

fn docker(arguments: &str) -> Result<String> {
    std::process::Command::new("docker").args(arguments.split_whitespace()).ok()
}
