//! What an NFS server would answer to a mount from this machine.

use std::path::Path;

use kw_agent::Share;

use super::exports::COST_OF_ROOT;
use super::mounts;
use crate::commands::shell;
use crate::fields::{nearest, short_list};
use crate::finding::{Finding, Fix};
use crate::nfs::{Access, Server, ShareStatus, Unreachable};
use crate::report::Skipped;
use crate::{Facts, Report, Subject, exports};

pub fn check(facts: &Facts, report: &mut Report) {
    let Some(ShareStatus { share, server, stale_mounts }) = &facts.nfs else { return };
    let subject = Subject::new("share", share);
    match server {
        Err(error) => report.add(unreachable(&share.server, &subject, error)),
        Ok(server) => {
            let (versions, address) = (short_list(&server.versions), server.local_address);
            report.note(format!("{} answers NFS {versions}, and this machine calls it from {address}", share.server));
            match access(share, &subject, server) {
                Ok(finding) => report.add(finding),
                Err(why) => report.skipped.push(Skipped::new(format!("what root may do in {share}"), why)),
            }
            report.add(statd(share, &subject, server));
        }
    }
    for path in stale_mounts {
        let remount = [shell(&["umount", "-l", path]), shell(&["mount", "-t", "nfs", &share.to_string(), path])];
        let cause = format!("the share was removed or replaced on the server while it was mounted at {path}");
        let finding =
            Finding::proved("nfs-stale", &subject, cause).seen("listing that directory gives a stale file handle");
        report.add(finding.fix(Fix::run("mount it again", remount.join(" && ")).on("this machine")));
    }
}

fn unreachable(server: &str, subject: &Subject, error: &Unreachable) -> Finding {
    let found = |cause: String| Finding::proved("nfs-unreachable", subject, cause);
    match error {
        Unreachable::NoSuchName(error) if mounts::is_service_name(server) => {
            let finding = Finding::proved("nfs-service-name", subject, mounts::service_name_cause(server));
            finding.seen(error).advise("use the Service's clusterIP")
        }
        Unreachable::NoSuchName(error) => {
            found(format!("the name {server} does not resolve")).seen(error).advise("correct it, or use an address")
        }
        Unreachable::Refused(address) => found(format!("{server} is up, but its NFS service is not"))
            .seen(format!("{address} refuses the connection"))
            .fix(Fix::run("start the NFS service", "systemctl enable --now nfs-server").on(server)),
        Unreachable::NoAnswer(error) => found(format!("{server} does not answer on the NFS port"))
            .seen(error)
            .advise("check that the server is on, and that no firewall blocks TCP port 2049"),
    }
}

