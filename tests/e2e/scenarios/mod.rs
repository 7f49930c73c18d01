//! Every scenario, in the order in which they run.

mod backups;
mod bundles;
mod certificates;
mod changes;
mod commands;
mod company;
mod consent;
mod damage;
mod doctor;
mod engines;
mod every_command;
mod faults;
mod files;
mod fleets;
mod hosts;
mod images;
mod ingress;
mod installed;
mod kind;
pub mod kind_files;
mod life;
mod lima;
mod manual;
mod network;
mod nfs;
mod nfs_kubernetes;
mod nfs_nomad;
mod overlays;
mod packages;
mod policies;
mod registries;
mod restores;
mod runtimes;
mod sources;
mod ssh;
mod storage;
mod sweep;
mod updates;
mod upgrades;

pub use life::SETTINGS_AT_START;

#[derive(Clone, Copy)]
pub enum Needs {
    Nothing,
    /// OpenSSH's client.
    Ssh,
    Engine,
    /// An engine, and more time than the default run can spare.
    Time,
    /// An engine, and a CRI-O bundle.
    Crio,
    /// As `Time`, and other projects' manifests.
    Manifests,
    /// As `Time`, and programs from conda-forge.
    Tools,
    /// Other projects' kind files.
    KindFiles,
    /// As `Time`, and those files.
    KindClusters,
}

use Needs::{Crio, Engine, KindClusters, KindFiles, Manifests, Nothing, Ssh, Time, Tools};

type Scenario = fn() -> anyhow::Result<()>;

