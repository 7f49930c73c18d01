//! Free disk, memory and inotify instances. Local nodes all share those of the container engine's machine.

use crate::finding::{Finding, Fix};
use crate::{Facts, Report, Subject};

const MIN_DISK: u64 = 500 << 20;
const MIN_MEMORY: u64 = 100 << 20;
const SYSCTL: &str = "/etc/sysctl.d/99-inotify-instances.conf";

pub fn check(facts: &Facts, report: &mut Report) {
    let all_inotify: u64 = facts.health.values().map(|health| health.inotify_used).sum();
    for (node, health) in facts.health.iter().take(if facts.is_local() { 1 } else { usize::MAX }) {
        let (subject, machine, used) = match facts.is_local() {
            true => (Subject::component("engine"), "the container engine's machine", all_inotify),
            false => (Subject::node(node), &**node, health.inotify_used),
        };
        let nodes = || facts.health.keys().filter(|other| facts.is_local() || *other == node).map(Subject::node);
        if let Some(free) = health.free_disk.filter(|free| *free < MIN_DISK) {
            let advice = "see what fills the disk, and free some space";
            let fix = match facts.is_local() {
                true => Fix::run(advice, "docker system df"),
                false => facts.commands.on_node(advice, node, "du -xhd2 /var | sort -h | tail"),
            };
            let finding = Finding::proved("disk-full", &subject, format!("the disk of {machine} is almost full"))
                .seen(format!("{} MiB are free under /var/lib/kubelet", free >> 20));
            report.add(finding.fix(fix).affects(nodes()));
        }
        if let Some(free) = health.free_memory.filter(|free| *free < MIN_MEMORY) {
            let finding = Finding::proved("memory-low", &subject, format!("{machine} is almost out of memory"))
                .seen(format!("{} MiB are available", free >> 20));
            report.add(finding.advise("add memory, or stop other clusters and workloads there").affects(nodes()));
        }
        if let Some(limit) = health.inotify_limit.filter(|limit| used * 10 >= limit * 9) {
            let cause = format!("root on {machine} is running out of inotify instances (\"too many open files\")");
            let setting = format!("fs.inotify.max_user_instances={}", (limit * 4).max(1024));
            let fix =
                Fix::run("raise the limit", format!("echo {setting} >{SYSCTL} && sysctl -p {SYSCTL}")).on(machine);
            let finding = Finding::suspected("inotify-limit", &subject, cause);
            report.add(finding.seen(format!("about {used} of {limit} are in use")).fix(fix));
        }
    }
}
