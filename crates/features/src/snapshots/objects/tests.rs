//! The comparison, on objects that have only the fields which it reads.

use std::collections::HashSet;
use std::fs::File;

use kw_agent::node::{ObjectChange, Stored};
use kw_agent::records;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::changes::Changes;
use super::stored::{self, METADATA, Meta, SPEC, STATUS, meta};
use super::wire::Message;
use super::{Comparison, Target};
use crate::prelude::*;

type Objects = BTreeMap<String, Vec<u8>>;

fn message<const N: usize>(fields: [(usize, &[u8]); N]) -> Message {
    fields.into_iter().fold(Message::default(), |all, (number, content)| all.and(number, content))
}

fn object(key: &str, uid: &str, fill: impl FnOnce(Message) -> Message) -> (String, Vec<u8>) {
    let mut parts = key.rsplit('/').map(str::as_bytes);
    let [name, namespace] = [parts.next(), parts.next()].map(Option::unwrap_or_default);
    let metadata = message([(meta::NAME, name), (meta::NAMESPACE, namespace), (meta::UID, uid.as_bytes())]);
    (key.to_owned(), stored::edit(b"k8s\0".to_vec(), |body| fill(body.with(METADATA, metadata.encode()))))
}

fn pod(name: &str, restart_policy: &str, claim: &str) -> (String, Vec<u8>) {
    let source = message([(10, &message([(1, claim.as_bytes())]).encode())]);
    let spec =
        message([(1, &message([(2, &source.encode())]).encode()), (3, restart_policy.as_bytes()), (10, b"node")]);
    let status = message([(1, b"Running"), (2, &message([(1, b"Ready"), (2, b"True")]).encode())]);
    object(&format!("pods/default/{name}"), name, |body| body.with(SPEC, spec.encode()).with(STATUS, status.encode()))
}

fn volume(claim: &str, path: &str) -> [(String, Vec<u8>); 2] {
    let source = message([(3, &message([(1, path.as_bytes())]).encode())]);
    let spec = message([(2, &source.encode()), (4, &message([(2, b"default"), (3, claim.as_bytes())]).encode())]);
    let note = message([(1, b"pv.kubernetes.io/provisioned-by"), (2, b"some")]).encode();
    let fill = |body: Message| body.with(SPEC, spec.encode()).edit(METADATA, |own| own.and(meta::ANNOTATIONS, note));
    let bound = |body: Message| body.with(SPEC, message([(3, claim.as_bytes())]).encode());
    [
        object(&format!("persistentvolumes/{claim}"), "pv", fill),
        object(&format!("persistentvolumeclaims/default/{claim}"), "pvc", bound),
    ]
}

fn cluster(objects: impl IntoIterator<Item = (String, Vec<u8>)>) -> Objects {
    [object("namespaces/default", "uid-0", |body| body)].into_iter().chain(objects).collect()
}

fn file(objects: &Objects) -> File {
    let mut file = tempfile::tempfile().unwrap();
    for (key, value) in objects {
        records::write(&mut file, &Stored { key: format!("/registry/{key}"), value: value.clone(), lease: 0 }).unwrap();
    }
    file
}

/// Resets `live`, and returns the keys in the order in which they were written.
fn reset(wanted: &Objects, live: &mut Objects, is_foreign: bool, changed: &[&str]) -> (Changes, Vec<String>) {
    let (foreign, nodes) = (is_foreign.then(|| Digest::of("clone")), HashSet::from(["node".to_owned()]));
    let target = Target { foreign, nodes, roots: vec!["/volumes".into()], ..Target::default() };
    let comparison = Comparison::new(file(wanted), file(live), target).unwrap();
    let changes = comparison.changes(&changed.iter().map(Into::into).collect(), tempfile::tempfile().unwrap()).unwrap();
    let (mut bytes, mut keys) = (Vec::new(), Vec::new());
    changes.writes.write(&mut bytes).unwrap();
    let mut rest = bytes.as_slice();
    while let Some(ObjectChange { key, put, .. }) = records::read(&mut rest).unwrap() {
        let Some(key) = key.strip_prefix("/registry/").filter(|key| !key.starts_with("leases/")) else { continue };
        live.remove(key);
        live.extend(put.map(|value| (key.to_owned(), value)));
        keys.push(key.to_owned());
    }
    (changes, keys)
}

fn objects() -> impl Strategy<Value = Objects> {
    let key = "(configmaps/[ab]|persistentvolumes|example.org/widgets/a|secrets/a|deployments/a)/[xy]";
    let one = (key, "uid-[12]", "[pq]").prop_map(|(key, uid, text)| object(&key, &uid, |body| body.with(7, text)));
    prop::collection::vec(one, 0..10).prop_map(cluster)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_reset_gives_the_snapshots_objects_and_writes_only_those_that_differ(wanted in objects(), mut live in objects()) {
        let differing: BTreeSet<String> = wanted.keys().chain(live.keys()).filter(|key| wanted.get(*key) != live.get(*key)).cloned().collect();
        let (changes, written) = reset(&wanted, &mut live, false, &[]);
        prop_assert_eq!(changes.pods.controller_manager, !differing.is_empty());
        prop_assert_eq!((BTreeSet::from_iter(written), live), (differing, wanted));
    }
}

