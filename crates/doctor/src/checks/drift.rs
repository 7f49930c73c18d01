//! A cluster that differs from its state, or from its cluster file.

use crate::commands::shell;
use crate::finding::{AutoFix, Finding};
use crate::{Facts, Report, Subject};

pub fn check(facts: &Facts, report: &mut Report) {
    let Some(managed) = facts.managed.as_ref().filter(|_| !facts.after_timeout) else { return };
    // The DNS has a check of its own.
    for gap in managed.gaps.iter().filter(|gap| gap.workload().1 != "coredns") {
        let subject = Subject::namespaced(gap.workload().0, "kube-system", gap.workload().1);
        let finding = Finding::proved("addon-off", &subject, "it does not run everywhere that the cluster needs it");
        report.add(finding.seen(gap).fix(facts.commands.auto_fix(&gap.repair(), AutoFix::Start)));
    }
    let cluster = facts.cluster();
    let drift = |cause: &str, steps: &[String]| {
        Finding::proved("drift", &cluster, cause).seen_all(steps.iter().map(|step| format!("still to do: {step}")))
    };
    if let Some((what, hint)) = &managed.unfinished {
        report.add(Finding::proved("unfinished", &cluster, what).seen("the cluster's state says so").advise(hint));
    } else if let Some((file, steps)) = facts.file_drift.as_ref().filter(|(_, steps)| !steps.is_empty()) {
        let apply = shell(&["kubewright", "apply", "-f", file, "--name", &cluster.name]);
        report.add(drift(&format!("the cluster differs from {file}"), steps).suggest("apply the file", apply));
    } else if !managed.repairs.is_empty() {
        let finding = drift("parts that kubewright installed are missing or out of date", &managed.repairs)
            .caused_by(managed.nodes.iter().map(|node| Subject::node(&node.node.name)));
        report.add(finding.fix(facts.commands.auto_fix("install them again", AutoFix::Start)));
    }
}
