//! Nodes' clocks, compared with this machine's.

use crate::finding::Finding;
use crate::{Facts, Report, Subject};

const MAX_SECONDS: i64 = 10;

pub fn check(facts: &Facts, report: &mut Report) {
    let skewed = Vec::from_iter(facts.clock_skew.iter().filter(|(_, ahead)| ahead.abs() > MAX_SECONDS));
    let skew =
        |&ahead: &i64| format!("{} s {} this machine's", ahead.abs(), if ahead > 0 { "ahead of" } else { "behind" });
    let nodes_agree = skewed.windows(2).all(|pair| (pair[0].1 - pair[1].1).abs() <= MAX_SECONDS);
    if let Some((_, ahead)) = skewed.first().filter(|_| skewed.len() == facts.clock_skew.len() && nodes_agree) {
        let cause = format!("the nodes' clocks are all {}", skew(ahead));
        let advice = match facts.is_local() {
            true => "restart the container engine's virtual machine, whose clock stops while its host sleeps",
            false => "set this machine's clock, or configure NTP on the hosts",
        };
        let finding = Finding::proved("clock-skew", &Subject::component("clock"), cause);
        return report.add(finding.seen("the time on each node").advise(advice));
    }
    for (node, ahead) in skewed {
        let cause = format!("the clock of {node} is {}", skew(ahead));
        let finding = Finding::proved("clock-skew", &Subject::new("clock", node), cause).seen("the time on that node");
        report.add(finding.fix(facts.commands.on_node("turn on NTP", node, "timedatectl set-ntp true")));
    }
}
