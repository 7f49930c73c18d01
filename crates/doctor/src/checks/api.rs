//! An API server that does not answer.

use crate::fields::mentions;
use crate::finding::{Finding, Fix};
use crate::{Facts, Report, Subject};

pub fn check(facts: &Facts, report: &mut Report) {
    let (Some(error), subject) = (&facts.api_error, Subject::component("kube-apiserver")) else { return };
    if facts.managed.is_none() && mentions(error, &["unauthorized", "forbidden", "certificate"]) {
        let cause = "the API server and the kubeconfig do not accept each other's credentials";
        let advice = "get a new kubeconfig: this one has expired, or belongs to an earlier cluster";
        return report.add(Finding::proved("api-refuses", &subject, cause).seen(error).advise(advice));
    }
    let log = facts.health.values().find_map(|node| node.log_tails.get("kube-apiserver")).into_iter().flatten();
    let fix = match facts.control_planes().next() {
        Some(node) => facts.commands.on_node("see why it does not start", &node.name, "journalctl -n 30 -u kubelet"),
        None => Fix::advice("check that the cluster is running, and that this machine can reach that address"),
    };
    let finding = Finding::symptom("api-down", &subject, "the API server does not answer").seen(error).seen_all(log);
    report.add(finding.fix(fix).caused_by([Subject::component("etcd")]).caused_by(facts.control_planes()));
}
