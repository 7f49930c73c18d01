//! The flags, feature gates and cgroups that newer minors no longer take. A program that is given one does not start.

use std::sync::LazyLock;

use kw_cluster::release;
use kw_spec::{Minor, ProxyMode};

use crate::control_plane::{self, Manifests};
use crate::kubeadm::{self, Registration};
use crate::prelude::*;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Removals {
    gates: Vec<String>,
    locked_on: Vec<String>,
    locked_off: Vec<String>,
    /// By program.
    flags: BTreeMap<String, Vec<String>>,
    cgroup_v1: bool,
    note: Option<String>,
}

type Table = BTreeMap<Minor, Removals>;

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let source = kw_spec::yaml::Source::new("removals.yaml", include_bytes!("removals.yaml"));
    source.and_then(|source| source.parse()).expect("a test parses the table")
});

enum Setting {
    Flag { program: String, name: String },
    Gate { name: String, is_on: bool },
}

impl Setting {
    /// A flag, and the gates that it lists.
    fn of_flag(program: &str, name: &str, value: &str) -> Vec<Self> {
        let gates = value.split(',').filter(|_| name == "feature-gates" && program != "etcd");
        let gates = gates.filter_map(|gate| gate.split_once('=')).map(|(name, value)| Self::Gate {
            name: name.trim().to_owned(),
            is_on: value.trim().starts_with(['t', 'T', '1']),
        });
        gates.chain([Self::Flag { program: program.to_owned(), name: name.replace('_', "-") }]).collect()
    }

    fn of_document(document: &Value) -> Vec<Self> {
        let gates = document["featureGates"].as_object().into_iter().flatten();
        gates.map(|(name, value)| Self::Gate { name: name.clone(), is_on: *value == true }).collect()
    }

    fn fault(&self, version: Version) -> Option<String> {
        TABLE.range(..=version.line()).rev().find_map(|(minor, removed)| match self {
            Self::Flag { program, name } => {
                let is_it = |own: &String| own.strip_suffix('*').map_or(own == name, |start| name.starts_with(start));
                removed
                    .flags
                    .get(program)?
                    .iter()
                    .any(is_it)
                    .then(|| format!("{program}'s --{name} is gone from {minor}"))
            }
            Self::Gate { name, .. } if removed.gates.contains(name) => {
                Some(format!("the feature gate {name} is gone from {minor}"))
            }
            Self::Gate { name, is_on } => {
                let locked = if *is_on { &removed.locked_off } else { &removed.locked_on };
                locked.contains(name).then(|| format!("the feature gate {name} is always {} from {minor}", !is_on))
            }
        })
    }
}

fn refuse(settings: Vec<Setting>, version: Version, place: &str, hint: &str) -> Result<()> {
    let faults: BTreeSet<String> = settings.iter().filter_map(|setting| setting.fault(version)).collect();
    if faults.is_empty() {
        return Ok(());
    }
    let faults = Vec::from_iter(faults).join("\n");
    Err(Error::refused(format!("Kubernetes {version} would not start with {place}:\n{faults}"), hint))
}

/// What the cluster's file sets, in its fields or by its patches.
pub fn check_settings(state: &ClusterState, version: Version) -> Result<()> {
    let (packages, facts) = (&PackageSet::stand_in(version, state.architecture), &Facts::default());
    let cluster = kubeadm::patched_cluster(state, packages).document;
    let mut settings = Setting::of_document(&cluster);
    settings.extend(Setting::of_document(&kubeadm::patched_proxy(state).document));
    for (program, section) in [
        ("kube-apiserver", &cluster["apiServer"]),
        ("kube-controller-manager", &cluster["controllerManager"]),
        ("kube-scheduler", &cluster["scheduler"]),
        ("etcd", &cluster["etcd"]["local"]),
    ] {
        for flag in section["extraArgs"].as_array().into_iter().flatten() {
            let [name, value] = ["name", "value"].map(|key| flag[key].as_str().unwrap_or_default());
            settings.extend(Setting::of_flag(program, name, value));
        }
    }
    for node in &state.spec.nodes {
        settings.extend(Setting::of_document(
            &kubeadm::patched_kubelet(&NodeView { state, packages, node, facts }).document,
        ));
        let flags = Registration::of(state, node).flags;
        settings.extend(flags.iter().flat_map(|(name, value)| Setting::of_flag("kubelet", name, value)));
    }
    refuse(settings, version, "these settings", "take them out of the cluster's file, or name an older Kubernetes")
}

/// What an operator has added to a control plane's static pods.
pub fn check_edits(manifests: &Manifests, host: &str, version: Version) -> Result<()> {
    let words = |file: &str, text: &str| -> Result<Vec<String>> {
        let container = &control_plane::parse_pod(file, text)?["spec"]["containers"][0];
        let lists = ["command", "args"].into_iter().filter_map(|key| container[key].as_array());
        Ok(lists.flatten().filter_map(|word| Some(word.as_str()?.to_owned())).collect())
    };
    let mut settings = Vec::new();
    for (file, live) in &manifests.live {
        let Some((program, base)) = file.strip_suffix(".yaml").zip(manifests.base.get(file)) else { continue };
        let generated = words(file, base)?;
        for word in words(file, live)?.iter().filter(|word| !generated.contains(word)) {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            settings
                .extend(name.strip_prefix("--").into_iter().flat_map(|name| Setting::of_flag(program, name, value)));
        }
    }
    refuse(
        settings,
        version,
        &format!("these edits in {} on {host}", control_plane::LIVE),
        "take them out of those files",
    )
}

