//! This machine, and the flags that hold for a whole command.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use kw_host::ssh::{Ask, Keyring};
use kw_packages::Store;
use kw_spec::ClusterName;
use kw_state::Home;

use crate::{Error, Record, Result};

/// What a command knows before it has chosen a cluster.
#[derive(Clone)]
pub struct Environment {
    pub home: Home,
    pub store: Store,
    /// The files that kubectl would read, in its order.
    pub kubeconfigs: Vec<PathBuf>,
    pub timeout_factor: f64,
    /// How many nodes may be worked on at once.
    pub serial: Option<usize>,
    pub ask: Ask,
    /// For a look at many clusters, where one that hangs gets less time.
    pub glance: bool,
    /// Hosts whose recorded SSH keys are to be replaced by those that they now show.
    pub accept_host_keys: Vec<String>,
}

impl Environment {
    pub(crate) fn keyring(&self, mut host_keys: BTreeMap<String, String>) -> Arc<Keyring> {
        host_keys.retain(|name, _| self.accept_host_keys.iter().all(|host| !name.starts_with(&format!("{host}:"))));
        let patience = std::time::Duration::from_secs(self.wait("a host", if self.glance { 8 } else { 15 }).seconds());
        Arc::new(Keyring::new(host_keys, patience, self.ask.clone()))
    }

    /// Tells this machine's state from every other's.
    pub(crate) fn keeper(&self) -> String {
        // Jobs in containers that share an engine have the same home, but not the same host name.
        let machine = rustix::system::uname();
        let place = [machine.nodename().to_bytes(), self.home.root().as_os_str().as_encoded_bytes()].concat();
        kw_packages::Digest::of(place).short()
    }

    pub fn record(&self, name: &ClusterName) -> Result<Record> {
        self.home.cluster(name).record()?.ok_or_else(|| Error::NoCluster(name.clone()))
    }
}
