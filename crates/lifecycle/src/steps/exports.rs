//! A cluster's exports on one host.

use kw_packages::Supply;
use kw_spec::HostName;

use crate::exports::Server;
use crate::{Context, Error, Result};

/// With `end`, whatever the record says. A host that is down holds up only the making of its first export.
pub async fn serve(context: &Context, supply: Supply, name: &HostName, end: bool, warn: impl Fn(String)) -> Result<()> {
    let record = context.record();
    let (Some(node), Some(known)) = (record.nfs_node(name), record.nfs.servers.get(name)) else { return Ok(()) };
    let (host, wanted) = (context.host(&node), if end { Vec::new() } else { record.wanted_on(name) });
    let seconds = context.env.wait("the NFS server", 60).seconds();
    let server = Server { host: &*host, supply: &supply, is_node: known.ssh.is_none(), seconds };
    match server.serve(&record.membership(), &wanted, &warn).await {
        Err(Error::Host(dead @ kw_host::Error::Unreachable { .. })) if known.applied.is_some() || wanted.is_empty() => {
            warn(format!("{dead}; its exports stay as they were"));
            if !wanted.is_empty() {
                return Ok(());
            }
        }
        served => served?,
    }
    context.amend(|kept| match wanted.is_empty() {
        true => drop(kept.nfs.servers.remove(name)),
        false => drop(kept.nfs.servers.entry(name.clone()).and_modify(|own| own.applied = record.exports_digest(name))),
    })
}
