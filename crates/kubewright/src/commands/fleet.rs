//! One command over many clusters, ending in one table.

use std::cell::Cell;

use futures::StreamExt;
use kw_cluster::{Environment, Error};
use kw_spec::{ClusterName, Selector};
use kw_workflows::Workflow;
use miette::Result;
use serde::Serialize;

use super::{chosen, operate};
use crate::cli::{Clusters, FleetChange, Output};
use crate::exit;
use crate::ui::{self, Ui, count, table};

const CHANGES_AT_ONCE: usize = 4;
/// A look mostly waits, and a dead cluster holds its place until it times out. Each place costs about 1 MiB.
pub const LOOKS_AT_ONCE: usize = 160;

/// What a command found, or did, in one cluster.
pub struct Finding<T> {
    pub report: T,
    pub is_fault: bool,
    /// For its row of the table.
    pub summary: String,
}

/// The field names are a public interface.
#[derive(Serialize)]
struct Row<T> {
    cluster: ClusterName,
    /// `ok`, `fault`, `failed` or `skipped`.
    result: &'static str,
    summary: String,
    /// What the command prints for one cluster.
    report: Option<T>,
}

impl Clusters {
    /// `None` when many are meant.
    pub fn one(&self, env: &Environment) -> Result<Option<ClusterName>> {
        if self.all || self.selector.is_some() { Ok(None) } else { chosen(env, self.which.clone().given()).map(Some) }
    }
}

pub fn select(ui: &Ui, env: &Environment, selector: Option<&Selector>) -> Result<Vec<ClusterName>> {
    let mut names = env.home.clusters()?;
    if let Some(selector) = selector {
        let state =
            |name: &ClusterName| env.state(name).inspect_err(|error| ui.warn(&format!("{name} is left out: {error}")));
        names.retain(|name| state(name).is_ok_and(|state| selector.matches(&state.spec.labels)));
    }
    Ok(names)
}

/// A prompt would hold up every cluster, and the renewing of their leases.
pub fn without_prompts(env: Environment) -> Environment {
    let decline: kw_host::ssh::Confirm = std::sync::Arc::new(|_| false);
    Environment { ask: std::sync::Arc::new(|_| None), confirm: env.confirm.and(Some(decline)), ..env }
}

/// Returns the exit status.
pub async fn each<T: Serialize>(
    ui: &Ui,
    env: &Environment,
    clusters: &Clusters,
    at_once: usize,
    output: Output,
    work: impl AsyncFn(ClusterName) -> Result<Finding<T>>,
) -> Result<i32> {
    let names = select(ui, env, clusters.selector.as_ref())?;
    if names.is_empty() && clusters.selector.is_some() {
        return Err(Error::usage(
            "no cluster matches that selector",
            "`kubewright get clusters -o json` shows their labels",
        )
        .into());
    }
    // Each host takes a file descriptor, and the usual soft limit is 1,024.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    );

    let failures = Cell::new(0);
    let row = async |cluster: ClusterName| {
        if clusters.max_failures.is_some_and(|most| failures.get() >= most.max(1)) {
            return Row { cluster, result: "skipped", summary: "too many others had failed".to_owned(), report: None };
        }
        let (result, summary, report) = match Box::pin(work(cluster.clone())).await {
            Ok(Finding { report, is_fault, summary }) => {
                (if is_fault { "fault" } else { "ok" }, summary, output.format.map(|_| report))
            }
            Err(error) => ("failed", ui::on_one_line(&error), None),
        };
        failures.set(failures.get() + usize::from(result != "ok"));
        Row { cluster, result, summary, report }
    };
    let mut rows: Vec<Row<T>> = futures::stream::iter(names)
        .map(&row)
        .buffer_unordered(clusters.parallel.map_or(at_once, usize::from))
        .collect()
        .await;
    rows.sort_by(|one, other| one.cluster.cmp(&other.cluster));

    let cells = |row: &Row<T>| [row.cluster.to_string(), row.result.to_owned(), row.summary.replace('\n', " ")];
    ui.report(output, &rows, || table(["CLUSTER", "RESULT", "SUMMARY"], rows.iter().map(cells)))?;
    let tally = ["ok", "fault", "failed", "skipped"]
        .map(|result| (result, rows.iter().filter(|row| row.result == result).count()));
    let words: Vec<_> =
        tally.iter().filter(|(_, number)| *number > 0).map(|(result, number)| format!(", {number} {result}")).collect();
    ui.tell(&format!("{}{}", count(rows.len(), "cluster"), words.concat()));
    let [_, (_, faults), (_, failed), _] = tally;
    Ok(match (failed, faults) {
        (0, 0) => exit::DONE,
        (0, _) => exit::FAULT_FOUND,
        _ => exit::FAILED,
    })
}

pub async fn change(
    ui: &Ui,
    env: Environment,
    workflow: &dyn Workflow,
    FleetChange { clusters, how }: FleetChange,
) -> Result<i32> {
    if let Some(name) = clusters.one(&env)? {
        return operate::operate(ui, env, &name, workflow, how).await.map(|()| exit::DONE);
    }
    let env = without_prompts(env);
    each(ui, &env, &clusters, CHANGES_AT_ONCE, how.output, async |name| {
        let own = ui.for_one_of_many(&name);
        let outcome = operate::run(&own, env.clone(), &name, workflow, how).await;
        own.tell(&outcome.as_ref().map_or_else(ui::on_one_line, |outcome| outcome.summary.clone()));
        let report = outcome?;
        let notices = if report.notices.is_empty() {
            String::new()
        } else {
            format!("; {}", count(report.notices.len(), "warning"))
        };
        Ok(Finding { summary: format!("{}{notices}", report.summary), report, is_fault: false })
    })
    .await
}
