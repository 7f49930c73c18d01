//! kube-proxy's iptables back end. The kubelet's and the CNI plugins' is nft on every node.

use kw_spec::ProxyMode;

use crate::finding::Finding;
use crate::{Facts, Report, Subject};

pub fn check(facts: &Facts, report: &mut Report) {
    // In that mode kube-proxy runs iptables only to clean up.
    if facts.managed.as_ref().is_some_and(|managed| managed.state.spec.network.kube_proxy_mode == ProxyMode::Nftables) {
        return;
    }
    for (node, _) in facts.health.iter().filter(|(_, health)| health.has_legacy_kube_proxy) {
        let cause = "kube-proxy writes legacy iptables rules and the rest of the node nft ones, so Services and \
                     NetworkPolicies may not work";
        let advice = "kube-proxy chooses by the rules that it finds as it starts: turn off whatever writes legacy \
                      rules on the node, such as a firewall or Docker, or move that to nft; then reboot the node";
        let finding = Finding::proved("iptables-backend", &Subject::node(node), cause);
        report.add(
            finding.seen("in kube-proxy's container, /usr/sbin/iptables links to the legacy program").advise(advice),
        );
    }
}
