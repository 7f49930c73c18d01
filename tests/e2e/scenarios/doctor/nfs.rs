//! The kernel's NFS server in a virtual machine, with the faults of the story about Nomad.

use anyhow::Result;
use serde_json::json;

use super::{command_of, first, healthy};
use crate::lab::{Run, User, eventually, hosts};
use crate::{mentions, same};

pub fn server() -> Result<()> {
    let (user, [server]) = (User::new()?, hosts::start("--vm --docker")?);
    let doctor = |path: &str| user.kubewright(&format!("doctor nfs {}:{path}", server.address));
    let fix = |id: &str, path: &str| {
        let finding = eventually(id, || first(doctor(path), id))?;
        same!((&finding["certainty"], &finding["fixes"][0]["runOn"]), (&json!("proved"), &json!(server.address)));
        server.console(command_of(&finding)?).ok().map(drop)
    };
    let is_well = |path: &str| eventually("it has cleared", || healthy(doctor(path)));
    let exports = "/srv/open *(rw,no_root_squash)\n/srv/scratch 10.214.0.0/16(rw,sync)\n/srv/fixed *(ro)\n/srv/private 192.0.2.0/24(rw)\n";
    let directories = "mkdir -m 777 /srv/{fixed,private}; mkdir /srv/{open,scratch}";
    server
        .console(&format!(
            "{directories}; nfsconf --set nfsd grace-time 10; cat >/etc/exports; systemctl stop nfs-server"
        ))
        .given(exports)?;

    fix("nfs-unreachable", "/srv/open")?;
    mentions!(is_well("/srv/open")?["notes"].to_string(), "NFS 4.2, 4.1", ", 3,");
    mentions!(first(doctor("/scratch/gitea"), "nfs-no-export")?["fixes"][0].to_string(), ":/srv/scratch");
    for (id, path) in [
        ("nfs-root-squashed", "/srv/scratch"),
        ("nfs-read-only", "/srv/fixed"),
        ("nfs-client-refused", "/srv/private"),
        ("nfs-no-export", "/srv/open/absent"),
    ] {
        fix(id, path).and_then(|()| is_well(path))?;
    }

    server.console("nfsconf --set nfsd vers4 n; systemctl restart nfs-server; systemctl stop rpc-statd").ok()?;
    fix("nfs-statd", "/srv/open").and_then(|()| is_well("/srv/open"))?;

    // With NFS 4.1 and 4.2 alone, it takes a session, and the server lists nothing.
    let only_4 = "nfsconf --set nfsd vers3 n; nfsconf --set nfsd vers4.0 n; chown 0 /srv/scratch; rm /etc/exports.d/*; systemctl restart nfs-server";
    server.console(only_4).ok()?;
    same!(is_well("/srv/open")?["skipped"], json!([]));
    eventually("its grace has ended", || {
        same!(first(doctor("/srv/scratch"), "nfs-root-squashed")?["certainty"], json!("proved"));
        Ok(())
    })?;
    first(doctor("/srv/fixed"), "nfs-read-only")?;
    first(doctor("/srv/none"), "nfs-no-export")?;
    Ok(())
}
