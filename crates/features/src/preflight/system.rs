//! What a host's kernel and its guards would deny Kubernetes. Each fault says how to put it right.

use kw_spec::{Firewall, ProxyMode, Selinux};

use super::survey::{Survey, Trait};
use crate::prelude::*;

pub fn faults(state: &ClusterState, node: &Node, survey: &Survey) -> Vec<String> {
    let (modules, controllers) = (survey.lacked_modules.join(", "), survey.lacked_controllers.join(", "));
    let enable = match survey.has(Trait::RaspberryPi) {
        true => "add `cgroup_enable=memory` to the line in /boot/firmware/cmdline.txt",
        false => "take `cgroup_disable` out of the kernel's command line",
    };
    let all = [
        (!modules.is_empty(), format!("its kernel cannot load the modules {modules}; {}", how_to_get_modules(survey))),
        (!controllers.is_empty(), format!("its kernel has no cgroup for {controllers}; {enable}, and reboot")),
        (
            state.spec.network.kube_proxy_mode == ProxyMode::Ipvs && !survey.has(Trait::Ipvs),
            "its kernel has no IPVS (ip_vs), which kube-proxy is to use".to_owned(),
        ),
        (
            survey.has(Trait::StrictArp) && state.spec.network.plugin.has_builtin(),
            "its `arp_ignore` would keep pods from their gateway; set net.ipv4.conf.all.arp_ignore and \
             net.ipv4.conf.default.arp_ignore to 1 in /etc/sysctl.d, and run `sysctl --system`"
                .to_owned(),
        ),
        (
            node.system.firewall == Some(Firewall::Ufw) && !survey.has(Trait::Ufw),
            "its ufw is off; allow SSH in it, and run `ufw enable`".to_owned(),
        ),
        (
            survey.has(Trait::FlushingUfw),
            "its ufw would remove Kubernetes' rules at each reload; set MANAGE_BUILTINS=no in /etc/default/ufw".to_owned(),
        ),
        (
            survey.has(Trait::Fapolicyd),
            "its fapolicyd would deny kubewright's programs; stop it, or add rules such as \
             `allow perm=any all : dir=/opt/kubewright/` for that directory, /opt/cni/, /var/lib/kubewright-agent/ and containers"
                .to_owned(),
        ),
    ];
    all.into_iter().filter_map(|(is_so, fault)| is_so.then_some(fault)).collect()
}

/// Without the running kernel's version, a package manager would bring another kernel's.
fn how_to_get_modules(survey: &Survey) -> String {
    let command = match () {
        () if survey.is_of("ubuntu") => {
            "apt-get install --reinstall linux-modules-$(uname -r) linux-modules-extra-$(uname -r)"
        }
        () if survey.is_of("debian") => "apt-get install --reinstall linux-image-$(uname -r)",
        () if survey.is_of("suse") || survey.is_of("sles") => "zypper install kernel-default",
        () => "dnf install kernel-modules-extra-$(uname -r)",
    };
    format!("run `{command}`, or reboot if its kernel was updated, or allow them in /etc/modprobe.d")
}

pub fn stays_enforcing(node: &Node, survey: &Survey) -> bool {
    survey.has(Trait::Selinux) && node.system.selinux != Some(Selinux::Permissive)
}