pub const ALL: &[(&str, Needs, Scenario)] = &[
    ("cluster-files", Nothing, files::cluster_files),
    ("bad-usage", Nothing, files::bad_usage),
    ("released-state", Nothing, files::released_state),
    ("sealed-state", Nothing, restores::sealed_state),
    ("links-and-completions", Nothing, installed::links_and_completions),
    ("lima-files", Nothing, lima::files),
    ("kind-files", Nothing, kind_files::as_people_save_them),
    ("kind-corpus-verdicts", KindFiles, kind_files::verdicts),
    ("engines-found", Nothing, engines::found),
    ("released-backup", Nothing, backups::released_backup),
    ("released-and-damaged-bundles", Nothing, bundles::released_and_damaged),
    ("overlays-listed", Nothing, overlays::listed),
    ("nfs-usage", Nothing, nfs::bad_usage),
    ("doctor-manifests", Nothing, doctor::files::manifests),
    ("doctor-exports", Nothing, doctor::files::exports),
    ("fleet-of-records", Nothing, fleets::records),
    ("bad-crio-bundles", Nothing, runtimes::bad_bundles),
    ("ssh-config", Ssh, ssh::config),
    ("no-engine", Nothing, faults::no_engine),
    ("every-command-without-an-engine", Nothing, every_command::without_an_engine),
    ("unnamed-delete", Nothing, consent::unnamed_delete),
    ("corrupt-download", Nothing, faults::corrupt_download),
    ("socket-without-permission", Engine, faults::socket_without_permission),
    ("full-disk", Engine, faults::full_disk),
    ("name-taken-on-the-engine", Engine, faults::name_taken),
    ("no-network", Engine, sources::no_network),
    ("bundle-through-registries", Time, bundles::through_registries),
    // These share one cluster.
    ("doctor-healthy", Engine, doctor::health::local),
    ("doctor-bundle", Engine, doctor::health::bundle),
    ("shared-volume", Engine, storage::shared_volume),
    ("pod-network", Engine, network::pod_network),
    ("kubectl-streams", Engine, network::kubectl_streams),
    ("the-outside", Engine, network::the_outside),
    ("network-policies", Engine, policies::table),
    ("network-policies-unenforceable", Time, policies::cannot_enforce),
    ("standard-class", Engine, storage::standard_class),
    ("reclaim-policies", Engine, storage::reclaim_policies),
    ("nfs-local-export", Engine, nfs::local_export),
    ("load-images", Engine, images::load),
    ("reports", Engine, commands::reports),
    ("node-shell", Engine, commands::node_shell),
    ("second-apply", Engine, changes::second_apply),
    ("consent-to-losses", Engine, consent::losses),
    ("silent-damage", Engine, damage::reported_and_repaired),
    ("the-store", Engine, packages::list_prune_and_verify),
    ("renew-certificates", Engine, certificates::renewed),
    ("audit-log", Time, changes::audit_log),
    ("two-admin-machines", Engine, fleets::two_admin_machines),
    ("two-clusters", Engine, commands::two_clusters),
    ("repair", Engine, changes::repair),
    ("edited-file", Engine, changes::edited_file),
    ("local-registry", Engine, registries::local),
    // These make their own.
    ("killed-and-resumed", Engine, life::killed_and_resumed),
    ("stop-prune-start-delete", Engine, life::stop_prune_start_delete),
    ("nothing-is-lost", Engine, restores::nothing_is_lost),
    ("local-control-planes", Time, life::local_control_planes),
    ("kind-guide", Engine, kind::guide),
    ("nfs-driver", Engine, nfs::driver),
    ("crio-and-back", Crio, runtimes::there_and_back),
    ("crio-on-hosts", Crio, runtimes::on_hosts),
    ("ssh-logins-and-checks", Engine, hosts::logins_and_checks),
    ("ssh-empty-store", Engine, faults::empty_store),
    ("ssh-keys-and-proxies", Engine, ssh::keys_and_proxies),
    ("ssh-firewalls", Engine, hosts::firewalls),
    ("ssh-highly-available", Engine, lima::highly_available),
    // These share one cluster on hosts.
    ("site-doctor", Time, doctor::health::on_hosts),
    ("site-upgrade", Engine, upgrades::under_load),
    ("site-update", Time, updates::packages_and_proxies),
    ("site-expired-certificates", Time, certificates::expired),
    ("site-import", Engine, backups::import_trusts_no_node),
    ("site-restore", Engine, backups::lost_control_planes),
    // These are slow.
    ("upgrade-killed-and-resumed", Time, upgrades::killed_and_resumed),
    ("upgrade-keeps-dns", Time, upgrades::dns_stays_up),
    ("fault-sweep", Time, sweep::sweep),
    ("versions-to-1.25", Time, upgrades::versions_to_1_25),
    ("versions-from-1.26", Time, upgrades::versions_from_1_26),
    ("walk-from-1.21", Time, upgrades::walk_from_1_21),
    ("walk-from-1.29", Time, upgrades::walk_from_1_29),
    ("failed-restores", Time, restores::failures_are_taken_back),
    ("every-command-local", Time, every_command::local),
    ("every-command-on-hosts", Time, every_command::on_hosts),
    ("local-restore", Time, backups::local),
    ("registry-outlasts-its-first-node", Time, registries::outlasts_its_first_node),
    ("registry-closed-to-strangers", Time, registries::closed_to_strangers),
    ("upstream-source", Time, sources::upstream),
    ("upstream-private-registry", Time, sources::private_registry),
    ("overlays-accepted", Manifests, overlays::accepted),
    ("air-gapped-local", Time, bundles::air_gapped_local),
    ("air-gapped-hosts", Time, bundles::air_gapped_hosts),
    ("bundle-memory", Time, bundles::memory),
    ("lima-walk-through", Time, manual::walk_through),
    ("nfs-on-kubernetes", Time, nfs_kubernetes::pods),
    ("nfs-on-nomad", Tools, nfs_nomad::story),
    ("database", Tools, storage::database),
    ("postgresql", Tools, doctor::storage::postgresql),
    ("doctor-durability", Time, doctor::storage::durability),
    ("doctor-workloads", Time, doctor::workloads::faults),
    ("doctor-cluster", Time, doctor::cluster::faults),
    ("doctor-nfs", Time, doctor::nfs::server),
    ("doctor-speed", Time, doctor::health::speed),
    ("kind-restarts", Time, kind::restarts),
    ("kind-habits", Time, kind::habits),
    ("kind-at-once", Time, kind::at_once),
    ("subnet-and-port-taken", Time, kind::choices_taken),
    ("kind-corpus-boots", KindClusters, kind_files::boots),
    ("ingress-access", Time, ingress::access_control),
    ("ingress-access-on-1.21", Time, ingress::access_control_on_the_oldest),
    ("ingress-on-hosts", Time, ingress::on_hosts),
    ("company-network", Time, company::proxy_and_authority),
    ("installed", Time, installed::every_way),
    ("engine-podman", Time, engines::podman),
    ("engine-apart", Time, engines::apart),
    ("engine-cgroup-v2", Time, engines::cgroup_v2),
    ("ssh-noisy-login", Time, ssh::noisy_login),
    ("ssh-dnf-and-zypper", Time, hosts::dnf_and_zypper),
    ("ssh-virtual-machine", Time, hosts::virtual_machine),
    ("debian-root-on-the-engine", Time, images::debian_root_on_the_engine),
];
