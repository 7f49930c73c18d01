//! The packet rules, routes and links that a reset removes. Any may be absent.

use std::path::Path;

use super::ResetHost;
use crate::node::sys::{Run, tool};

/// How the chains begin that kube-proxy, the kubelet and the CNI plugins make.
const MADE: [&str; 4] = ["KUBE-", "CNI-", "WEAVE", "cali-"];

fn is_made(chain: &str) -> bool {
    MADE.iter().any(|start| chain.starts_with(start))
}

pub fn undo(programs: &Path, reset: &ResetHost, has_other_cni: bool) {
    for family in ["iptables", "ip6tables"] {
        let saved = tool(programs, &format!("{family}-save")).printed();
        let _ = tool(programs, &format!("{family}-restore")).arg("--noflush").feed(emptying(&saved).as_bytes());
        for table in ["filter", "nat", "mangle", "raw"] {
            let rules = tool(programs, family).args(["-t", table, "-S"]).printed();
            for chain in rules.lines().filter_map(|line| line.strip_prefix("-N ")).filter(|chain| is_made(chain)) {
                tool(programs, family).args(["-t", table, "-X", chain]).succeeds();
            }
        }
    }
    let run = |program, words: &str| drop(tool(programs, program).args(words.split(' ')).run());
    for table in ["inet kubewright", "ip kubewright", "inet kubewright-policy", "ip kube-proxy", "ip6 kube-proxy"] {
        run("nft", &format!("delete table {table}"));
    }
    run("ip", "route flush proto 107");
    run("ip", &format!("route delete unreachable {}", reset.pod_cidr));
    run("ip", &format!("route delete {} metric 4096", reset.service_cidr));
    run("ip", "link delete kubewright0");
    run("ip", "address delete 169.254.20.53/32 dev lo");
    if has_other_cni {
        for table in ["ip calico", "ip6 calico", "arp calico-arp"] {
            run("nft", &format!("delete table {table}"));
        }
        run("ip", &format!("route flush proto bird root {}", reset.pod_cidr));
        ["address flush dev tunl0", "link delete weave", "link delete vethwe-bridge"]
            .into_iter()
            .for_each(|words| run("ip", words));
    }
}

/// Input for `iptables-restore --noflush` that empties those chains, and deletes the jumps to them.
fn emptying(saved: &str) -> String {
    let change = |line: &str| match (line.strip_prefix("-A "), line.strip_prefix(':')) {
        (Some(rule), _) => (!is_made(rule) && rule.split(" -j ").skip(1).any(is_made)).then(|| format!("-D {rule}\n")),
        (_, Some(chain)) => Some(format!(":{} -\n", chain.split(' ').next().filter(|name| is_made(name))?)),
        _ => (line.starts_with('*') || line == "COMMIT").then(|| format!("{line}\n")),
    };
    saved.lines().filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operators_rules_and_policies_stay() {
        let saved = "# comment\n*filter\n:INPUT DROP [0:0]\n:MINE - [0:0]\n:KUBE-A - [0:0]\n-A INPUT -j MINE\n\
            -A INPUT -m comment --comment \"a b\" -j KUBE-A\n-A KUBE-A -j KUBE-B\n-A MINE -j ACCEPT\nCOMMIT\n";
        assert_eq!(emptying(saved), "*filter\n:KUBE-A -\n-D INPUT -m comment --comment \"a b\" -j KUBE-A\nCOMMIT\n");
    }
}
