//! A cluster's NFS exports: which host each is on, and making that host serve them.

use kw_cluster::state::NfsHost;
use kw_spec::{Clients, HostName};

use super::server::{Server, Wanted};
use super::{driver, server};
use crate::prelude::*;

/// A node has one name, however the file calls it.
pub fn export_host(state: &ClusterState, host: &HostName) -> HostName {
    state.find_node(host.as_str()).ok().and_then(|node| node.name.as_str().parse().ok()).unwrap_or(host.clone())
}

/// What the cluster has keeps its place, and what the file says of it counts.
pub fn carry_over_exports(state: &ClusterState, wanted: &mut Cluster) {
    fn merged<T: Clone>(had: &[T], given: &[T], is_same: impl Fn(&T, &T) -> bool) -> Vec<T> {
        let kept = had.iter().map(|old| given.iter().find(|new| is_same(old, new)).unwrap_or(old));
        kept.chain(given.iter().filter(|new| !had.iter().any(|old| is_same(old, new)))).cloned().collect()
    }
    let (had, storage) = (&state.spec.storage, &mut wanted.storage);
    storage.exports.iter_mut().for_each(|export| export.host = export_host(state, &export.host));
    // A file is all that there is to correct an unfinished creation with.
    if state.stage == Stage::Creating {
        return;
    }
    storage.exports = merged(&had.exports, &storage.exports, kw_spec::Export::is_same_dir);
    storage.classes = merged(&had.classes, &storage.classes, |one, other| one.name == other.name);
}

/// Returns notices. A host that is no node is asked for its address, once.
pub async fn place_exports(state: &mut ClusterState, context: &Context) -> Result<Vec<String>> {
    let mut notices = Vec::new();
    for (host, server) in std::mem::take(&mut state.nfs.servers) {
        if server.ssh.is_none() && state.node_named(&host).is_none() {
            notices.push(format!("node {host} is gone, and its exports with it"));
            state.spec.storage.exports.retain(|export| export.host != host);
        } else {
            state.nfs.servers.insert(export_host(state, &host), server);
        }
    }
    for index in 0..state.spec.storage.exports.len() {
        let export = state.spec.storage.exports[index].clone();
        let (host, login) = (export_host(state, &export.host), export.ssh.or(&state.spec.ssh));
        let known = state.nfs.servers.get(&host).cloned();
        let (address, ssh) = match (state.node_named(&host), &known) {
            (Some(node), _) => (state.placement(node).address, None),
            (None, _) if state.is_local() => return state.find_node(host.as_str()).map(|_| notices),
            (None, Some(known)) => (known.address, Some(login)),
            (None, None) => {
                let outside = Node::on_host(host.clone(), Role::Worker, login.clone(), Default::default());
                (server::address_of(&host, &*context.host(&outside)).await?, Some(login))
            }
        };
        let (mut served, applied) = known.map(|known| (known.served, known.applied)).unwrap_or_default();
        served.iter_mut().for_each(|export| export.host = host.clone());
        state.nfs.servers.insert(host.clone(), NfsHost { address, ssh, served, applied });
        state.spec.storage.exports[index].host = host;
    }
    state.spec.check()?;

    state.nfs.has_driver |= !driver::nfs_classes(state).is_empty();
    Ok(notices)
}

/// A host that is no node is reached as if it were one.
pub fn nfs_node(state: &ClusterState, host: &HostName) -> Option<Node> {
    let outside = || {
        Some(Node::on_host(host.clone(), Role::Worker, state.nfs.servers.get(host)?.ssh.clone()?, Default::default()))
    };
    state.node_named(host).cloned().or_else(outside)
}

pub fn wanted_on(state: &ClusterState, host: &HostName) -> Vec<Wanted> {
    let nodes: BTreeSet<Clients> =
        state.spec.nodes.iter().map(|node| Clients(state.placement(node).address.into())).collect();
    state
        .exports_on(host.as_str())
        .map(|export| (export.path.clone(), nodes.iter().chain(&export.clients).copied().collect()))
        .collect()
}

pub fn exports_digest(state: &ClusterState, host: &HostName) -> Option<String> {
    Some(Digest::of_value(&wanted_on(state, host)).short())
}

/// After a change that a host refused, which would otherwise stop every later command.
pub fn go_back_to_served(state: &mut ClusterState, host: &HostName) {
    let served = state.nfs.servers.get(host).map(|server| server.served.clone()).unwrap_or_default();
    let exports = &mut state.spec.storage.exports;
    let first = exports.iter().position(|export| export.host == *host).unwrap_or(exports.len());
    exports.retain(|export| export.host != *host);
    if served.is_empty() {
        state.nfs.servers.remove(host);
    }
    exports.splice(first..first, served);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Serving {
    /// The command is about something else, so a host that fails stops it only over a new export.
    Follow,
    Insist,
    /// The host is to export nothing for the cluster any more.
    End,
}

pub struct SetExports(pub HostName, pub Serving);

impl Step for SetExports {
    fn info(&self) -> Info {
        match self {
            Self(host, Serving::End) => Info::changes("end-exports", format!("end the NFS exports of {host}")).long(),
            Self(host, _) => Info::changes("set-exports", format!("set the NFS exports of {host}")).long(),
        }
    }

    fn needs(&self, _: &ClusterState, _: Option<&Node>) -> Result<Downloads> {
        Ok(Some(vec![Artifact::NfsServer]))
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let (fetcher, SetExports(name, how)) = (task.fetcher().await?, self);
        let state = context.state();
        let (Some(node), Some(known)) = (nfs_node(&state, name), state.nfs.servers.get(name)) else { return Ok(()) };
        let (host, wanted) =
            (context.host(&node), if *how == Serving::End { Vec::new() } else { wanted_on(&state, name) });
        let seconds = context.env.wait("the NFS server", 60).seconds();
        let server = Server { host: &*host, fetcher: &fetcher, is_node: known.ssh.is_none(), seconds };
        if let Err(error) = server.serve(&state.membership(), &wanted, |text| task.warn(text)).await {
            let has_new = wanted.iter().any(|(path, _)| known.served.iter().all(|old| old.path != *path));
            if *how == Serving::Insist || has_new && state.stage != Stage::Restoring {
                if state.stage == Stage::Created {
                    context.amend(|state| go_back_to_served(state, name))?;
                }
                return Err(error);
            }
            task.warn(format!("the exports of {name} stay as they were: {}", with_causes(&error)));
            if !wanted.is_empty() {
                return Ok(());
            }
        }
        let (served, applied) = (state.exports_on(name.as_str()).cloned().collect(), exports_digest(&state, name));
        context.amend(|kept| match kept.nfs.servers.get_mut(name).filter(|_| !wanted.is_empty()) {
            Some(own) => (own.served, own.applied) = (served, applied),
            None => drop(kept.nfs.servers.remove(name)),
        })
    }
}
