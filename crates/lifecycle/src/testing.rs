//! Records and observations for unit tests.

use std::sync::Arc;

use crate::pki::Secrets;
use k8s_openapi::api::core::v1::Node as NodeObject;
use kw_host::fake::Fake;
use kw_host::{Command, File, Host, Machine, Owner, Process, Survey};
use kw_packages::{Architecture, Cache, CachedImage, Digest, Overlay, PackageSet};
use kw_spec::{Cluster, Node, Role, Version};
use kw_state::Home;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::consent::ApprovedPlan;
use crate::observe::{ApiView, Facts, Observed};
use crate::record::{NfsHost, OwnRegistry, Placement};
use crate::render::kubeadm::ApiPhase;
use crate::render::node::NodeView;
use crate::render::{Component, addons, ingress, machines, nfs, overlay, registration, registry};
use crate::resolve::{self, Taken};
use crate::{ClusterState, Consent, Context, Environment, Plan, Stage};

const VERSION: Version = Version::new(1, 34, 3);

pub fn seeded() -> Config {
    Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn spec(control_planes: usize, workers: usize) -> Cluster {
    Cluster::plain(Default::default(), VERSION, control_planes, workers)
}

pub fn nothing_taken() -> Taken<'static> {
    let survey = Survey { architecture: "x86_64".to_owned(), ..Survey::default() };
    Taken { survey, subnets: Vec::new(), ports: Default::default(), port_is_free: &|_| true }
}

/// A cluster that is yet to be made.
pub fn record(control_planes: usize, workers: usize) -> ClusterState {
    let owner = Owner { cluster: "dev".to_owned(), keeper: "test".to_owned() };
    resolve::new_record(spec(control_planes, workers), owner, "fake://", &nothing_taken()).unwrap()
}

pub fn payload() -> PackageSet {
    PackageSet {
        id: "test".to_owned(),
        containerd: "1.7.24".to_owned(),
        ..PackageSet::stand_in(VERSION, Architecture::Amd64)
    }
}

/// A context on the fake, with nothing on disk.
pub fn context(record: ClusterState, fake: &Fake) -> Context {
    let env = Environment {
        home: Home::new("/nonexistent".into(), "/nonexistent/key".into()),
        store: Cache::new("/nonexistent".into()),
        kubeconfigs: Vec::new(),
        timeout_factor: 1.0,
        serial: None,
        ask: Arc::new(|_| None),
        confirm: None,
        glance: false,
        accept_host_keys: Vec::new(),
    };
    Context::new(env, record, Arc::new(fake.clone())).with_secrets(Secrets::generate(false).unwrap())
}

pub fn approved(plan: Plan) -> ApprovedPlan {
    ApprovedPlan::new(plan, &[], &Consent::default(), &|| None).unwrap()
}

pub fn put_etcd_in(record: &mut ClusterState, directory: &str) {
    let patch = json!({ "target": "ClusterConfiguration", "merge": { "etcd": { "local": { "dataDir": directory } } } });
    record.spec.patches = vec![serde_json::from_value(patch).unwrap()];
}

/// A fake's host whose files, when they are drawn, are snapshots that pass etcd's check.
pub struct WithSnapshots(pub Arc<dyn Host>);

#[async_trait::async_trait]
impl Host for WithSnapshots {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn spawn(&self, command: &Command) -> kw_host::Result<Process> {
        self.0.spawn(command).await
    }

    async fn output(
        &self,
        command: &Command,
        input: &mut (dyn tokio::io::AsyncRead + Send + Unpin),
    ) -> kw_host::Result<kw_host::Output> {
        self.0.output(command, input).await
    }

    async fn read(&self, path: &str) -> kw_host::Result<Option<Vec<u8>>> {
        self.0.read(path).await
    }

    async fn write(&self, files: &[File]) -> kw_host::Result<()> {
        self.0.write(files).await
    }

    async fn draw(&self, command: &Command, into: &mut (dyn AsyncWrite + Send + Unpin)) -> kw_host::Result<()> {
        self.0.run(command).await?;
        let (database, is_snapshot) = ([7; 4096], command.to_string().contains("take-snapshot"));
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &database);
        into.write_all(&[&database[..], if is_snapshot { digest.as_ref() } else { &[][..] }].concat()).await.unwrap();
        into.flush().await.unwrap();
        Ok(())
    }
}

/// What `manifests.sh` prints on a node that has no manifests yet.
pub fn generated_manifests() -> String {
    // `kind: Pod`
    "new kube-apiserver.yaml a2luZDogUG9k\n".to_owned()
}

/// A cluster that has been made, and what is seen of it while all is well.
pub fn healthy(control_planes: usize, workers: usize) -> (ClusterState, Observed) {
    let mut record = record(control_planes, workers);
    record.stage = Stage::Created;
    record.payload = Some(payload());
    record.local.as_mut().unwrap().node_image = Some(payload().node_image());
    record.exported_server = Some(record.server());
    record.nodes.values_mut().for_each(|placed| placed.joined = true);
    let observed = all_is_well(&record);
    (record, observed)
}

/// One of three control planes and many workers on hosts, whose checks have passed.
pub fn on_hosts(count: usize) -> ClusterState {
    let mut record = ClusterState { local: None, payload: Some(payload()), ..record(3, 1) };
    (record.spec.network.pod_subnet, record.nodes) = ("10.128.0.0/9".parse().unwrap(), Default::default());
    let (pattern, ranges) = (record.spec.nodes[3].clone(), record.spec.network.pod_subnet.subnets(24).unwrap());
    record
        .spec
        .nodes
        .extend((4..count).map(|number| Node { name: format!("w{number}").parse().unwrap(), ..pattern.clone() }));
    let addresses = "10.0.0.0/16".parse::<ipnet::Ipv4Net>().unwrap().hosts();
    for (node, (address, range)) in record.spec.nodes.iter_mut().zip(addresses.zip(ranges)) {
        node.host = Some(address.into());
        record.nodes.insert(node.name.clone(), Placement::new(address, range));
    }
    record
}

