//! Which host each export is on, and where clients reach it.

use kw_spec::{Cluster, HostName, Node, Role};

use crate::observe::Observed;
use crate::record::NfsHost;
use crate::render::nfs;
use crate::{ClusterState, Context, Error, Result, Stage, exports};

/// A node has one name, however the file calls it.
pub fn own_name(record: &ClusterState, host: &HostName) -> HostName {
    record.find_node(host.as_str()).ok().and_then(|node| node.name.as_str().parse().ok()).unwrap_or(host.clone())
}

/// What the cluster has keeps its place, and what the file says of it counts.
pub fn carry_over(record: &ClusterState, wanted: &mut Cluster) {
    fn merged<T: Clone>(had: &[T], given: &[T], is_same: impl Fn(&T, &T) -> bool) -> Vec<T> {
        let kept = had.iter().map(|old| given.iter().find(|new| is_same(old, new)).unwrap_or(old));
        kept.chain(given.iter().filter(|new| !had.iter().any(|old| is_same(old, new)))).cloned().collect()
    }
    let (had, storage) = (&record.spec.storage, &mut wanted.storage);
    storage.exports.iter_mut().for_each(|export| export.host = own_name(record, &export.host));
    // A file is all that there is to correct an unfinished creation with.
    if record.stage == Stage::Creating {
        return;
    }
    storage.exports = merged(&had.exports, &storage.exports, kw_spec::Export::is_same_folder);
    storage.classes = merged(&had.classes, &storage.classes, |one, other| one.name == other.name);
}

/// Returns notices. A host that is no node is asked for its address, once.
pub async fn place(record: &mut ClusterState, context: &Context) -> Result<Vec<String>> {
    let mut notices = Vec::new();
    for (host, server) in std::mem::take(&mut record.nfs.servers) {
        if server.ssh.is_none() && record.node_named(&host).is_none() {
            notices.push(format!("node {host} is gone, and its exports with it"));
            record.spec.storage.exports.retain(|export| export.host != host);
        } else {
            record.nfs.servers.insert(own_name(record, &host), server);
        }
    }
    for index in 0..record.spec.storage.exports.len() {
        let export = record.spec.storage.exports[index].clone();
        let (host, login) = (own_name(record, &export.host), export.ssh.or(&record.spec.ssh));
        let known = record.nfs.servers.get(&host).cloned();
        let (address, ssh) = match (record.node_named(&host), &known) {
            (Some(node), _) => (record.placement(node).address, None),
            (None, _) if record.local.is_some() => return record.find_node(host.as_str()).map(|_| notices),
            (None, Some(known)) => (known.address, Some(login)),
            (None, None) => {
                let outside = Node::on_host(host.clone(), Role::Worker, login.clone(), Default::default());
                (exports::address_of(&host, &*context.host(&outside)).await?, Some(login))
            }
        };
        let (mut served, applied) = known.map(|known| (known.served, known.applied)).unwrap_or_default();
        served.iter_mut().for_each(|export| export.host = host.clone());
        record.nfs.servers.insert(host.clone(), NfsHost { address, ssh, served, applied });
        record.spec.storage.exports[index].host = host;
    }
    record.spec.check()?;

    record.nfs.has_driver |= !nfs::classes(record).is_empty();
    Ok(notices)
}

/// Notes the classes that are to be ours, unless someone else has one of such a name.
pub fn claim_classes(record: &mut ClusterState, observed: &Observed) -> Result<()> {
    for name in nfs::classes(record).into_iter().map(|class| class.name) {
        let live = observed.api.as_ref().ok().and_then(|view| view.addons.get(&format!("StorageClass {name}")));
        if live.is_some_and(String::is_empty) && !record.nfs.classes.contains(&name) {
            let message = format!("the cluster has a StorageClass {name} that is not ours");
            return Err(Error::refused(
                message,
                "delete it, which harms no volume, or with `install csi`, choose another --class",
            ));
        }
        record.nfs.classes.insert(name);
    }
    Ok(())
}
