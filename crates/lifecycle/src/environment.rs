//! This machine, and the flags that hold for a whole command.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use kw_host::ssh::{Ask, Confirm, Keyring};
use kw_packages::Cache;
use kw_spec::ClusterName;
use kw_state::Home;

use crate::{ClusterState, Error, Result};

/// What a command knows before it has chosen a cluster.
#[derive(Clone)]
pub struct Environment {
    pub home: Home,
    pub store: Cache,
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
    pub(crate) fn keyring(&self, mut host_keys: BTreeMap<String, String>) -> Arc<Keyring> {
        let is_of = |name: &str, host: &str| name.rsplit_once(':').is_some_and(|own| own.0.eq_ignore_ascii_case(host));
        host_keys.retain(|name, _| self.accept_host_keys.iter().all(|host| !is_of(name, host)));
        let patience = std::time::Duration::from_secs(self.wait("a host", if self.glance { 8 } else { 15 }).seconds());
        let mut keyring = Keyring::new(host_keys, patience, self.ask.clone());
        (keyring.confirm, keyring.accepted_hosts) = (self.confirm.clone(), self.accept_host_keys.clone());
        Arc::new(keyring)
    }

    /// Tells this machine's state from every other's.
    pub(crate) fn keeper(&self) -> String {
        // Jobs in containers that share an engine have the same home, but not the same host name.
        let machine = rustix::system::uname();
        let place = [machine.nodename().to_bytes(), self.home.root().as_os_str().as_encoded_bytes()].concat();
        kw_packages::Digest::of(place).short()
    }

    pub fn record(&self, name: &ClusterName) -> Result<ClusterState> {
        self.home.cluster(name).record()?.ok_or_else(|| Error::NoCluster(name.clone()))
    }
}
