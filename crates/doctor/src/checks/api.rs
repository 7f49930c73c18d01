//! An API that does not answer.

use super::{Check, mentions};
use crate::finding::{Finding, Fix};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["api-refuses", "api-down"], run };

fn run(case: &Case, report: &mut Report) {
    let (Some(reason), subject) = (&case.api_fault, Subject::part("kube-apiserver")) else { return };
    if case.own.is_none() && mentions(reason, &["unauthorized", "forbidden", "certificate"]) {
        let finding =
            Finding::proved("api-refuses", &subject, "it and the kubeconfig do not accept each other's credentials");
        let fix = Fix::advice("get a new kubeconfig: this one has expired, or is an earlier cluster's");
        return report.add(finding.seen(reason).fix(fix));
    }
    let log = case.vitals.values().filter_map(|vitals| vitals.last_words.get("kube-apiserver")).take(1).flatten();
    let fix = match case.control_planes().next() {
        Some(node) => case.commands.on_node("see why it does not start", &node.name, "journalctl -n 30 -u kubelet"),
        None => Fix::advice("see that the cluster runs, and that this machine reaches that address"),
    };
    let finding = Finding::symptom("api-down", &subject, "the API does not answer").seen(reason).seen_all(log).fix(fix);
    report.add(finding.follows([Subject::part("etcd")]).follows(case.control_planes()));
}
