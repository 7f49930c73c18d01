//! What an NFS server would say to a mount from this machine.

use std::path::Path;

use kw_agent::Share;

use super::exports::COST_OF_ROOT;
use super::{Check, mounts};
use crate::commands::line;
use crate::fields::{nearest, some_of};
use crate::finding::{Finding, Fix};
use crate::nfs::{Entry, Server, Silence};
use crate::report::Skipped;
use crate::{Case, Report, Subject, exports};

pub const CHECK: Check = Check {
    ids: &[
        "nfs-service-name",
        "nfs-unreachable",
        "nfs-no-export",
        "nfs-client-refused",
        "nfs-read-only",
        "nfs-root-squashed",
        "nfs-statd",
        "nfs-stale",
    ],
    run,
};

fn run(case: &Case, report: &mut Report) {
    let Some(survey) = &case.nfs else { return };
    let (share, subject) = (&survey.share, Subject::new("share", &survey.share));
    match &survey.server {
        Err(silence) => report.add(unreachable(share, &subject, silence)),
        Ok(server) => {
            report.note(format!(
                "{} answers NFS {}, and this machine calls it from {}",
                share.server,
                some_of(&server.versions),
                server.own
            ));
            let finding = entry(share, &subject, server, report);
            report.add(finding);
            report.add(statd(share, &subject, server));
        }
    }
    for path in &survey.stale_mounts {
        let fix = Fix::run(
            "mount it afresh",
            format!("{} && {}", line(&["umount", "-l", path]), line(&["mount", "-t", "nfs", &share.to_string(), path])),
        );
        let finding = Finding::proved(
            "nfs-stale",
            &subject,
            format!("it was removed or replaced on the server while it was mounted at {path}"),
        );
        report.add(finding.seen("listing that folder gives a stale file handle").fix(fix.on("this machine")));
    }
}

fn unreachable(share: &Share, subject: &Subject, silence: &Silence) -> Finding {
    let (server, found) = (&share.server, |cause: String| Finding::proved("nfs-unreachable", subject, cause));
    match silence {
        Silence::NoSuchName(said) if mounts::is_a_service(server) => {
            let finding = Finding::proved(
                "nfs-service-name",
                subject,
                format!("{server} is a Service's name, which only pods can resolve, and not the nodes that mount"),
            );
            finding.seen(said).fix(Fix::advice("use the Service's clusterIP"))
        }
        Silence::NoSuchName(said) => found(format!("the name {server} does not resolve"))
            .seen(said)
            .fix(Fix::advice("correct it, or use an address")),
        Silence::Refused(address) => {
            let fix = Fix::run("start it", "systemctl enable --now nfs-server").on(server);
            found(format!("{server} is up, and its NFS service is not"))
                .seen(format!("{address} refuses the connection"))
                .fix(fix)
        }
        Silence::Unanswered(said) => {
            let fix = Fix::advice("see that it is on, and that no firewall closes TCP port 2049");
            found(format!("{server} does not answer on NFS's port")).seen(said).fix(fix)
        }
    }
}

