//! A cluster that is not what its record, or its file, says.

use super::Check;
use crate::commands::line;
use crate::finding::{Finding, Fix, Remedy};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["unfinished", "addon-off", "drift"], run };

fn run(case: &Case, report: &mut Report) {
    let Some(own) = case.own.as_ref().filter(|_| !case.is_overdue) else { return };
    let (subject, nodes) = (case.cluster(), own.nodes.iter().map(|node| Subject::node(&node.node.name)));
    // The DNS has a check of its own.
    for gap in own.gaps.iter().filter(|gap| gap.workload().1 != "coredns") {
        let (kind, name) = gap.workload();
        let finding = Finding::proved(
            "addon-off",
            &Subject::within(kind, "kube-system", name),
            "it does not run where the cluster needs it",
        );
        report.add(finding.seen(gap).fix(case.commands.remedy(&gap.repair(), Remedy::Start)));
    }
    let steps = |steps: &[String]| Vec::from_iter(steps.iter().map(|step| format!("still to do: {step}")));
    let finding = match (&own.unfinished, &case.file_drift) {
        (Some((what, hint)), _) => {
            Finding::proved("unfinished", &subject, what).seen("its record says so").fix(Fix::advice(hint))
        }
        (_, Some((file, wanted))) if !wanted.is_empty() => {
            let fix = Fix::run("apply the file", line(&["kubewright", "apply", "-f", file, "--name", &subject.name]));
            Finding::proved("drift", &subject, format!("it is not as {file} says")).seen_all(steps(wanted)).fix(fix)
        }
        _ if !own.repairs.is_empty() => {
            let finding =
                Finding::proved("drift", &subject, "parts of it that kubewright made are missing or out of date");
            finding
                .seen_all(steps(&own.repairs))
                .fix(case.commands.remedy("make them again", Remedy::Start))
                .follows(nodes)
        }
        _ => return,
    };
    report.add(finding);
}