#[test]
fn no_volume_is_ever_there_without_its_claim() {
    let mut live = cluster(volume("later", "/share/later"));
    let (_, written) = reset(&cluster(volume("earlier", "/share/earlier")), &mut live, false, &[]);
    let claims = "persistentvolumeclaims/default/earlier persistentvolumeclaims/default/later";
    assert_eq!(written.join(" "), format!("persistentvolumes/later {claims} persistentvolumes/earlier"));
}

#[test]
fn a_pod_is_disturbed_no_more_than_it_must_be() {
    let both = [pod("calm", "Always", "other"), pod("db", "Always", "data"), pod("job", "Never", "data")];
    let both = || both.clone().into_iter().chain(volume("data", "/volumes/data"));
    let mut live = cluster(both().chain([pod("later", "Always", "")]));
    let (changes, written) =
        reset(&cluster(both().chain([pod("deleted", "Always", "")])), &mut live, false, &["/volumes/data"]);
    let sets = [changes.pods.kept, changes.pods.restarted, changes.pods.anew].map(|set| Vec::from_iter(set).join(" "));
    assert_eq!(sets, ["calm", "db", "deleted job"]);
    assert_eq!(written, ["pods/default/deleted", "pods/default/job", "pods/default/later"]);
    assert_eq!(Vec::from_iter(changes.ready.into_keys()), ["calm", "db", "deleted", "job"]);
    assert_eq!(stored::body(&live["pods/default/job"]).unwrap().at(&[STATUS]), message([(1, b"Pending")]));
}

#[test]
fn a_clone_keeps_its_own_identity_and_shares_no_volume() {
    let own = |of: &str| {
        let with =
            |key: &str, kind: &'static str| object(key, &format!("uid-{of}"), |body| body.with(2, of).with(3, kind));
        let maps = ["kube-system/kube-root-ca.crt", "kube-system/kubeadm-config"]
            .map(|name| with(&format!("configmaps/{name}"), ""));
        maps.into_iter().chain([with("secrets/kube-system/kubewright-registry", "")])
    };
    let users = [
        object("configmaps/shop/kube-root-ca.crt", "uid-3", |body| body.with(2, "a")),
        object("secrets/shop/token", "uid-4", |body| body.with(2, "a").with(3, "kubernetes.io/service-account-token")),
    ];
    let wanted =
        cluster(own("a").chain(users).chain(volume("held", "/volumes/a")).chain(volume("outside", "/share/a")));
    let mut live = cluster(own("b"));
    reset(&wanted, &mut live, true, &[]);

    let body = |key: &str| stored::body(&live[key]).unwrap();
    assert!(own("b").all(|(key, value)| live[&key] == value));
    assert_eq!(
        (body("configmaps/shop/kube-root-ca.crt").text(2), body("secrets/shop/token").bytes(2)),
        ("b".to_owned(), None)
    );
    assert_eq!(["held", "outside"].map(|name| live.contains_key(&format!("persistentvolumes/{name}"))), [true, false]);
    let claim = "persistentvolumeclaims/default/outside";
    assert_eq!((body(claim).at(&[SPEC]).bytes(3), Meta::of(claim, &live[claim]).uid.len()), (None, 36));
    assert_eq!(reset(&wanted, &mut live, true, &[]).1, [""; 0]);
}

#[test]
fn a_seed_has_only_what_the_api_server_alone_wrote_and_uids_of_its_own() {
    let by = |key: &str, managers: &[&str]| {
        let note = |own: Message, name: &&str| own.and(meta::MANAGED_FIELDS, message([(1, name.as_bytes())]).encode());
        object(key, "old", |body| body.edit(METADATA, |own| managers.iter().fold(own, note)))
    };
    let all = cluster([
        by("clusterroles/plain", &["kube-apiserver"]),
        by("clusterroles/edited", &["kube-apiserver", "kubectl-edit"]),
        by("clusterrolebindings/system:kube-controller-manager", &["kube-apiserver"]),
        by("clusterrolebindings/theirs", &["kubeadm"]),
        by("configmaps/kube-system/cas", &["kube-apiserver"]),
    ]);
    let kept = super::bootstrap_objects(&file(&all)).unwrap();
    let uids = [(); 2].map(|()| {
        let seed = super::seed_of(&kept).unwrap();
        let mut rest = seed.as_slice();
        let ObjectChange { key, put, .. } = records::read(&mut rest).unwrap().unwrap();
        assert_eq!((&*key, rest.len()), ("/registry/clusterroles/plain", 0));
        Meta::of(&key, &put.unwrap()).uid
    });
    assert!(uids[0] != uids[1] && uids[0].len() == 36, "{uids:?}");
}

#[test]
fn a_volume_may_be_on_each_node_that_its_rule_names() {
    let rule = message([(1, b"kubernetes.io/hostname"), (3, b"one"), (3, b"two")]);
    let affinity = (0..3).fold(rule, |inner, _| message([(1, &inner.encode())]));
    let volume = stored::Volume::of(&message([(SPEC, &message([(9, &affinity.encode())]).encode())]));
    assert_eq!(["one", "two", "six"].map(|node| volume.may_be_on(Some(&node.parse().unwrap()))), [true, true, false]);
}
