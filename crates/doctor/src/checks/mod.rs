//! Every check: a pure function that adds findings to a report.

mod api;
mod capacity;
mod certificates;
mod clock;
mod conditions;
mod crashes;
mod dns;
mod drift;
mod durability;
mod etcd;
mod exports;
mod fs_group;
mod images;
mod ingress;
mod iptables;
mod machine;
mod manifests;
mod mounts;
mod nfs;
mod nodes;
mod nomad;
mod paths;
mod pod_network;
mod pods;
mod ports;
mod provisioning;
mod pvcs;
mod removed_apis;
mod scheduling;
mod services;
mod static_pods;
#[cfg(test)]
mod tests;

use crate::facts::Facts;
use crate::report::Report;

type Check = fn(&Facts, &mut Report);

/// Each check, with the ids of its findings. The ids are a public interface, and the manual lists them.
///
/// A finding can only be the symptom of an earlier one, so causes come first.
const ALL: &[(Check, &str)] = &[
    (machine::check, "engine-down port-in-use subnet-overlap proxy-in-the-way"),
    (capacity::check, "disk-full memory-low inotify-limit"),
    (clock::check, "clock-skew"),
    (certificates::damage, "file-damaged admins-revoked"),
    (certificates::expiry, "certificate-expired certificate-expiring"),
    (nodes::check, "node-stopped node-unreachable service-stopped forwarding-off"),
    (static_pods::check, "static-pod-twins"),
    (ports::check, "port-blocked"),
    (etcd::space, "etcd-space"),
    (etcd::members, "etcd-quorum etcd-member"),
    (api::check, "api-refuses api-down"),
    (conditions::check, "version-skew node-pressure no-pod-network node-not-ready"),
    (drift::check, "unfinished addon-off drift"),
    (iptables::check, "iptables-backend"),
    (pod_network::check, "pod-network mtu"),
    (
        pvcs::check,
        "volume-released volume-taken claim-access-mode claim-size claim-volume-mode claim-selector \
        volume-node-affinity",
    ),
    (provisioning::check, "claim-class claim-no-volume claim-refused claim-pending"),
    (scheduling::check, "claim-missing node-selector node-cordoned taint resources spread pod-unschedulable"),
    (paths::check, "path-not-shared path-missing"),
    (mounts::check, "nfs-service-name nfs-no-client nfs-statd nfs-stale nfs-mount"),
    (images::pulls, "image-not-loaded image-architecture registry-authority registry-login image-missing image-pull"),
    (images::executables, "image-architecture"),
    (fs_group::check, "volume-fs-group"),
    (
        crashes::check,
        "nfs-stale volume-full volume-read-only volume-not-writable volume-chown volume-no-direct-io volume-no-locks \
        volume-not-empty",
    ),
    (pods::check, "pod-out-of-memory pod-settings pod-crashing pod-not-ready pods-refused"),
    (dns::check, "dns-off service-rules dns-failing"),
    (services::check, "service-selector service-port-name service-no-endpoints"),
    (
        ingress::check,
        "ingress-host-port ingress-class ingress-refused ingress-certificate ingress-service ingress-port \
        service-target-port ingress-down",
    ),
    (durability::check, "volume-not-durable"),
    (removed_apis::check, "api-removed"),
    (
        manifests::check,
        "volume-node-affinity nfs-service-name workload-selector mount-without-volume resources claim-shared \
        node-selector",
    ),
    (exports::check, "exports-space exports-option exports-everyone nfs-read-only nfs-root-squashed"),
    (
        nfs::check,
        "nfs-service-name nfs-unreachable nfs-no-export nfs-client-refused nfs-read-only nfs-root-squashed nfs-statd \
        nfs-stale",
    ),
    (nomad::check, "nomad-unprivileged nomad-plugin"),
];

impl Facts {
    pub fn report(&self) -> Report {
        let mut report = Report { skipped: self.skipped.clone(), ..Report::default() };
        for (check, ids) in ALL {
            let before = report.findings.len();
            check(self, &mut report);
            debug_assert!(report.findings[before..].iter().all(|finding| ids.split(' ').any(|id| id == finding.id)));
        }
        report.arrange(&self.focus, self.is_booting());
        report
    }
}
