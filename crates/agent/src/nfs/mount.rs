//! One mount: the best version that both sides have, or else the reason that there is none.

use std::ffi::CString;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use rustix::io::Errno;

use super::{Options, Share};
use crate::rpc::{self, Export};

/// `start_statd` is called before a mount whose locks need that.
pub fn mount(share: &Share, target: &Path, options: &Options, start_statd: impl Fn() -> Result<()>) -> Result<()> {
    let (server, own) = reach(share, options)?;
    let mut refusal = None;
    for version in options.versions() {
        let mut ours = vec![format!("vers={version}"), format!("addr={server}")];
        if version.starts_with('4') {
            // What one minor version refuses, so do the others.
            if refusal.is_some() {
                continue;
            }
            ours.push(format!("clientaddr={own}"));
        } else {
            match rpc::exports(server) {
                Some(listed) if covering(&listed, share).next().is_none() => bail!(explain(share, own, None, &listed)),
                None if refusal.is_some() => break,
                _ if options.locks() => start_statd().context("locks on NFS 3 need rpc.statd, which did not start")?,
                _ => {}
            }
            ours.extend(options.value("proto").is_none().then(|| "mountproto=tcp".to_owned()));
        }
        let text = CString::new(options.text(ours)).context("the mount options hold a NUL")?;
        match rustix::mount::mount(share.to_string(), target, "nfs", options.flags, &*text) {
            Ok(()) => return Ok(()),
            Err(Errno::NODEV) => bail!(
                "the kernel has no NFS client, so nothing on this machine can mount {share}: install the kernel's `nfs` module, \
                 or for a container, use an engine whose kernel has it"
            ),
            Err(Errno::PROTONOSUPPORT | Errno::PFNOSUPPORT | Errno::INVAL | Errno::OPNOTSUPP) => {}
            Err(errno @ (Errno::NOENT | Errno::ACCESS | Errno::PERM)) => refusal = Some(errno),
            Err(errno) => bail!("could not mount {share} with NFS {version}: {errno}"),
        }
    }
    match refusal {
        Some(Errno::PERM) if !may_mount() => {
            bail!("this process may not mount {share}: run it as root, in a privileged container")
        }
        Some(errno) => bail!(explain(share, own, Some(errno), &rpc::exports(server).unwrap_or_default())),
        None => bail!(
            "{share} cannot be mounted with NFS {}: the server or this kernel lacks that, or the kernel does not know \
             one of the options {:?} (`dmesg` names it)",
            options.versions().join(", "),
            options.text([])
        ),
    }
}

fn may_mount() -> bool {
    let held = rustix::thread::capabilities(None);
    held.is_ok_and(|held| held.effective.contains(rustix::thread::CapabilitySet::SYS_ADMIN))
}

/// The server's address and this client's. The kernel would wait minutes for a dead server, and hold up other mounts.
fn reach(share: &Share, options: &Options) -> Result<(IpAddr, IpAddr)> {
    let server = &share.server;
    let port = options.value("port").and_then(|port| port.parse().ok()).filter(|port| *port != 0);
    let found = (server.as_str(), port.unwrap_or(2049)).to_socket_addrs();
    let mut addresses: Vec<SocketAddr> = found
        .map_err(|error| {
            anyhow!("the server {server} cannot be reached: its name does not resolve on this machine ({error})")
        })?
        .collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let mut failure = String::new();
    for address in addresses {
        let elsewhere = |error: std::io::Error| match error.kind() {
            std::io::ErrorKind::ConnectionRefused if port.is_none() => {
                rpc::ping(rpc::find(address.ip(), rpc::NFS).ok().flatten().ok_or(error)?, rpc::NFS)
            }
            _ => Err(error),
        };
        match rpc::ping(address, rpc::NFS).or_else(elsewhere) {
            Ok(own) => return Ok((address.ip(), own)),
            Err(error) => failure = format!("{address}: {error}"),
        }
    }
    bail!(
        "the server {server} cannot be reached ({failure}): see that its NFS service runs, and that no firewall closes that port"
    )
}

/// The exports that hold `share`.
fn covering<'a>(listed: &'a [Export], share: &Share) -> impl Iterator<Item = &'a Export> {
    listed.iter().filter(|export| Path::new(&share.path).starts_with(&export.path))
}

/// NFS 4 hides an export from a client that it leaves out, so only the server's list tells that from a missing one.
fn explain(share: &Share, own: IpAddr, errno: Option<Errno>, listed: &[Export]) -> String {
    let Share { server, path } = share;
    let add = format!(
        "add {own} to its clients: in /etc/exports and then `exportfs -ra`, or with `kubewright create export --clients`"
    );
    let holding: Vec<&Export> = covering(listed, share).collect();
    match (holding.first(), errno) {
        (None, _) if !listed.is_empty() || errno.is_none() => {
            let paths: Vec<_> = listed.iter().take(20).map(|export| export.path.as_str()).collect();
            format!(
                "there is no such export as {path} on {server}, which exports {}",
                if paths.is_empty() { "nothing".into() } else { paths.join(", ") }
            )
        }
        (Some(export), _) if holding.iter().all(|export| export.is_closed_to(own)) => format!(
            "this client's address, {own}, is not in the export {server}:{}, which is for {}: {add}",
            export.path,
            export.clients.join(", ")
        ),
        (Some(export), Some(Errno::NOENT)) if export.path != *path => {
            format!("the export {server}:{} has no directory {path}: make it on the server", export.path)
        }
        (None, Some(Errno::NOENT)) => format!(
            "{server} shows this client no {path}: either there is no such export, or this client's address, {own}, is not in it; \
             check the path, or {add}"
        ),
        _ => format!(
            "{server} refuses to share {path}: this client's address, {own}, is not in the export, or reaches it through NAT, or the \
             export wants Kerberos; {add}"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_explained_as_far_as_the_servers_list_allows() {
        let (share, own) = ("nas:/data/a".parse().unwrap(), "192.0.2.7".parse().unwrap());
        for (path, clients, words) in [
            ("/database", "*", "no such export as /data/a on nas, which exports /database"),
            (
                "/data",
                "10.0.0.0/8 192.0.2.8 192.0.3.0/255.255.255.0",
                "192.0.2.7, is not in the export nas:/data, which is for",
            ),
            ("/data", "192.0.2.0/255.255.255.0", "has no directory /data/a"),
            ("/data/a", "@trusted", "or reaches it through NAT"),
        ] {
            let listed = [Export { path: path.into(), clients: clients.split(' ').map(Into::into).collect() }];
            let said = explain(&share, own, Some(Errno::NOENT), &listed);
            assert!(said.contains(words), "{said}");
        }
        assert!(explain(&share, own, Some(Errno::NOENT), &[]).contains("either there is no such export, or"));
    }
}
