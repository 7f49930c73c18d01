//! Nomad's CSI plug-ins, and what keeps them from running.

use super::Check;
use crate::commands::line;
use crate::fields::Fields;
use crate::finding::{Finding, Fix};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["nomad-unprivileged", "nomad-plugin"], run };

fn run(case: &Case, report: &mut Report) {
    let Some(nomad) = &case.nomad else { return };
    let clients = nomad.forbidding.iter().map(|name| Subject::new("nomad-client", name));
    for client in clients.clone() {
        let advice = r#"put `allow_privileged = true` in its `plugin "docker" { config { … } }`, and restart Nomad"#;
        let finding = Finding::proved(
            "nomad-unprivileged",
            &client,
            "it forbids privileged tasks, which a plug-in that mounts is",
        );
        let fix = Fix::advice(advice).on(&client.name).loosens("whoever may submit a job can be root on that client");
        report.add(finding.seen("it lacks the attribute driver.docker.privileged.enabled").fix(fix));
    }
    if nomad.plugins.is_empty() {
        report.note("Nomad has no CSI plug-in; `kubewright install csi --nomad` installs ours");
    }
    for plugin in &nomad.plugins {
        let count = |field: &str| plugin.number(field).unwrap_or_default();
        let [controllers, nodes] =
            ["Controllers", "Nodes"].map(|role| [count(&format!("{role}Healthy")), count(&format!("{role}Expected"))]);
        if nodes[0] < nodes[1].max(1)
            || controllers[0] < controllers[1].max((plugin["ControllerRequired"] == true).into())
        {
            let seen = format!(
                "{} of {} controllers and {} of {} nodes are healthy",
                controllers[0], controllers[1], nodes[0], nodes[1]
            );
            let fix = Fix::run(
                "find its allocations, and read their logs",
                line(&["nomad", "plugin", "status", "-verbose", plugin.text("ID")]),
            );
            report.add(
                Finding::symptom("nomad-plugin", &Subject::new("nomad-plugin", plugin.text("ID")), seen)
                    .fix(fix)
                    .follows(clients.clone()),
            );
        }
    }
}
