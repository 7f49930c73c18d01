//! Every command that changes a cluster is one plan, shown or run.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use kw_lifecycle::{Environment, Error, Event, Intent, Operation, Plan, Record, Reporter, Step};
use kw_spec::{ClusterName, Plugin};
use miette::Result;
use serde::Serialize;

use crate::cli::How;
use crate::ui::{self, Ui, count};

const NGINX: &str = "it serves the classes traefik and nginx. Of ingress-nginx's annotations, snippets are refused, and those for \
    ModSecurity, mirroring, tracing, auth caching, ciphers, deny lists, bandwidth limits and rewriting back ends' cookies and \
    redirects have no effect: docs/ingress.md lists them";

/// The field names are a public interface.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    cluster: ClusterName,
    dry_run: bool,
    /// From before the plan ran, and then from its steps.
    pub notices: Vec<String>,
    steps: Vec<Step>,
    #[serde(skip)]
    pub summary: String,
}

impl Outcome {
    /// The steps of a dry run, a line each.
    pub fn plan(&self) -> String {
        let listed = self.steps.iter().filter(|_| self.dry_run);
        listed.map(|step| format!("{:>3}. {}\n", step.number, step.description)).collect()
    }

    /// Adds a plan that follows this one.
    pub fn then(&mut self, next: Self) {
        let shift = self.steps.len();
        if self.dry_run {
            self.summary.clear();
        } else if !next.steps.is_empty() {
            self.summary = if shift == 0 { next.summary } else { format!("{}\n{}", self.summary, next.summary) };
        }
        for mut step in next.steps {
            step.after = if step.after.is_empty() {
                (1..=shift).collect()
            } else {
                step.after.iter().map(|own| own + shift).collect()
            };
            step.number += shift;
            self.steps.push(step);
        }
        self.notices.extend(next.notices);
    }
}

/// To the loss of files in nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consent {
    /// They are listed, and someone at a terminal is asked.
    Ask,
    /// They are only listed.
    Given,
    /// They have been listed already.
    Informed,
}

pub async fn operate(ui: &Ui, env: Environment, name: &ClusterName, intent: Intent, how: How) -> Result<()> {
    show(ui, &run(ui, env, name, intent, how).await?, how)
}

pub fn show(ui: &Ui, outcome: &Outcome, how: How) -> Result<()> {
    if !how.dry_run || outcome.steps.is_empty() {
        ui.tell(&outcome.summary);
    }
    ui.report(how.output, outcome, || outcome.plan())
}

pub async fn run(ui: &Ui, env: Environment, name: &ClusterName, intent: Intent, how: How) -> Result<Outcome> {
    run_with(ui, env, name, intent, how, Consent::Given).await
}

