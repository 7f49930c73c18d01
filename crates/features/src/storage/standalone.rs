//! Exports that are no cluster's, as for Nomad, and what this machine remembers of such hosts.

use std::net::Ipv4Addr;
use std::sync::Arc;

use kw_cluster::connector::ssh_target;
use kw_host::ssh::{Keyring, SshHost};
use kw_packages::Fetcher;
use kw_spec::{Export, HostName, Login, ServerPath};

use super::server;
use super::server::{Listed, Server};
use crate::prelude::*;

/// It holds no password. It is state, so a field that is added needs a default.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OtherHosts {
    host_keys: BTreeMap<String, String>,
    exports: Vec<Kept>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Kept {
    export: Export,
    address: Ipv4Addr,
}

impl Kept {
    fn listed(&self) -> Listed {
        let Export { host, path, clients, .. } = self.export.clone();
        Listed { cluster: None, host, server: self.address, path, clients }
    }
}

impl OtherHosts {
    pub fn listed(&self) -> Vec<Listed> {
        self.exports.iter().map(Kept::listed).collect()
    }

    pub fn keyring(env: &Environment) -> Result<Arc<Keyring>> {
        Ok(env.keyring(env.home.other_hosts::<Self>()?.host_keys))
    }

    pub fn connect(host: &HostName, login: &Login, keyring: &Arc<Keyring>) -> SshHost {
        SshHost::new(ssh_target(host, login, login.password.clone()), keyring.clone())
    }

    /// With the host keys that have been seen.
    pub fn amend(env: &Environment, keyring: &Keyring, change: impl FnOnce(&mut Self)) -> Result<()> {
        Ok(env.home.amend_other_hosts(|known: &mut Self| {
            known.host_keys.extend(keyring.known());
            change(known);
        })?)
    }
}

/// Each is its own owner, so that any machine can change it without knowing of the others.
fn owner(path: &ServerPath) -> String {
    format!("no cluster {path}")
}

fn server<'a>(env: &Environment, host: &'a SshHost, fetcher: &'a Fetcher) -> Server<'a> {
    Server { host, fetcher, is_node: false, seconds: env.wait("the NFS server", 60).seconds() }
}

/// A `preview` only logs in.
pub async fn create_standalone(
    env: &Environment,
    fetcher: &Fetcher,
    export: Export,
    preview: bool,
    warn: impl Fn(String),
) -> Result<Listed> {
    export.check("path")?;
    if export.clients.is_empty() {
        return Err(Error::usage(
            "an export without a cluster needs a list of clients",
            "name them, as in --clients 192.0.2.0/24",
        ));
    }
    let keyring = OtherHosts::keyring(env)?;
    let host = OtherHosts::connect(&export.host, &export.ssh, &keyring);
    let kept = Kept { address: server::address_of(&export.host, &host).await?, export };
    let listed = kept.listed();
    if !preview {
        let wanted = [(listed.path.clone(), listed.clients.iter().copied().collect())];
        server(env, &host, fetcher).serve(&owner(&listed.path), &wanted, warn).await?;
        OtherHosts::amend(env, &keyring, |known| {
            known.exports.retain(|other| !other.export.is_same_dir(&kept.export));
            known.exports.push(kept);
        })?;
    }
    Ok(listed)
}

/// Its login comes before the one that made it. With `force`, a host that is gone is only forgotten.
pub async fn delete_standalone(
    env: &Environment,
    fetcher: &Fetcher,
    doomed: Export,
    force: bool,
    warn: impl Fn(String),
) -> Result<()> {
    let is_meant = |kept: &Kept| kept.export.is_same_dir(&doomed);
    let earlier = env.home.other_hosts::<OtherHosts>()?.exports.into_iter().find(is_meant);
    let login = doomed.ssh.clone().or(&earlier.map(|kept| kept.export.ssh).unwrap_or_default());
    let keyring = OtherHosts::keyring(env)?;
    match server(env, &OtherHosts::connect(&doomed.host, &login, &keyring), fetcher).end(&doomed.path).await {
        Err(Error::Host(dead @ kw_host::Error::Unreachable { .. })) if force => {
            warn(format!("{dead}; the export is only forgotten"))
        }
        ended => ended?,
    }
    OtherHosts::amend(env, &keyring, |known| known.exports.retain(|kept| !is_meant(kept)))
}

/// Of every cluster, and then those that have none.
pub fn all_exports(env: &Environment) -> Result<Vec<Listed>> {
    let mut all = Vec::new();
    for name in env.home.clusters()? {
        all.extend(server::listed_exports(&env.state(&name)?));
    }
    Ok(all.into_iter().chain(env.home.other_hosts::<OtherHosts>()?.listed()).collect())
}
