//! Two files that define the same static pod.

use crate::commands::shell;
use crate::finding::Finding;
use crate::k8s::Kind;
use crate::{Facts, Report, Subject};

const DIRECTORY: &str = "/etc/kubernetes/manifests";

pub fn check(facts: &Facts, report: &mut Report) {
    for (node, running) in facts.running_nodes() {
        for (pod, mut files) in running.twins.clone() {
            files.sort_by_key(|file| (*file != format!("{pod}.yaml"), file.len()));
            let ([kept, copy], name) = (files, format!("{pod}-{}", node.node.name));
            let cause = format!("both {kept} and {copy} define this pod, and the kubelet may run either");
            let script = shell(&["mv", "--backup=numbered", &format!("{DIRECTORY}/{copy}"), "/etc/kubernetes/"]);
            let finding = Finding::proved("static-pod-twins", &Subject::new("static-pod", &name), cause)
                .seen(format!("the kubelet reads every file in {DIRECTORY}, whatever its extension"))
                .fix(facts.commands.on_node("move the copy out of that directory", node.node.name.as_str(), &script));
            report.add(finding.affects([Kind::Pod.subject("kube-system", &name), Subject::component(&pod)]));
        }
    }
}
