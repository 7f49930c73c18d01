//! etcd's space and quorum, as its members report them.

use kw_host::Command;

use crate::fields::{Fields, short_list};
use crate::finding::Finding;
use crate::{Facts, Report, Subject};

pub fn space(facts: &Facts, report: &mut Report) {
    report.add(facts.running_nodes().find_map(|(node, running)| {
        let (node, client) = (node.node.name.as_str(), Command::new("env").args(&running.etcdctl));
        let status = facts.etcd.get(node)?;
        let alarm = status.strings("errors").into_iter().find(|error| error.contains("NOSPACE"))?;
        let compact = format!("{client} compact --physical {}", status.at("header.revision"));
        let script = format!("{compact}; {client} defrag --cluster --command-timeout=5m && {client} alarm disarm");
        let fix = facts.commands.on_node("compact and defragment etcd, and clear the alarm", node, &script);
        let finding =
            Finding::proved("etcd-space", &Subject::component("etcd"), "etcd is over its quota, and rejects writes")
                .seen(alarm)
                .seen(format!("its database has {} MiB", status.number("dbSize").unwrap_or_default() >> 20));
        Some(finding.fix(fix.costs("each member pauses while its database is rewritten")))
    }));
}

pub fn members(facts: &Facts, report: &mut Report) {
    // A running node that could not be examined may be healthy.
    let is_unknown = |node: &str| !facts.health.contains_key(node) && facts.running(node).is_some();
    let is_down = |node: &Subject| !facts.etcd.contains_key(&node.name) && !is_unknown(&node.name);
    let (members, down) =
        (Vec::from_iter(facts.control_planes()), Vec::from_iter(facts.control_planes().filter(is_down)));
    let log =
        |node: &Subject| facts.health.get(&node.name).and_then(|it| it.log_tails.get("etcd")).into_iter().flatten();
    let has_no_leader = facts
        .etcd
        .values()
        .any(|status| status.number("leader").is_none_or(|id| id == 0) && !status["leader"].is_u64());
    if facts.api_error.is_some() && !members.is_empty() && (down.len() * 2 >= members.len() || has_no_leader) {
        let seen = format!("etcd has no quorum: {} of {} members answer", members.len() - down.len(), members.len());
        let finding = Finding::symptom("etcd-quorum", &Subject::component("etcd"), seen)
            .seen_all(down.iter().flat_map(log))
            .advise("bring its members back; if they are lost, run `kubewright restore --from FILE`");
        return report.add(finding.caused_by(down).caused_by(members));
    }
    for node in down {
        let tail = "tail -n 30 /var/log/pods/kube-system_etcd-*/etcd/*.log";
        let finding = Finding::symptom("etcd-member", &Subject::new("etcd-member", &node.name), "it does not answer")
            .seen(format!("the members that answer: {}", short_list(facts.etcd.keys())))
            .seen_all(log(&node));
        report.add(finding.fix(facts.commands.on_node("read its log", &node.name, tail)).caused_by([node]));
    }
}
