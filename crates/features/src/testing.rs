//! Clusters for unit tests, here and in the crate above.

use std::sync::Arc;

use kw_cluster::state::{NfsHost, OwnRegistry, Phase};
use kw_cluster::{ClusterState, Context, Result, Stage};
use kw_engine::{Step, Task};
use kw_host::{Owner, ProviderInfo};
use kw_packages::{CachedImage, Digest, Overlay};
use kw_spec::Node;
use serde_json::json;

use crate::machines::Taken;
use crate::{addons, machines, storage};

pub use kw_cluster::testing::{
    FakeConnector, VERSION, context, created, from_json, on_hosts, payload, put_etcd_in, seeded, spec,
};

pub fn nothing_taken() -> Taken<'static> {
    let survey = ProviderInfo { architecture: "x86_64".to_owned(), ..ProviderInfo::default() };
    Taken { survey, subnets: Vec::new(), ports: Default::default(), port_is_free: &|_| true }
}

/// A cluster that is yet to be made.
pub fn record(control_planes: usize, workers: usize) -> ClusterState {
    let owner = Owner { cluster: "dev".to_owned(), keeper: "test".to_owned() };
    machines::new_record(spec(control_planes, workers), owner, "fake://", &nothing_taken()).unwrap()
}

/// As [`record`], once it has been made.
pub fn healthy(control_planes: usize, workers: usize) -> ClusterState {
    created(record(control_planes, workers))
}

pub async fn run(step: impl Step, context: &Context) -> Result<()> {
    step.run(&Task { context, node: None, report: Arc::new(drop), may_download: false }).await
}

pub fn make_new(record: &mut ClusterState, node: &Node) {
    record.place(node).phase = Phase::New;
}

/// As it was before its first step.
pub fn uncreated(mut record: ClusterState) -> ClusterState {
    record.spec.nodes.clone().iter().for_each(|node| make_new(&mut record, node));
    if record.is_local() {
        record.local_mut().node_image = None;
    }
    record.nfs.servers.values_mut().for_each(|server| server.applied = None);
    ClusterState {
        stage: Stage::Creating,
        payload: None,
        overlay: None,
        addons: Default::default(),
        exported_server: None,
        ..record
    }
}

/// For a cluster that has been made.
pub fn with_every_feature(mut record: ClusterState) -> ClusterState {
    let (is_local, worker) = (record.is_local(), record.spec.nodes.last().unwrap().clone());
    record.id = "sample".to_owned();
    put_etcd_in(&mut record, if is_local { "/tmp/etcd" } else { "/data/etcd" });
    let spec = &mut record.spec;
    let mirrors = json!({ "registry": { "mirrors": { "a.test": { "endpoint": ["http://b.test"] } } } });
    spec.patches.extend::<Vec<_>>(from_json(json!([
        { "target": "KubeletConfiguration", "merge": { "maxPods": 50 } },
        { "target": "containerd", "merge": { "plugins": { "io.containerd.grpc.v1.cri": mirrors } } },
    ])));
    spec.addons = from_json(addons::ALL.iter().map(|addon| (addon.name(), json!({}))).collect());
    spec.registries =
        from_json(json!([{ "name": "plain.test", "insecure": true }, { "name": "own.test", "username": "me" }]));
    spec.feature_gates = from_json(json!({ "Sample": true }));
    spec.api.audit_log = true;
    spec.storage.exports = from_json(json!([{ "host": worker.name, "path": "/srv/a", "clients": ["192.0.2.0/24"] }]));
    spec.storage.classes = from_json(json!([{ "name": "nas", "server": "192.0.2.9", "share": "/srv/b" }]));
    if is_local {
        (spec.network.ip_family, spec.network.offline) = (kw_spec::IpFamily::Dual, true);
    } else {
        spec.nodes.iter_mut().for_each(|node| node.system.firewall = Some(kw_spec::Firewall::Firewalld));
    }
    for (name, image) in addons::ALL.iter().filter_map(|addon| Some((addon.name(), addon.image()?))) {
        record
            .addons
            .set(&json!({ name: CachedImage { name: image.name(record.architecture), archive: Digest::of("") } }));
    }
    (record.registries.trusted, record.registries.proxy_revision) = ("PEM".to_owned(), Some("1".to_owned()));
    let (authority, names) = ((!is_local).then(|| "PEM".to_owned()), ["localhost:5000".parse().unwrap()].into());
    record.registries.own = Some(OwnRegistry { port: 5000, authority, names, mirrors: Default::default() });
    let (host, address) = (worker.name.as_str().parse().unwrap(), record.placement(&worker).address);
    let server = NfsHost { address, ssh: None, served: Vec::new(), applied: storage::exports_digest(&record, &host) };
    record.nfs.servers.insert(host, server);
    (record.nfs.has_driver, record.nfs.classes) =
        (true, storage::nfs_classes(&record).into_iter().map(|own| own.name).collect());
    record
}

pub fn with_calico(mut record: ClusterState) -> ClusterState {
    record.spec.network.plugin = kw_spec::Plugin::Calico;
    let manifests = record.manifests(VERSION);
    let images = manifests.iter().flat_map(|manifest| manifest.images());
    let images = images.map(|name| CachedImage { name, archive: Digest::of("") }).collect();
    record.overlay = Some(Overlay { manifests, images });
    record
}
