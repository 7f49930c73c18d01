//! Nomad's CSI plugins, and what keeps them from running.

use crate::commands::shell;
use crate::fields::Fields;
use crate::finding::{Finding, Fix};
use crate::{Facts, Report, Subject};

pub fn check(facts: &Facts, report: &mut Report) {
    let Some(nomad) = &facts.nomad else { return };
    let clients = nomad.forbidding.iter().map(|name| Subject::new("nomad-client", name));
    for client in clients.clone() {
        let advice = r#"put `allow_privileged = true` in its `plugin "docker" { config { … } }`, and restart Nomad"#;
        let fix =
            Fix::advice(advice).on(&client.name).loosens("anyone who may submit a job can be root on that client");
        let cause = "the client forbids privileged tasks, which a CSI plugin needs in order to mount";
        let finding = Finding::proved("nomad-unprivileged", &client, cause);
        report.add(finding.seen("the client lacks the attribute driver.docker.privileged.enabled").fix(fix));
    }
    if nomad.plugins.is_empty() {
        report.note("Nomad has no CSI plugin; `kubewright install csi --nomad` installs one for NFS");
    }
    for plugin in &nomad.plugins {
        let (id, count) = (plugin.text("ID"), |field: &str| plugin.number(field).unwrap_or_default());
        let (controllers, all_controllers) = (count("ControllersHealthy"), count("ControllersExpected"));
        let (nodes, all_nodes) = (count("NodesHealthy"), count("NodesExpected"));
        if nodes < all_nodes.max(1) || controllers < all_controllers.max((plugin["ControllerRequired"] == true).into())
        {
            let seen =
                format!("{controllers} of {all_controllers} controllers and {nodes} of {all_nodes} nodes are healthy");
            let status = shell(&["nomad", "plugin", "status", "-verbose", id]);
            let finding = Finding::symptom("nomad-plugin", &Subject::new("nomad-plugin", id), seen);
            report.add(finding.suggest("find its allocations, and read their logs", status).caused_by(clients.clone()));
        }
    }
}
