//! Two files that define one static pod.

use super::Check;
use crate::commands::line;
use crate::finding::Finding;
use crate::objects::Kind;
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["static-pod-twins"], run };

const FOLDER: &str = "/etc/kubernetes/manifests";

fn run(case: &Case, report: &mut Report) {
    for (node, running) in case.running() {
        for (pod, mut files) in running.twins.clone() {
            files.sort_by_key(|file| (*file != format!("{pod}.yaml"), file.len()));
            let ([kept, copy], name) = (files, format!("{pod}-{}", node.node.name));
            let cause = format!("both {kept} and {copy} define it, and the kubelet may run either");
            let script = line(&["mv", "--backup=numbered", &format!("{FOLDER}/{copy}"), "/etc/kubernetes/"]);
            let fix = case.commands.on_node("move the copy out of that folder", node.node.name.as_str(), &script);
            let finding = Finding::proved("static-pod-twins", &Subject::new("static-pod", &name), cause);
            let finding = finding.seen(format!("the kubelet reads every file in {FOLDER}, whatever its ending"));
            report.add(finding.fix(fix).breaks([Kind::Pod.subject("kube-system", &name), Subject::part(&pod)]));
        }
    }
}
