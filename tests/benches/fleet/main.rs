//! `get clusters` over 5,000 records, and `status --all` over 1,000 simulated clusters.
//!
//! Each cluster is a copy of the sample on hosts, with three control planes and three workers.

mod simulated;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::simulated::{Hosts, Manner};

const RUNS: usize = 3;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1")
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs a benchmark too, without this flag.
    if std::env::args().all(|word| word != "--bench") {
        return Ok(());
    }
    let sample: Value = serde_json::from_slice(&std::fs::read(fixtures().join("state/hosts/cluster.json"))?)?;
    let key = std::fs::read_to_string(fixtures().join("key"))?;
    let key: age::pq::Identity = key.lines().find_map(|line| line.parse().ok()).context("the sample has no key")?;
    let secrets =
        serde_json::from_slice(&age::decrypt(&key, &std::fs::read(fixtures().join("state/hosts/secrets.age"))?)?)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let hosts = runtime.block_on(Hosts::start(&sample, &secrets))?;

    let home = fleet(&sample, &hosts, 5000)?;
    for _ in 0..RUNS {
        let (rows, cost) = measure(home.path(), &["get", "clusters"])?;
        ensure!(rows.len() == 5000, "{} clusters were listed", rows.len());
        println!("get clusters, 5,000 records: {cost}");
    }

    let home = fleet(&sample, &hosts, 1000)?;
    for _ in 0..RUNS {
        let (rows, cost) = measure(home.path(), &["status", "--all"])?;
        let wrong =
            rows.iter().enumerate().find(|(number, row)| (row["result"] == "ok") != (manner(*number) == Manner::Well));
        ensure!(rows.len() == 1000 && wrong.is_none(), "this is not what the cluster is like: {wrong:?}");
        println!("status --all, 1,000 clusters of which 100 hang: {cost}");
    }
    Ok(())
}

fn manner(number: usize) -> Manner {
    match number % 20 {
        9 => Manner::Silent,
        19 => Manner::Stuck,
        _ => Manner::Well,
    }
}

fn fleet(sample: &Value, hosts: &Hosts, size: usize) -> Result<tempfile::TempDir> {
    let home = tempfile::tempdir()?;
    for number in 0..size {
        let (mut state, name) = (sample.clone(), format!("site-{number:04}"));
        (state["spec"]["name"], state["hostKeys"]) = (json!(name), json!({}));
        for (index, node) in
            state["spec"]["nodes"].as_array_mut().context("the sample has no nodes")?.iter_mut().enumerate()
        {
            let address = hosts.address(index, manner(number));
            (node["host"], node["ssh"]) =
                (json!(address.ip()), json!({ "port": address.port(), "passwordEnv": "WORD" }));
        }
        std::fs::create_dir(home.path().join(&name))?;
        std::fs::write(home.path().join(&name).join("cluster.json"), serde_json::to_vec_pretty(&state)?)?;
        std::fs::copy(fixtures().join("state/hosts/secrets.age"), home.path().join(&name).join("secrets.age"))?;
    }
    Ok(home)
}

/// Returns the rows that the command printed, and its time and peak memory.
fn measure(home: &Path, arguments: &[&str]) -> Result<(Vec<Value>, String)> {
    let program = std::env::current_exe()?
        .ancestors()
        .nth(2)
        .context("a benchmark is in the target folder's deps")?
        .join("kubewright");
    let printed = tempfile::NamedTempFile::new()?;
    let mut command = Command::new(program);
    command.args(arguments).args(["-q", "-o", "json"]).stdin(Stdio::null()).stdout(printed.reopen()?).env_clear();
    command
        .env("HOME", home)
        .env("KUBEWRIGHT_HOME", home)
        .env("KUBEWRIGHT_KEY_FILE", fixtures().join("key"))
        .env("WORD", "any");

    let (start, mut child, mut peak) = (Instant::now(), command.spawn()?, 0);
    while child.try_wait()?.is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
        peak = peak.max(kib.unwrap_or(0));
        std::thread::sleep(Duration::from_millis(5));
    }
    let cost = format!("{:.2} s, {} MiB", start.elapsed().as_secs_f64(), peak / 1024);
    Ok((serde_json::from_reader(std::io::BufReader::new(printed))?, cost))
}
