//! Records and observations for unit tests.

use std::sync::Arc;

use crate::pki::Secrets;
use k8s_openapi::api::core::v1::Node as NodeObject;
use kw_host::fake::Fake;
use kw_host::{Command, File, Host, Machine, Owner, Process, Survey};
use kw_packages::{Architecture, Cache, PackageSet};
use kw_spec::{Cluster, Node, Role, Version};
use kw_state::Home;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::consent::ApprovedPlan;
use crate::observe::{ApiView, Facts, Observed};
use crate::record::Placement;
use crate::render::kubeadm::ApiPhase;
use crate::render::node::NodeView;
use crate::render::{addons, machines, registration};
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

pub fn all_is_well(record: &ClusterState) -> Observed {
    let (name, payload) = (&record.spec.name, &payload());
    let mut observed = Observed { has_node_image: true, ..Observed::nothing() };
    observed.inventory.networks.insert(machines::network_name(name));
    observed.inventory.volumes.extend(machines::shared_volume_name(&record.spec));
    let mut api = ApiView {
        phases: ApiPhase::all(record).map(|phase| phase.mark(record, payload)).collect(),
        ..ApiView::default()
    };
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
            ..Facts::default()
        };
        let view = NodeView { record, payload, node, facts: &bare };
        let mut components = view.foundations();
        components.push(view.kubelet());
        components.extend(node.host.iter().flat_map(|_| view.firewall()));
        if node.role == Role::ControlPlane {
            components.extend([view.certificates(), view.etcd(), view.control_plane()]);
        }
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