/// For a node that has cgroup v1.
pub fn check_cgroups(state: &ClusterState, node: &Node, facts: &Facts, version: Version) -> Result<()> {
    check_cgroups_by(
        &TABLE,
        &NodeView { state, packages: &PackageSet::stand_in(version, state.architecture), node, facts },
    )
}

fn check_cgroups_by(table: &Table, view: &NodeView) -> Result<()> {
    let version = view.packages.kubernetes;
    let cause = if table.range(..=version.line()).any(|(_, removed)| removed.cgroup_v1) {
        format!("Kubernetes {version} needs cgroup v2")
    } else if kubeadm::patched_kubelet(view).document["failCgroupV1"] == true {
        "a patch sets the kubelet's failCgroupV1".to_owned()
    } else {
        return Ok(());
    };
    let message = format!("{} has cgroup v1, and {cause}", view.node.title());
    Err(Error::refused(message, "boot its kernel with systemd.unified_cgroup_hierarchy=1"))
}

/// What no check can find, in the minors after `from`.
pub fn notes(state: &ClusterState, from: Version, to: Version) -> Vec<String> {
    let crossed = TABLE.range(..=to.line()).filter(|(minor, _)| **minor > from.line());
    let notes =
        crossed.filter_map(|(minor, removed)| Some(format!("from Kubernetes {minor}, {}", removed.note.as_ref()?)));
    let ipvs = (state.spec.network.kube_proxy_mode == ProxyMode::Ipvs && release::deprecates_ipvs(to))
        .then(|| format!("kube-proxy's IPVS mode is deprecated in Kubernetes {}, in favour of nftables", to.line()));
    notes.chain(ipvs).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{self, from_json};

    fn verdict(outcome: Result<()>) -> String {
        outcome.map_or_else(|error| error.to_string(), |()| "taken".to_owned())
    }

    #[test]
    fn a_files_settings_are_refused_from_the_minor_that_drops_them() {
        let mut state = testing::state(1, 1);
        state.spec.feature_gates =
            from_json(json!({ "MemoryManager": true, "ImageVolume": true, "JobManagedBy": false }));
        state.spec.nodes[1].kubelet_args =
            from_json(json!({ "pod-infra-container-image": "a", "storage-driver-db": "b" }));
        let etcd = json!({ "local": { "extraArgs": { "experimental-memory-mlock": "true" } } });
        state.spec.patches = from_json(json!([
            { "target": "ClusterConfiguration", "merge": { "etcd": etcd, "featureGates": { "PublicKeysECDSA": true } } },
            { "target": "KubeletConfiguration", "merge": { "featureGates": { "GitRepoVolumeDriver": true } } },
        ]));
        let verdicts = [34, 35, 37].map(|minor| verdict(check_settings(&state, Version::new(1, minor, 0))));
        insta::assert_snapshot!(verdicts.join("\n\n"), @r"
        taken

        Kubernetes 1.35.0 would not start with these settings:
        kubelet's --pod-infra-container-image is gone from 1.35
        the feature gate JobManagedBy is always true from 1.35

        Kubernetes 1.37.0 would not start with these settings:
        etcd's --experimental-memory-mlock is gone from 1.37
        kubelet's --pod-infra-container-image is gone from 1.35
        kubelet's --storage-driver-db is gone from 1.37
        the feature gate GitRepoVolumeDriver is always false from 1.36
        the feature gate JobManagedBy is always true from 1.35
        the feature gate MemoryManager is gone from 1.36
        the feature gate PublicKeysECDSA is gone from 1.37
        ");
    }

    #[test]
    fn our_own_settings_suit_every_minor() {
        for state in [testing::healthy(1, 1), testing::with_every_feature(testing::created(testing::on_hosts(4)))] {
            check_settings(&state, Version::new(1, 99, 0)).unwrap();
        }
    }

    #[test]
    fn only_an_operators_own_flags_count_as_edits() {
        let texts = |flags: &[&str]| {
            let pod = json!({ "spec": { "containers": [{ "command": flags }] } }).to_string();
            [("etcd.yaml".to_owned(), pod)].into()
        };
        let generated = "--experimental-initial-corrupt-check=true";
        let check = |live| {
            let manifests = kw_agent::node::Manifests { base: texts(&[generated]), live, ..Default::default() };
            verdict(check_edits(&Manifests(manifests), "cp1", Version::new(1, 37, 1)))
        };
        assert_eq!(check(texts(&[generated, "--quota-backend-bytes=1"])), "taken");
        insta::assert_snapshot!(check(texts(&[generated, "--enable-v2"])), @r"
        Kubernetes 1.37.1 would not start with these edits in /etc/kubernetes/manifests on cp1:
        etcd's --enable-v2 is gone from 1.36
        ");
    }

    #[test]
    fn cgroup_v1_is_refused_where_it_is_gone() {
        let (state, table) = (&testing::state(1, 0), from_json(json!({ "1.40": { "cgroupV1": true } })));
        let facts = &Facts { cgroup_v1: true, ..Facts::default() };
        let check = |minor| {
            let packages = &PackageSet::stand_in(Version::new(1, minor, 0), state.architecture);
            verdict(check_cgroups_by(&table, &NodeView { state, packages, node: &state.spec.nodes[0], facts }))
        };
        assert_eq!([check(39), check(41)], ["taken", "dev-cp1 has cgroup v1, and Kubernetes 1.41.0 needs cgroup v2"]);
    }
}
