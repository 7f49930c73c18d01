//! What makes a host unfit to be a node. Each fault is a sentence about "it".

use std::net::Ipv4Addr;

use kw_packages::Architecture;
use kw_spec::{PROXY_PORT, Source};

use super::survey::Survey;
use crate::prelude::*;

const FAMILIES: [&str; 7] = ["debian", "ubuntu", "rhel", "fedora", "centos", "suse", "sles"];
/// Past this, tokens and leases that one host writes look expired, or not yet valid, to another.
const MAX_CLOCK_SKEW: i64 = 30;

pub fn of_host(state: &ClusterState, node: &Node, survey: &Survey) -> Vec<String> {
    let mut faults: Vec<String> = survey.lacks.iter().map(|program| format!("it has no {program}")).collect();
    faults.extend(super::system::faults(state, node, survey));
    faults.extend(of_architecture(state, node, &survey.architecture));
    let mut fault = |is_so: bool, words: String| faults.extend(is_so.then_some(words));
    let Survey { distribution, cpus, memory_mib, clock_skew, .. } = survey;
    fault(
        !FAMILIES.iter().any(|family| survey.is_of(family)),
        format!("its distribution ({distribution}) is not of the Debian, RHEL or SUSE family"),
    );
    // A control plane's figures are kubeadm's own.
    let (least_cpus, least_memory) = if node.role == Role::ControlPlane { (2, 1700) } else { (1, 700) };
    fault(*cpus < least_cpus, format!("it has {cpus} CPU, and a {} needs {least_cpus}", node.role));
    fault(
        *memory_mib < least_memory,
        format!("it has {memory_mib} MiB of memory, and a {} needs {least_memory}", node.role),
    );
    for (dir, free) in &survey.free_mib {
        let least = if dir == "/opt" { 1024 } else { 2048 };
        fault(*free < least, format!("{dir} has {free} MiB free, and needs {least}"));
    }
    for dir in &survey.no_exec {
        fault(true, format!("{dir} is mounted noexec, and programs must run from there"));
    }
    fault(
        clock_skew.abs() > MAX_CLOCK_SKEW,
        format!("its clock differs from this machine's by {} s", clock_skew.abs()),
    );

    match &survey.member_of {
        // It left this very cluster while it was dead, and is reset before it joins again.
        Some(member) if *member == state.membership() => return faults,
        Some(member) => {
            let name = member.split(' ').next().unwrap_or_default();
            fault(true, format!("it already belongs to another cluster, named {name}"));
            return faults;
        }
        None => {}
    }
    fault(
        !survey.kubernetes.is_empty(),
        format!("it already belongs to a cluster: it has {}", survey.kubernetes.join(", ")),
    );
    fault(
        !survey.runtimes.is_empty(),
        format!(
            "it has a container runtime that kubewright did not install, and would break: {}",
            survey.runtimes.join(", ")
        ),
    );
    fault(!survey.occupied.is_empty(), format!("it has files in {}, which must be empty", survey.occupied.join(", ")));
    let registry = state.spec.addons.registry.as_ref().map(|addon| addon.port());
    let of_control_plane = [state.spec.api_server_port(), 2379, 2380, 2381, 10257, 10259].into_iter().chain(registry);
    let ports = [PROXY_PORT, crate::cni::NETWORK_HEALTH_PORT, 10248, 10249, 10250, 10256]
        .into_iter()
        .chain(of_control_plane.filter(|_| node.role == Role::ControlPlane));
    for port in ports {
        fault(survey.listening.contains(&port), format!("its port {port} is in use"));
    }
    let network = &state.spec.network;
    for (what, subnet) in [("pod", network.pod_subnet), ("service", network.service_subnet)] {
        for route in survey.routes.iter().filter(|route| route.prefix_len() >= 8) {
            fault(
                route.contains(&subnet) || subnet.contains(route),
                format!("the {what} subnet {subnet} overlaps its route to {route}"),
            );
        }
    }
    faults
}

/// A host of the other architecture gets a twin of the cluster's packages, which comes from upstream.
fn of_architecture(state: &ClusterState, node: &Node, machine: &str) -> Option<String> {
    let Ok(own) = Architecture::of_machine(machine) else {
        return Some(format!("its processor is {machine}, and neither amd64 nor arm64"));
    };
    let (name, version) = (&state.spec.name, state.spec.kubernetes_version);
    let obstacle = if own == state.architecture {
        return None;
    } else if node.role == Role::ControlPlane && state.source() == Source::Catalog {
        "control planes can differ only with the package source `upstream`, which has the same etcd for both".to_owned()
    } else if state
        .packages
        .as_ref()
        .is_some_and(|packages| !packages.has_policy_plugin || !packages.has_ingress_filter)
    {
        format!(
            "the cluster must first get today's agent, with `kubewright upgrade apply -v {version} --reinstall {name}`"
        )
    } else {
        state.unfinished_rollout()?
    };
    Some(format!("it is {own} and the cluster is {}: {obstacle}", state.architecture))
}

pub fn of_address(address: Ipv4Addr, survey: &Survey) -> Option<String> {
    if !survey.addresses.contains(&address) || address.is_loopback() {
        return Some(format!("{address} is not one of its addresses"));
    }
    survey
        .secondary_addresses
        .contains(&address)
        .then(|| format!("{address} is a secondary address, which may float to another host; use its own"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    const FIT: &str = "time 1000\nhostname a\narchitecture x86_64\ndistribution rocky rhel fedora\ncpus 2\nmemory 4000000\n\
                       free /opt 9000\nroute 000200C0 00FFFFFF\nroute 00000000 00000000\nlistening 0016\nsource 0B0200C0\n";

    fn faults(more: &str) -> Vec<String> {
        let state = testing::state(1, 0);
        of_host(&state, &state.spec.nodes[0], &Survey::parse(&format!("{FIT}{more}"), 999, 1001))
    }

    #[test]
    fn each_unfitness_is_one_sentence() {
        assert_eq!(faults(""), [""; 0]);
        assert_eq!(Survey::parse(FIT, 0, 0).own_address, Some(Ipv4Addr::new(192, 0, 2, 11)));
        for (line, words) in [
            ("time 1100", "differs from this machine's by 99 s"),
            ("time 900", "by 99 s"),
            ("distribution arch", "(arch) is not"),
            ("architecture riscv64", "processor is riscv64"),
            ("architecture aarch64", "only with the package source `upstream`"),
            (
                "no-module nft_compat\nno-module xt_comment",
                "nft_compat, xt_comment; run `dnf install kernel-modules-extra-$(uname -r)`",
            ),
            ("no-cgroup memory\nhas raspberry-pi", "add `cgroup_enable=memory`"),
            ("has strict-arp", "arp_ignore"),
            ("has ufw\nhas flushing-ufw", "MANAGE_BUILTINS=no"),
            ("has fapolicyd", "dir=/opt/kubewright/"),
            ("cpus 1", "needs 2"),
            ("memory 1000000", "976 MiB of memory"),
            ("free /var/lib 100", "/var/lib has 100 MiB free"),
            ("noexec /opt", "/opt is mounted noexec"),
            ("occupied /var/lib/kubelet", "must be empty"),
            ("listening 192B", "port 6443"),
            ("route 0005F40A 00FFFFFF", "overlaps its route to 10.244.5.0/24"),
            ("member shop 1234", "another cluster, named shop"),
            ("runtime docker.service", "docker.service"),
        ] {
            let found = faults(line);
            assert!(found.len() == 1 && found[0].contains(words), "{line}: {found:?}");
        }
    }
}