/// `Err` is why root's access could not be tested.
fn access(share: &Share, subject: &Subject, server: &Server) -> Result<Option<Finding>, &'static str> {
    let (Share { server: host, path }, client) = (share, server.local_address);
    let listed = server.exports.as_deref().unwrap_or_default();
    let parents: Vec<_> = listed.iter().filter(|export| Path::new(path).starts_with(&export.path)).collect();
    let clients = || parents.iter().map(|export| format!("{} is for {}", export.path, short_list(&export.clients)));
    // NFS 4's paths may start anywhere on the server, so only a listed one is put into a command.
    let is_real_path = !parents.is_empty() && path != "/";
    let on_server = |advice: &str, words: &[&str]| match is_real_path {
        true => Fix::run(advice, shell(words)).on(host),
        false => Fix::advice(advice),
    };
    let export = |advice: &str, options: &str| {
        if !is_real_path || parents.iter().any(|export| export.clients.contains(&client.to_string())) {
            let edit = format!("give {client} the options {options} in the server's exports, and run `exportfs -ra`");
            return Fix::advice(format!("{advice}: {edit}"));
        }
        let root = parents.iter().map(|export| &export.path).max_by_key(|root| root.len()).unwrap_or(path);
        let entry = format!("{} {client}({options},sync,no_subtree_check)", exports::quote(root));
        let append = format!("{} >>/etc/exports.d/added.exports", shell(&["printf", r"%s\n", &entry]));
        Fix::run(advice, format!("mkdir -p /etc/exports.d && {append} && exportfs -ra")).on(host)
    };
    let allow = |advice: &str| export(advice, "rw").loosens("this client can read and change the export's files");
    let proved = |id, cause: String| Finding::proved(id, subject, cause);
    let suspected = |id, cause: String| Finding::suspected(id, subject, cause);
    let answers = || [server.by_v3, server.by_v4].into_iter().flatten();
    let is_port_accepted = server.from_reserved_port || server.by_v4 != Some(Access::Refused);

    Ok(Some(match answers().find(|access| access.is_mountable()).or(answers().next()) {
        Some(Access::Writable) => return Ok(None),
        Some(Access::ReadOnly) => proved("nfs-read-only", format!("the share is exported to {client} read-only"))
            .seen("the server reports a read-only file system")
            .fix(allow("allow writing")),
        Some(Access::RootSquashed) => {
            let cause =
                format!("root on {client} is squashed and may not write, so a CSI driver cannot create directories");
            let chown = on_server("on the server, give the directory to `nobody`", &["chown", "65534:65534", path]);
            proved("nfs-root-squashed", cause)
                .seen("the export is writable, but denies writes to user 0")
                .fix(chown.loosens("root on every client can create and remove entries in that directory"))
                .fix(export("turn root squashing off", "rw,no_root_squash").loosens(COST_OF_ROOT))
        }
        Some(Access::Unwritable) => {
            suspected("nfs-root-squashed", "root may not write: it is squashed, or the export is read-only".into())
                .seen("a server that has just started does not say which")
                .advise("check again in two minutes")
        }
        _ if server.exports.is_some() && parents.is_empty() && is_port_accepted => {
            let paths = listed.iter().map(|export| export.path.as_str());
            let ends_in_path = |export: &&str| path.split('/').any(|part| export.rsplit('/').next() == Some(part));
            let meant = nearest(path, paths.clone()).or(paths.clone().find(ends_in_path));
            proved("nfs-no-export", format!("{host} has no export that contains {path}"))
                .seen(format!("the server exports {}", short_list(paths)))
                .fix(meant.map(|meant| Fix::advice(format!("use the full path, such as {host}:{meant}"))))
                .fix(allow("export the directory"))
        }
        _ if !parents.is_empty() && parents.iter().all(|export| export.is_closed_to(client)) => {
            let cause = format!("this machine, {client}, is not among the export's clients");
            proved("nfs-client-refused", cause).seen_all(clients().next()).fix(allow("add this machine"))
        }
        Some(Access::Missing) if !parents.is_empty() => {
            proved("nfs-no-export", format!("the export {} has no directory {path}", parents[0].path))
                .seen("the server finds no such file")
                .fix(on_server("create the directory", &["mkdir", "-p", path]))
        }
        None => return Err("the server broke off the exchange"),
        _ if !server.from_reserved_port => {
            return Err("most exports answer only a port below 1024, so run this as root");
        }
        Some(Access::Missing) => {
            suspected("nfs-no-export", format!("{host} does not export {path}, or not to {client}"))
                .seen("NFS 4 hides an export from clients that it is not for")
                .fix(Fix::run("see what the server exports, and to whom", "exportfs -v").on(host))
        }
        _ => {
            let cause =
                format!("{host} refuses {client}: it is not among the clients, is behind NAT, or lacks Kerberos");
            suspected("nfs-client-refused", cause).seen_all(clients()).fix(allow("add this machine"))
        }
    }))
}

fn statd(share: &Share, subject: &Subject, server: &Server) -> Option<Finding> {
    let [by_v3, by_v4] = [server.by_v3, server.by_v4].map(|access| access.is_some_and(Access::is_mountable));
    if !by_v3 || by_v4 || server.has_statd && server.statd_runs_here {
        return None;
    }
    let place = if server.has_statd { "this machine" } else { &share.server };
    let enable_v4 = "nfsconf --set nfsd vers4 y && systemctl restart nfs-server";
    let use_v4 = match server.versions == ["3"] {
        true => Fix::run("turn on NFS 4, whose locks need no statd", enable_v4).on(&share.server),
        false => Fix::advice("use NFS 4, whose locks need no statd: its paths start at the export that has fsid=0"),
    };
    let start =
        Fix::run("start rpc.statd, which does not help a CSI driver's container", mounts::START_STATD).on(place);
    // A host's mount.nfs starts statd when it is needed, but a container's cannot.
    let graded = if server.has_statd { Finding::suspected } else { Finding::proved };
    let cause =
        format!("only NFS 3 can mount the share, and its locks need rpc.statd, which is not running on {place}");
    Some(
        graded("nfs-statd", subject, cause)
            .seen(format!("rpcbind on {place} lists no working statd"))
            .fix(use_v4)
            .fix(start),
    )
}
