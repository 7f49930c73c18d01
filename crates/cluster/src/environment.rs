//! This machine, and the flags that hold for a whole command.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kw_host::Owner;
use kw_host::ssh::{Ask, Confirm, Keyring};
use kw_packages::{Builder, Cache};
use kw_spec::{Cluster, ClusterName, Source};
use kw_state::Home;

use crate::connector::Connector;
use crate::secrets::Secrets;
use crate::state::ClusterState;
use crate::wait::Wait;
use crate::{Error, Result, state};

/// What a command knows before it has chosen a cluster.
#[derive(Clone)]
pub struct Environment {
    pub home: Home,
    pub connector: Arc<dyn Connector>,
    pub cache: Cache,
    /// For a cluster that names no package source.
    pub source: Option<Source>,
    /// The files that kubectl would read, in its order.
    pub kubeconfigs: Vec<PathBuf>,
    pub timeout_factor: f64,
    /// How many nodes may be worked on at once.
    pub serial: Option<usize>,
    pub ask: Ask,
    /// Whether a password may go to a host whose key is new. `None` in a script, where it may.
    pub confirm: Option<Confirm>,
    /// For a look at many clusters, where one that hangs gets less time.
    pub glance: bool,
    /// Hosts whose recorded SSH keys are to be replaced by those that they now show.
    pub accept_host_keys: Vec<String>,
}

impl Environment {
    pub fn keyring(&self, mut host_keys: BTreeMap<String, String>) -> Arc<Keyring> {
        let is_of = |name: &str, host: &str| name.rsplit_once(':').is_some_and(|own| own.0.eq_ignore_ascii_case(host));
        host_keys.retain(|name, _| self.accept_host_keys.iter().all(|host| !is_of(name, host)));
        let patience = Duration::from_secs(self.wait("a host", if self.glance { 8 } else { 15 }).seconds());
        let mut keyring = Keyring::new(host_keys, patience, self.ask.clone());
        (keyring.confirm, keyring.accepted_hosts) = (self.confirm.clone(), self.accept_host_keys.clone());
        Arc::new(keyring)
    }

    /// Tells this machine's state from every other's.
    pub fn keeper(&self) -> String {
        // Jobs in containers that share an engine have the same home, but not the same host name.
        let machine = rustix::system::uname();
        let place = [machine.nodename().to_bytes(), self.home.root().as_os_str().as_encoded_bytes()].concat();
        kw_packages::Digest::of(place).short()
    }

    /// The user's engine, for a build that belongs to no local cluster. One is needed only where there is no mmdebstrap.
    pub async fn builder(&self) -> Option<Builder> {
        let owner = Owner { cluster: String::new(), keeper: self.home.root().display().to_string() };
        Some(Builder { engine: self.connector.engine(None, &[]).await.ok()?.builder?, owner })
    }

    /// A wait for `what`, of `seconds` before `--timeout-factor` stretches it.
    pub fn wait(&self, what: impl Into<String>, seconds: u64) -> Wait {
        Wait::new(what.into(), Duration::from_secs(seconds).mul_f64(self.timeout_factor))
    }

    /// Those whose state can be read.
    pub fn states(&self) -> Result<Vec<ClusterState>> {
        Ok(self.home.clusters()?.iter().filter_map(|name| self.state(name).ok()).collect())
    }

    /// With its patches and flags, for which the state's key is needed. [`Self::state`] leaves them encrypted.
    pub fn whole_state(&self, name: &kw_spec::ClusterName) -> Result<Option<ClusterState>> {
        let dir = self.home.cluster(name);
        let Some(mut state) = dir.state::<ClusterState>()? else { return Ok(None) };
        state.unseal(|| Ok(dir.secrets::<Secrets>()?)).map(|()| Some(state))
    }

    /// A cluster's settings, fit to be printed.
    pub fn shown_spec(&self, name: &kw_spec::ClusterName) -> Result<Cluster> {
        let spec = self.whole_state(name)?.ok_or_else(|| Error::NoCluster(name.clone()))?.spec;
        if state::secret_settings(&spec).is_empty() {
            return Ok(spec);
        }
        Ok(state::masked(spec, &self.home.cluster(name).secrets()?))
    }

    pub fn state(&self, name: &ClusterName) -> Result<ClusterState> {
        self.home.cluster(name).state()?.ok_or_else(|| Error::NoCluster(name.clone()))
    }
}
