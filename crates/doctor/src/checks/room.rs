//! Disk, memory and inotify. Local nodes all have the engine's.

use super::Check;
use crate::finding::{Finding, Fix};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["disk-full", "memory-low", "inotify-limit"], run };

const LEAST_DISK: u64 = 500 << 20;
const LEAST_MEMORY: u64 = 100 << 20;
const SETTING: &str = "/etc/sysctl.d/99-inotify-instances.conf";

fn run(case: &Case, report: &mut Report) {
    let all_inotify: u64 = case.vitals.values().map(|vitals| vitals.inotify_used).sum();
    for (node, vitals) in case.vitals.iter().take(if case.is_local() { 1 } else { usize::MAX }) {
        let (subject, machine, used) = match case.is_local() {
            true => (Subject::part("engine"), "the engine's machine", all_inotify),
            false => (Subject::node(node), &**node, vitals.inotify_used),
        };
        let nodes = || case.vitals.keys().filter(|other| case.is_local() || *other == node).map(Subject::node);
        if let Some(free) = vitals.free_disk.filter(|free| *free < LEAST_DISK) {
            let fix = match case.is_local() {
                true => Fix::run("see what fills it, and remove some", "docker system df"),
                false => {
                    case.commands.on_node("see what fills it, and remove some", node, "du -xhd2 /var | sort -h | tail")
                }
            };
            let finding = Finding::proved("disk-full", &subject, format!("the disk of {machine} is all but full"));
            report.add(
                finding.seen(format!("{} MiB are free under /var/lib/kubelet", free >> 20)).fix(fix).breaks(nodes()),
            );
        }
        if let Some(free) = vitals.free_memory.filter(|free| *free < LEAST_MEMORY) {
            let finding = Finding::proved("memory-low", &subject, format!("{machine} is all but out of memory"));
            let fix = Fix::advice("give it more, or stop other clusters and workloads there");
            report.add(finding.seen(format!("{} MiB are available", free >> 20)).fix(fix).breaks(nodes()));
        }
        if let Some(limit) = vitals.inotify_limit.filter(|limit| used * 10 >= limit * 9) {
            let cause = format!(
                "root on {machine} is running out of inotify instances, which shows as \"too many open files\""
            );
            let fix = Fix::run(
                "raise the limit",
                format!(
                    "echo fs.inotify.max_user_instances={} >{SETTING} && sysctl -p {SETTING}",
                    (limit * 4).max(1024)
                ),
            );
            let finding = Finding::suspected("inotify-limit", &subject, cause)
                .seen(format!("about {used} of {limit} are in use"));
            report.add(finding.fix(fix.on(machine)));
        }
    }
}