fn entry(share: &Share, subject: &Subject, server: &Server, report: &mut Report) -> Option<Finding> {
    let (Share { server: host, path }, own) = (share, server.own);
    let listed = server.exports.as_deref().unwrap_or_default();
    let holding: Vec<_> = listed.iter().filter(|export| Path::new(path).starts_with(&export.path)).collect();
    // NFS 4's paths may start anywhere on the server, so only a listed one is put into a command.
    let is_servers_own = !holding.is_empty() && path != "/";
    let on_server = |advice: &str, words: &[&str]| {
        if is_servers_own { Fix::run(advice, line(words)).on(host) } else { Fix::advice(advice) }
    };
    let export = |advice: &str, options: &str| {
        let root = holding.iter().map(|export| &export.path).max_by_key(|root| root.len()).unwrap_or(path);
        let entry = format!("{} {own}({options},sync,no_subtree_check)", exports::quote(root));
        match !is_servers_own || holding.iter().any(|export| export.clients.contains(&own.to_string())) {
            true => Fix::advice(format!(
                "{advice}: give {own} the options {options} in the server's exports, and run `exportfs -ra`"
            )),
            false => {
                let append = format!("{} >>/etc/exports.d/added.exports", line(&["printf", r"%s\n", &entry]));
                Fix::run(advice, format!("mkdir -p /etc/exports.d && {append} && exportfs -ra")).on(host)
            }
        }
    };
    let proved = |id, cause: String| Finding::proved(id, subject, cause);
    let mut skip = |why: &str| {
        report.skipped.push(Skipped { what: format!("what root may do in {share}"), why: why.to_owned() });
        None
    };
    let entries = || [server.by_v3, server.by_v4].into_iter().flatten();

    Some(match entries().find(|entry| entry.is_reached()).or(entries().next()) {
        Some(Entry::Writable) => return None,
        Some(Entry::ReadOnly) => proved("nfs-read-only", format!("it is exported to {own} read-only"))
            .seen("the server calls it a read-only file system")
            .fix(export("allow writing", "rw").loosens("this client can change its files")),
        Some(Entry::Closed) => proved(
            "nfs-root-squashed",
            format!(
                "root on {own} is squashed to nobody, who may not write there, so a CSI plug-in cannot make its folders"
            ),
        )
        .seen("the export takes writes, and denies them to user 0")
        .fix(
            on_server("on the server, give the folder to nobody", &["chown", "65534:65534", path])
                .loosens("root on every client can make and remove what is directly in it"),
        )
        .fix(export("let root be root", "rw,no_root_squash").loosens(COST_OF_ROOT)),
        Some(Entry::Unwritable) => Finding::suspected(
            "nfs-root-squashed",
            subject,
            "root may not write there: it is squashed, or the export is read-only",
        )
        .seen("a server that has just started does not say which")
        .fix(Fix::advice("ask again in two minutes")),
        _ if server.exports.is_some()
            && holding.is_empty()
            && (server.from_reserved_port || server.by_v4 != Some(Entry::Refused)) =>
        {
            let paths = listed.iter().map(|export| export.path.as_str());
            let tail =
                |export: &&str| export.rsplit('/').next().is_some_and(|last| path.split('/').any(|part| part == last));
            let meant = nearest(path, paths.clone()).or(paths.clone().find(tail));
            proved("nfs-no-export", format!("{host} has no export that holds {path}"))
                .seen(format!("it exports {}", some_of(paths)))
                .fix(meant.map(|meant| Fix::advice(format!("write the whole path, such as {host}:{meant}"))))
                .fix(export("export it", "rw").loosens("this client can read and change all that is in it"))
        }
        _ if !holding.is_empty() && holding.iter().all(|export| export.is_closed_to(own)) => {
            proved("nfs-client-refused", format!("this machine, {own}, is not among the export's clients"))
                .seen(format!("{} is for {}", holding[0].path, some_of(&holding[0].clients)))
                .fix(export("add it", "rw").loosens("this client can read and change its files"))
        }
        Some(Entry::Missing) if !holding.is_empty() => {
            proved("nfs-no-export", format!("the export {} has no folder {path}", holding[0].path))
                .seen("the server finds no such file")
                .fix(on_server("make it", &["mkdir", "-p", path]))
        }
        None => return skip("the server broke off"),
        _ if !server.from_reserved_port => {
            return skip("most exports answer only a port below 1024, so run this as root");
        }
        Some(Entry::Missing) => Finding::suspected(
            "nfs-no-export",
            subject,
            format!("{host} shows {own} no {path}: it is not exported, or not to this client"),
        )
        .seen("NFS 4 hides an export from those that it is not for")
        .fix(Fix::run("see what it exports, and to whom", "exportfs -v").on(host)),
        _ => Finding::suspected(
            "nfs-client-refused",
            subject,
            format!("{host} refuses {own}: it is not among the clients, comes through NAT, or lacks Kerberos"),
        )
        .seen_all(holding.iter().map(|export| format!("{} is for {}", export.path, some_of(&export.clients))))
        .fix(export("add it", "rw").loosens("this client can read and change its files")),
    })
}

fn statd(share: &Share, subject: &Subject, server: &Server) -> Option<Finding> {
    let is_reached = |entry: Option<Entry>| entry.is_some_and(Entry::is_reached);
    if !is_reached(server.by_v3) || is_reached(server.by_v4) || server.has_statd && server.statd_runs_here {
        return None;
    }
    let place = if server.has_statd { "this machine" } else { &share.server };
    let newer = match server.versions == ["3"] {
        true => Fix::run(
            "turn on NFS 4, whose locks need no statd",
            "nfsconf --set nfsd vers4 y && systemctl restart nfs-server",
        )
        .on(&share.server),
        false => Fix::advice("use NFS 4, whose locks need no statd: its paths start at the export that has fsid=0"),
    };
    // A host's mount.nfs starts it when it is needed, and a container's cannot.
    let make = if server.has_statd { Finding::suspected } else { Finding::proved };
    let finding = make(
        "nfs-statd",
        subject,
        format!("it can be mounted only with NFS 3, whose locks need rpc.statd, which is not running on {place}"),
    );
    let start = Fix::run("start it, which does not help a plug-in's container", super::mounts::START_STATD).on(place);
    Some(finding.seen(format!("rpcbind on {place} leads to no statd")).fix(newer).fix(start))
}
