//! A cluster's exports on one host.

use kw_packages::Supply;
use kw_spec::HostName;

use crate::error::with_causes;
use crate::exports::Server;
use crate::plan::Serving;
use crate::{Context, Result, Stage};

pub async fn serve(
    context: &Context,
    supply: Supply,
    name: &HostName,
    how: Serving,
    warn: impl Fn(String),
) -> Result<()> {
    let record = context.record();
    let (Some(node), Some(known)) = (record.nfs_node(name), record.nfs.servers.get(name)) else { return Ok(()) };
    let (host, wanted) = (context.host(&node), if how == Serving::End { Vec::new() } else { record.wanted_on(name) });
    let seconds = context.env.wait("the NFS server", 60).seconds();
    let server = Server { host: &*host, supply: &supply, is_node: known.ssh.is_none(), seconds };
    if let Err(error) = server.serve(&record.membership(), &wanted, &warn).await {
        let has_new = wanted.iter().any(|(path, _)| known.served.iter().all(|old| old.path != *path));
        if how == Serving::Insist || has_new && record.stage != Stage::Restoring {
            if record.stage == Stage::Created {
                context.amend(|record| record.go_back_to_served(name))?;
            }
            return Err(error);
        }
        warn(format!("the exports of {name} stay as they were: {}", with_causes(&error)));
        if !wanted.is_empty() {
            return Ok(());
        }
    }
    let (served, applied) = (record.exports_on(name.as_str()).cloned().collect(), record.exports_digest(name));
    context.amend(|kept| match kept.nfs.servers.get_mut(name).filter(|_| !wanted.is_empty()) {
        Some(own) => (own.served, own.applied) = (served, applied),
        None => drop(kept.nfs.servers.remove(name)),
    })
}