pub fn healthy_on_hosts(count: usize) -> (ClusterState, Observed) {
    let mut record = on_hosts(count);
    record.nodes.values_mut().for_each(|placed| placed.joined = true);
    (record.stage, record.exported_server) = (Stage::Created, Some(record.server()));
    let observed = all_is_well(&record);
    (record, observed)
}

pub fn make_new(record: &mut ClusterState, node: &Node) {
    record.place(node).joined = false;
}

/// As it was before its first step.
pub fn uncreated(mut record: ClusterState) -> ClusterState {
    record.spec.nodes.clone().iter().for_each(|node| make_new(&mut record, node));
    record.local.iter_mut().for_each(|local| local.node_image = None);
    record.nfs.servers.values_mut().for_each(|server| server.applied = None);
    ClusterState {
        stage: Stage::Creating,
        payload: None,
        overlay: None,
        ingress: None,
        exported_server: None,
        ..record
    }
}

fn from_json<T: serde::de::DeserializeOwned>(value: serde_json::Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// For a cluster that has been made.
pub fn with_every_feature(mut record: ClusterState) -> ClusterState {
    let (is_local, worker) = (record.local.is_some(), record.spec.nodes.last().unwrap().clone());
    record.id = "sample".to_owned();
    put_etcd_in(&mut record, if is_local { "/tmp/etcd" } else { "/data/etcd" });
    let spec = &mut record.spec;
    let mirrors = json!({ "registry": { "mirrors": { "a.test": { "endpoint": ["http://b.test"] } } } });
    spec.patches.extend::<Vec<_>>(from_json(json!([
        { "target": "KubeletConfiguration", "merge": { "maxPods": 50 } },
        { "target": "containerd", "merge": { "plugins": { "io.containerd.grpc.v1.cri": mirrors } } },
    ])));
    spec.addons = from_json(json!({ "registry": {}, "ingress": {} }));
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
    let image = kw_packages::ingress_image(record.architecture);
    record.ingress = Some(CachedImage { name: image, archive: Digest::of("") });
    (record.registries.trusted, record.registries.proxy_revision) = ("PEM".to_owned(), Some("1".to_owned()));
    let (authority, names) = ((!is_local).then(|| "PEM".to_owned()), ["localhost:5000".parse().unwrap()].into());
    record.registries.own = Some(OwnRegistry { port: 5000, authority, names, mirrors: Default::default() });
    let (host, address) = (worker.name.as_str().parse().unwrap(), record.placement(&worker).address);
    let server = NfsHost { address, ssh: None, served: Vec::new(), applied: record.exports_digest(&host) };
    record.nfs.servers.insert(host, server);
    (record.nfs.has_driver, record.nfs.classes) =
        (true, nfs::classes(&record).into_iter().map(|own| own.name).collect());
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

pub fn components(view: &NodeView) -> Vec<Component> {
    let mut components = view.foundations();
    components.push(view.kubelet());
    components.extend(view.node.host.iter().flat_map(|_| view.firewall()));
    if view.node.role == Role::ControlPlane {
        components.extend([view.certificates(), view.etcd(), view.control_plane()]);
    }
    components
}

pub fn all_is_well(record: &ClusterState) -> Observed {
    let (name, payload) = (&record.spec.name, &payload());
    let mut observed = Observed { has_node_image: true, ..Observed::nothing() };
    observed.inventory.networks.insert(machines::network_name(name));
    observed.inventory.volumes.extend(machines::shared_volume_name(&record.spec));
    let mut api = ApiView {
        phases: ApiPhase::all(record).map(|phase| phase.mark(record, payload)).collect(),
        ..ApiView::default()
    };
    api.phases
        .extend([registry::mark(record, payload), ingress::mark(record), overlay::mark(record)].into_iter().flatten());
    api.addons =
        addons::objects(record, payload).iter().map(|object| (object.title(), object.digest().clone())).collect();
    for node in &record.spec.nodes {
        if node.host.is_none() {
            let spec = machines::machine(record, node, &payload.node_image());
            observed.inventory.machines.insert(
                spec.name.clone(),
                Machine { running: true, image: spec.image.clone(), fingerprint: spec.fingerprint(), stranded: false },
            );
            observed.inventory.volumes.insert(machines::volume_name(name, &node.name));
        }

        let bare = Facts {
            installed: payload.folders().into_iter().collect(),
            member_of: node.host.as_ref().map(|_| record.membership()),
            serves_nfs: true,
            ..Facts::default()
        };
        let view = NodeView { record, payload, node, facts: &bare };
        let components = components(&view);
        let mut facts = Facts { images: Some(view.images().flat_map(|image| image.names).collect()), ..bare.clone() };
        for component in &components {
            facts.files.extend(component.paths().map(str::to_owned));
            facts.active_units.extend(component.unit.map(str::to_owned));
            facts.marks.insert(component.name.to_owned(), component.mark_lines());
        }
        observed.nodes.insert(node.name.clone(), Ok(Arc::new(facts)));

        let status = serde_json::from_value(json!({ "conditions": [{ "type": "Ready", "status": "True" }] })).unwrap();
        api.nodes
            .insert(node.name.to_string(), NodeObject { status, ..registration::updated(record, node, None).unwrap() });
    }
    observed.api = Ok(api);
    observed
}
