//! One cluster, as one command sees it: its record, its secrets, and the ways to reach it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use kw_host::docker::Engine;
use kw_host::{Host, Provider};
use kw_packages::Store;
use kw_spec::{ClusterName, Node, NodeName};
use kw_state::{Home, Writer};

use crate::api::{self, API_PORT};
use crate::observe::Facts;
use crate::pki::Secrets;
use crate::render::machines;
use crate::{Error, Record, Result};

/// What a command knows before it has chosen a cluster.
#[derive(Debug, Clone)]
pub struct Environment {
    pub home: Home,
    pub store: Store,
    /// The files that kubectl would read, in its order.
    pub kubeconfigs: Vec<PathBuf>,
    pub timeout_factor: f64,
    /// How many nodes may be worked on at once.
    pub serial: Option<usize>,
}

impl Environment {
    pub fn record(&self, name: &ClusterName) -> Result<Record> {
        self.home.cluster(name).record()?.ok_or_else(|| Error::NoCluster(name.clone()))
    }
}

pub struct Context {
    pub(crate) env: Environment,
    provider: Option<Arc<dyn Provider>>,
    /// The provider again, when it is a real engine that can also build and save images.
    pub(crate) engine: Option<Engine>,
    /// Held by commands that change the cluster.
    pub(crate) writer: Option<Writer>,
    pub(crate) secrets: OnceLock<Secrets>,
    record: Mutex<Arc<Record>>,
    learnt: Mutex<Learnt>,
}

/// What one step or observation found out, kept for the others.
#[derive(Default)]
struct Learnt {
    facts: HashMap<NodeName, Arc<Facts>>,
    clients: HashMap<NodeName, kube::Client>,
    /// A control plane whose API has answered.
    serving: Option<NodeName>,
}

fn held<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("never held across a panic")
}

impl Context {
    /// Opens an existing cluster for looking only.
    pub async fn open(env: Environment, name: &ClusterName) -> Result<Self> {
        let record = env.record(name)?;
        Ok(Self::on_engine(env, record, Engine::from_env().await?))
    }

    pub(crate) fn on_engine(env: Environment, record: Record, engine: Engine) -> Self {
        Self { engine: Some(engine.clone()), ..Self::new(env, record, Arc::new(engine)) }
    }

    pub(crate) fn new(env: Environment, record: Record, provider: Arc<dyn Provider>) -> Self {
        Self { provider: Some(provider), ..Self::detached(env, record) }
    }

    /// For work that touches only this machine's files, and so needs no engine.
    pub(crate) fn detached(env: Environment, record: Record) -> Self {
        let record = Mutex::new(Arc::new(record));
        Self {
            env,
            provider: None,
            engine: None,
            writer: None,
            secrets: OnceLock::new(),
            record,
            learnt: Mutex::default(),
        }
    }

    pub(crate) fn provider(&self) -> &dyn Provider {
        self.provider.as_deref().expect("no step of a detached plan needs a provider")
    }

    pub fn record(&self) -> Arc<Record> {
        held(&self.record).clone()
    }

    /// Changes the record, on disk too.
    pub(crate) fn amend(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = held(&self.record);
        change(Arc::make_mut(&mut record));
        Ok(self.writer.as_ref().map_or(Ok(()), |writer| writer.save_record(&**record))?)
    }

    pub(crate) fn secrets(&self) -> Result<&Secrets> {
        if let Some(secrets) = self.secrets.get() {
            return Ok(secrets);
        }
        let secrets = self.env.home.cluster(&self.record().spec.name).secrets()?;
        Ok(self.secrets.get_or_init(|| secrets))
    }

    pub(crate) fn engine(&self) -> Result<&Engine> {
        self.engine
            .as_ref()
            .ok_or_else(|| Error::failed("this needs a container engine", "use it with a local cluster"))
    }

    /// A node's host, once it is seen to be running.
    pub async fn reach(&self, node: &Node) -> Result<Arc<dyn Host>> {
        let record = self.record();
        if !machines::is_running(&crate::observe::inventory(self.provider(), &record).await?, &record, node) {
            return Err(Error::failed(
                format!("{} is not running", node.name),
                format!("run `kubewright start {}`", record.spec.name),
            ));
        }
        Ok(self.host(node))
    }

    pub(crate) fn host(&self, node: &Node) -> Arc<dyn Host> {
        self.provider().host(&machines::container_name(&self.record().spec.name, &node.name))
    }

    /// A running node's facts, as they were when this command first asked.
    pub(crate) async fn facts(&self, node: &Node) -> Result<Arc<Facts>> {
        if let Some(facts) = held(&self.learnt).facts.get(&node.name) {
            return Ok(facts.clone());
        }
        let facts = Arc::new(Facts::gather(&*self.host(node), &self.record(), node).await?);
        held(&self.learnt).facts.insert(node.name.clone(), facts.clone());
        Ok(facts)
    }

    /// For a node that has just booted, whose earlier facts no longer hold.
    pub(crate) fn forget_facts(&self, node: &Node) {
        held(&self.learnt).facts.remove(&node.name);
    }

    /// A client of this one control plane's API server.
    pub(crate) fn api_on(&self, node: &Node) -> Result<kube::Client> {
        if let Some(client) = held(&self.learnt).clients.get(&node.name) {
            return Ok(client.clone());
        }
        let address = SocketAddr::from((self.record().placement(node).address, API_PORT));
        let client = api::client(self.host(node), address, self.secrets()?)?;
        Ok(held(&self.learnt).clients.entry(node.name.clone()).or_insert(client).clone())
    }

    pub(crate) fn set_serving(&self, node: &Node) {
        held(&self.learnt).serving = Some(node.name.clone());
    }

    /// A control plane that is known to work. The plan waits for one before any step needs it.
    pub(crate) fn serving(&self) -> Result<Node> {
        let record = self.record();
        let node = held(&self.learnt).serving.as_ref().and_then(|name| record.spec.node(name)).cloned();
        node.ok_or_else(|| {
            Error::failed("no control plane answers", format!("see `kubewright status {}`", record.spec.name))
        })
    }

    pub(crate) fn api(&self) -> Result<kube::Client> {
        self.api_on(&self.serving()?)
    }
}
