//! States and contexts for unit tests, here and in the crates above.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use kube::client::Body;
use kw_host::fake::Fake;
use kw_host::ssh::{Keyring, Target};
use kw_host::{Host, Provider};
use kw_packages::{Architecture, Cache, PackageSet};
use kw_spec::{Cluster, Node, Version};
use kw_state::Home;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::Result;
use crate::connector::{Connector, ContainerEngine};
use crate::context::Context;
use crate::environment::Environment;
use crate::secrets::Secrets;
use crate::state::{ClusterState, Infrastructure, Phase, Placement, Stage};

pub const VERSION: Version = Version::new(1, 34, 3);

pub fn seeded() -> Config {
    Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn spec(control_planes: usize, workers: usize) -> Cluster {
    Cluster::plain(Default::default(), VERSION, control_planes, workers)
}

pub fn packages() -> PackageSet {
    PackageSet {
        id: "test".to_owned(),
        containerd: "1.7.24".to_owned(),
        ..PackageSet::stand_in(VERSION, Architecture::Amd64)
    }
}

pub fn put_etcd_in(state: &mut ClusterState, directory: &str) {
    let patch = json!({ "target": "ClusterConfiguration", "merge": { "etcd": { "local": { "dataDir": directory } } } });
    state.spec.patches = vec![serde_json::from_value(patch).unwrap()];
}

pub fn from_json<T: serde::de::DeserializeOwned>(value: serde_json::Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// A local cluster that is yet to be made.
pub fn state(control_planes: usize, workers: usize) -> ClusterState {
    ClusterState::stand_in(&spec(control_planes, workers))
}

pub fn created(mut state: ClusterState) -> ClusterState {
    (state.stage, state.packages) = (Stage::Created, Some(packages()));
    if state.is_local() {
        state.local_mut().node_image = Some(packages().node_image());
    }
    state.exported_server = Some(state.server());
    state.nodes.values_mut().for_each(|placed| placed.phase = Phase::Member);
    state
}

/// One of three control planes and many workers on hosts, whose checks have passed.
pub fn on_hosts(count: usize) -> ClusterState {
    let mut state = ClusterState { infrastructure: Infrastructure::Hosts, packages: Some(packages()), ..state(3, 1) };
    (state.spec.network.pod_subnet, state.nodes) = ("10.128.0.0/9".parse().unwrap(), Default::default());
    let (pattern, ranges) = (state.spec.nodes[3].clone(), state.spec.network.pod_subnet.subnets(24).unwrap());
    state
        .spec
        .nodes
        .extend((4..count).map(|number| Node { name: format!("w{number}").parse().unwrap(), ..pattern.clone() }));
    let addresses = "10.0.0.0/16".parse::<ipnet::Ipv4Net>().unwrap().hosts();
    for (node, (address, range)) in state.spec.nodes.iter_mut().zip(addresses.zip(ranges)) {
        node.host = Some(address.into());
        state.nodes.insert(node.name.clone(), Placement::new(address, range));
    }
    state
}

/// Leads to the fake's machines, and to an API in which every object is there and every list is empty.
pub struct FakeConnector(pub Fake);

#[async_trait(?Send)]
impl Connector for FakeConnector {
    async fn engine(&self, _: Option<&str>, _: &[&Path]) -> Result<ContainerEngine> {
        Ok(ContainerEngine { provider: Arc::new(self.0.clone()), builder: None })
    }

    fn host(&self, target: Target, _: Arc<Keyring>) -> Arc<dyn Host> {
        self.0.host(&target.host)
    }

    fn api(&self, _: Arc<dyn Host>, _: SocketAddr, _: &Secrets) -> Result<kube::Client> {
        let fake = self.0.clone();
        let answer = move |request: http::Request<Body>| {
            fake.record(&format!("{} {}", request.method(), request.uri().path()));
            let body = Body::from(br#"{"metadata": {}, "items": []}"#.to_vec());
            std::future::ready(Ok::<_, tower::BoxError>(http::Response::new(body)))
        };
        Ok(kube::Client::new(tower::service_fn(answer), "default"))
    }

    async fn can_connect(&self, _: &str) -> bool {
        true
    }
}

/// A context on the fake, with nothing on disk.
pub fn context(state: ClusterState, fake: &Fake) -> Context {
    for request in ["list-images", "list-blobs", "pack-images", "unpack-images"] {
        fake.reply(&format!("kubewright-agent node {request} "), "[]");
    }
    let env = Environment {
        connector: Arc::new(FakeConnector(fake.clone())),
        home: Home::new("/nonexistent".into(), "/nonexistent/key".into()),
        cache: Cache::new("/nonexistent".into()),
        source: None,
        kubeconfigs: Vec::new(),
        timeout_factor: 1.0,
        serial: None,
        ask: Arc::new(|_| None),
        confirm: None,
        glance: false,
        accept_host_keys: Vec::new(),
    };
    let engine = ContainerEngine { provider: Arc::new(fake.clone()), builder: None };
    Context::on_engine(env, state, engine).with_secrets(Secrets::generate(false).unwrap())
}
