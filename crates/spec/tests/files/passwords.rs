//! No error shows a part of a password, however its file is damaged.

use kw_spec::yaml::Source;
use kw_spec::{FileError, Plugin, PluginParameters};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Passwords are made of these and of symbols. No file or message has two of them in a row.
const CHECKSUMS: &str = "QXZ";

type Reader = fn(&[u8]) -> Result<(), FileError>;

const ANY: Reader = |bytes| kw_spec::read_any("c.yaml", bytes, &super::context()).map(drop);
const PARAMETERS: Reader = |bytes| PluginParameters::read("p.yaml", bytes, Plugin::Weave).map(drop);
const STORAGE: Reader = |bytes| kw_spec::lima::Config::read("s.yaml", bytes).map(drop);
const MANIFESTS: Reader =
    |bytes| Source::of_manifests("m.yaml", bytes)?.parse_manifests::<serde_json::Value>().map(drop);

/// `§` stands for the password.
const FILES: [(Reader, &str); 13] = [
    (
        ANY,
        "apiVersion: kubewright/v1\nkind: Cluster\nnodes:\n- role: control-plane\n  mounts:\n  - hostPath: a\n    \
         nodePath: /b\nregistries:\n- password: §\n  name: r\n  username: u\n",
    ),
    (ANY, "apiVersion: kubewright/v1\nkind: Cluster\nregistries:\n- {name: r.example, username: u, password: §}\n"),
    (ANY, "apiVersion: kubewright/v1\nkind: Cluster\nimageRegistry: https://u:§@r.example\nname: a\n"),
    (
        ANY,
        "apiVersion: kubewright/v1\nkind: Cluster\nnodes:\n- host: a\n  role: control-plane\n  ssh:\n    port: 22\n    \
         password: §\n    user: ops\nnetwork:\n  plugin: weave\n  pluginPassword: '§'\n  mtu: 1400\n",
    ),
    (
        ANY,
        r#"{"apiVersion": "kubewright/v1", "kind": "Cluster", "registries": [{"name": "r", "password": "§", "insecure": true}]}"#,
    ),
    (
        ANY,
        "apiVersion: kubewright/v1\nkind: Cluster\npatches:\n- target: containerd\n  operations:\n  \
         - {op: add, path: /password, value: §}\n- merge: {mode: ipvs, token: §}\n  target: KubeProxyConfiguration\n",
    ),
    (
        ANY,
        "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\ncontainerdConfigPatches:\n- |-\n  \
         [plugins.cri.registry.configs.\"r.example\".auth]\n    password = \"§\"\nnodes:\n- role: control-plane\n",
    ),
    (
        ANY,
        "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nkubeadmConfigPatches:\n- |\n  kind: JoinConfiguration\n  \
         token: §\ncontainerdConfigPatchesJSON6902:\n- |\n  - op: add\n    value: §\n    path: /password\n",
    ),
    (
        ANY,
        "apiVersion: lima/clusterconfig/v1alpha2\nspec:\n  clusterName: a\n  kubernetesVersion: 1.34.3\n  \
         masterHost: first\n  masterPassword: §\n  apiEndpoint: 192.0.2.1:6443\n  firewall: iptables\n  \
         pluginNetwork: {type: weave, parameters: {weavePassword: §}}\n",
    ),
    (
        ANY,
        "apiVersion: lima/nodeconfig/v1alpha1\nclusterName: a\nspec:\n  workers:\n  - host: a\n    password: \"§\"\n  \
         - host: b\n    password: §\n    systemCpu: 1\n",
    ),
    (PARAMETERS, "apiVersion: lima/weave/v1alpha1\nparameters:\n  mtu: 1400\n  weavePassword: §\n"),
    (STORAGE, "apiVersion: lima/storage/v1alpha2\nconfig:\n  debug: true\n  masterPassword: §\n  sudo: false\n"),
    (MANIFESTS, "apiVersion: v1\nkind: Secret\nstringData:\n  a: §\n  b: |\n    §\n---\ndata: {c: §, d: §}\n"),
];

fn shown(read: Reader, text: &str) -> String {
    read(text.as_bytes()).err().map(|error| format!("{error} {:?}", error.hint)).unwrap_or_default()
}

#[test]
fn an_error_that_quotes_nothing_still_says_where_and_what() {
    for (registry, words) in [
        ("{name: r.example, username: u, password: abc,QXZ}", "c.yaml:4: unknown field at column 48"),
        ("{name: r.example, username: u, password: abc,QXZ}", "put the password in single quotes"),
        ("{name: r.example, username: u, password:QXZ}", "did you mean `password`?"),
        ("{name: 'https://u:QXZ@r.example'}", "c.yaml:4: the value at column 10 is not a valid registry: write a host"),
        ("{name: r.example, usrname: u, password: QXZ}", "unknown field `usrname`"),
    ] {
        let shown = shown(ANY, &format!("{}registries:\n- {registry}\n", super::HEADER));
        assert!(shown.contains(words) && !shown.contains(CHECKSUMS), "{shown}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(256) })]

    #[test]
    fn no_error_shows_a_part_of_a_password(
        password in "[!&*@%|>`'\"\\[{]?[QXZ]{9}((, ?|: ?| |\n *|[]}'\"#@/\\\\])[QXZ]{4}){0,2}",
        slips in prop::collection::vec((any::<prop::sample::Index>(), 0..16usize, "[-:,'\"{}\\[\\]&*!?#| \n\t]{0,2}"), 0..3),
    ) {
        for (read, file) in FILES {
            let mut text = file.replace('§', &password);
            for (at, cut, junk) in &slips {
                let at = at.index(text.len());
                text.replace_range(at..(at + cut).min(text.len()), junk);
            }
            let shown = shown(read, &text);
            let is_leak = |pair: &[u8]| pair.iter().all(|byte| CHECKSUMS.as_bytes().contains(byte));
            prop_assert!(!shown.as_bytes().windows(2).any(is_leak), "{}\n{}", text, shown);
        }
    }
}