pub async fn run_with(
    ui: &Ui,
    mut env: Environment,
    name: &ClusterName,
    intent: Intent,
    how: How,
    consent: Consent,
) -> Result<Outcome> {
    let start = Instant::now();
    let own = match &intent {
        Intent::Create(spec) | Intent::Apply(spec) => spec.tool.clone(),
        _ => env.record(name).map(|record| record.spec.tool).unwrap_or_default(),
    };
    ui::raise_verbosity(own.verbosity);
    env.serial = how.serial.map(usize::from).or(own.serial.map(|serial| serial.get().into()));
    tracing::debug!(target: "cmd", "{} on cluster {name}", intent.command());
    let operation = Operation::prepare(env.clone(), name, intent.clone(), how.dry_run).await?;
    let Plan { steps, mut notices } = operation.plan.clone();
    let losses = &operation.losses;
    notices.iter().chain(losses.iter().filter(|_| consent != Consent::Informed)).for_each(|notice| ui.warn(notice));
    if consent == Consent::Ask && !how.dry_run && !losses.is_empty() && ui::agrees("go on") == Some(false) {
        return Err(Error::refused("nothing was changed", "`docker cp` copies files out of a node").into());
    }
    notices.extend(losses.clone());
    let summary = if steps.is_empty() {
        "nothing to do".to_owned()
    } else {
        format!("would take {}", count(steps.len(), "step"))
    };
    let mut outcome = Outcome { cluster: name.clone(), dry_run: how.dry_run, notices, steps, summary };
    if how.dry_run {
        return Ok(outcome);
    }

    let (board, warnings) = (ui.board(name, &outcome.steps), Arc::new(Mutex::new(Vec::new())));
    let (show, heard) = (board.reporter(), warnings.clone());
    let reporter: Reporter = Arc::new(move |step, event| {
        if let Event::Warning(message) = &event {
            heard.lock().expect("never held across a panic").push(message.clone());
        }
        show(step, event);
    });
    let applied = Box::pin(operation.apply(&reporter)).await;
    drop((board, reporter));
    outcome.notices.append(&mut warnings.lock().expect("never held across a panic"));

    if applied.as_ref().is_err_and(Error::is_timeout) && !matches!(intent, Intent::Delete { .. } | Intent::Stop) {
        Box::pin(super::doctor::explain_timeout(ui, &env, name)).await;
    }

    let took = format!("{:.1} s", start.elapsed().as_secs_f64());
    let done = |what: &str| format!("{what} ({took})");
    outcome.summary = match (applied?, intent) {
        (None, _) => format!("there is no cluster named {name}"),
        (Some(_), _) if outcome.steps.is_empty() => outcome.summary,
        (Some(_), Intent::Stop) => done(&format!("cluster {name} is stopped")),
        (Some(_), Intent::Delete { forget: true, .. }) => format!("cluster {name} is forgotten"),
        (Some(_), Intent::Delete { .. }) => done(&format!("cluster {name} is deleted")),
        (Some(_), Intent::Load { .. }) => done("the images are loaded"),
        (Some(_), Intent::RemoveNode { node, .. }) => done(&format!("{node} is out of cluster {name}")),
        (Some(_), Intent::Upgrade { version, .. }) => done(&format!("cluster {name} runs Kubernetes {version}")),
        (Some(_), Intent::ChangeRuntime(runtime)) => done(&format!("cluster {name} runs on {runtime}")),
        (Some(_), Intent::ChangeAuditLog(on)) => {
            done(&format!("the audit log of {name} is {}", if on { "on" } else { "off" }))
        }
        (Some(_), Intent::RenewCertificates) => done(&format!("the certificates of {name} are renewed")),
        (Some(_), Intent::Update(_)) => done(&format!("cluster {name} is updated")),
        (Some(_), Intent::Backup { .. }) => done(&format!("cluster {name} is backed up")),
        (Some(_), Intent::InstallClass(class)) => {
            done(&format!("claims of class {} get a folder in {}:{}", class.name, class.server, class.share))
        }
        (Some(_), Intent::DeleteExport { export, .. }) => {
            done(&format!("{} is no longer exported, and its data is still there", export.path))
        }
        (Some(_), Intent::InstallIngress(_)) => {
            format!("{}\n{NGINX}", done("the ingress controller is on ports 80 and 443 of its nodes"))
        }
        (Some(record), _) => state_of(&record, &took),
    };
    Ok(outcome)
}

fn state_of(record: &Record, took: &str) -> String {
    let (spec, name) = (&record.spec, &record.spec.name);
    let (state, nodes) =
        (if spec.network.plugin == Plugin::None { "up" } else { "ready" }, count(spec.nodes.len(), "node"));
    let mut lines = vec![format!(
        "cluster {name} is {state} ({took}): Kubernetes {}, {nodes}, kubectl context {}",
        spec.kubernetes_version,
        record.context_name()
    )];
    if !spec.is_local() {
        let capacity = spec.pod_capacity();
        lines.push(format!(
            "its pod subnet has room for {} nodes of {} pods",
            capacity.nodes(),
            capacity.pods_per_node()
        ));
    }
    if spec.network.plugin == Plugin::None {
        lines.push(format!("it has no pod network, so its nodes are NotReady: `kubewright install overlay {name} -c builtin` installs ours, and `get overlay` lists others"));
    }
    if let Some(address) = record.registry_address() {
        let login = if spec.is_local() {
            ""
        } else {
            "; its login and its authority are in Secret kubewright-registry of kube-system"
        };
        lines.push(format!("push images to {address}/NAME, and pods can use the same name{login}"));
    }
    lines.join("\n")
}
