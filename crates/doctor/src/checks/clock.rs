//! Nodes' clocks, against this machine's.

use super::Check;
use crate::finding::{Finding, Fix};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["clock-skew"], run };

const MOST_SECONDS: i64 = 10;

fn run(case: &Case, report: &mut Report) {
    let off: Vec<_> = case.vitals.iter().filter(|(_, vitals)| vitals.seconds_ahead.abs() > MOST_SECONDS).collect();
    let words = |ahead: i64| format!("{} s {}", ahead.abs(), if ahead > 0 { "ahead of" } else { "behind" });
    let agree =
        |pair: &[(_, &crate::case::Vitals)]| (pair[0].1.seconds_ahead - pair[1].1.seconds_ahead).abs() <= MOST_SECONDS;
    if let Some((_, first)) = off.first().filter(|_| off.len() == case.vitals.len() && off.windows(2).all(agree)) {
        let cause = format!("the nodes' clocks are all {} this machine's", words(first.seconds_ahead));
        let advice = match case.is_local() {
            true => "restart the engine's virtual machine, whose clock stops while its host sleeps",
            false => "set this machine's clock, or give the hosts a time server",
        };
        return report.add(
            Finding::proved("clock-skew", &Subject::part("clock"), cause)
                .seen("`date` on each node")
                .fix(Fix::advice(advice)),
        );
    }
    for (node, vitals) in off {
        let cause = format!("the clock of {node} is {} this machine's", words(vitals.seconds_ahead));
        let fix = case.commands.on_node("let it follow a time server", node, "timedatectl set-ntp true");
        report.add(
            Finding::proved("clock-skew", &Subject::new("clock", node), cause).seen("`date` on that node").fix(fix),
        );
    }
}
