//! etcd's space and its quorum, as its members tell them.

use kw_host::Command;

use super::Check;
use crate::fields::{Fields, some_of};
use crate::finding::{Finding, Fix};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["etcd-space", "etcd-quorum", "etcd-member"], run };

fn run(case: &Case, report: &mut Report) {
    let (subject, vitals) = (Subject::part("etcd"), |node: &Subject| case.vitals.get(&node.name));
    let status = |node: &Subject| vitals(node)?.etcd.as_ref();
    let full = case.running().find_map(|(node, running)| {
        let status = status(&Subject::node(&node.node.name))?;
        Some((node, running, status, *status.words("errors").iter().find(|error| error.contains("NOSPACE"))?))
    });
    if let Some((node, running, status, alarm)) = full {
        let (client, revision) = (Command::new("env").args(&running.etcdctl), status.at("header.revision"));
        let script = format!(
            "{client} compact --physical {revision}; {client} defrag --cluster --command-timeout=5m && {client} alarm disarm"
        );
        let fix = case.commands.on_node("drop its history, and clear the alarm", node.node.name.as_str(), &script);
        let finding = Finding::proved("etcd-space", &subject, "it has outgrown its quota, and takes no writes");
        let finding =
            finding.seen(alarm).seen(format!("its file has {} MiB", status.number("dbSize").unwrap_or_default() >> 20));
        report.add(finding.fix(fix.costs("each member pauses while its file is rewritten")));
    }

    // A node that runs, and that we could not look into, may be well.
    let is_unseen =
        |node: &Subject| vitals(node).is_none() && case.running().any(|(own, _)| own.node.name.as_str() == node.name);
    let (members, down): (Vec<_>, Vec<_>) = (
        case.control_planes().collect(),
        case.control_planes().filter(|node| status(node).is_none() && !is_unseen(node)).collect(),
    );
    let words =
        |node: &Subject| vitals(node).and_then(|vitals| vitals.last_words.get("etcd")).cloned().unwrap_or_default();
    let has_no_leader = members
        .iter()
        .filter_map(status)
        .any(|status| status.number("leader").is_none_or(|id| id == 0) && !status["leader"].is_u64());
    if case.api_fault.is_some() && !members.is_empty() && (down.len() * 2 >= members.len() || has_no_leader) {
        let seen = format!("it has no quorum: {} of its {} members answer", members.len() - down.len(), members.len());
        let finding = Finding::symptom("etcd-quorum", &subject, seen)
            .seen_all(down.iter().flat_map(words))
            .follows(down)
            .follows(members);
        return report.add(
            finding.fix(Fix::advice("bring its members back; if they are lost, `kubewright restore --from FILE`")),
        );
    }
    for node in down {
        let finding = Finding::symptom("etcd-member", &Subject::new("etcd-member", &node.name), "it does not answer");
        let others = some_of(members.iter().filter(|other| status(other).is_some()).map(|other| &other.name));
        let fix =
            case.commands.on_node("see its log", &node.name, "tail -n 30 /var/log/pods/kube-system_etcd-*/etcd/*.log");
        report.add(
            finding.seen(format!("the members that do: {others}")).seen_all(words(&node)).fix(fix).follows([node]),
        );
    }
}
