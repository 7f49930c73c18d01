//! NFS exports, and the CSI driver by itself. This machine's kernel need not have NFS: mounts are made in a virtual one.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::lab::csi::{Driver, field};
use crate::lab::hosts::{self, Host};
use crate::lab::{Run, Show, User, common_cluster, docker, eventually};
use crate::{mentions, same};

pub fn bad_usage() -> Result<()> {
    let user = super::files::user_with_released_state()?;
    same!(user.kubewright("get exports -o json").json()?[0]["server"], "192.0.2.9");
    same!(user.kubewright("get exports hosts -o json").json()?, json!([]));
    for arguments in [
        "create export /etc/kubernetes --on cp1 -n sample",
        "create export /srv/a/../b --on cp1 -n sample",
        "create export /srv/a -n hosts",
        "create export /srv/a --on nas --standalone",
        "create export /srv/a --on nas --clients 192.0.2.1/24",
        "install csi sample --server a --share /b --class standard",
        "install csi --nomad --server a --share /${NOMAD_ALLOC_ID}",
    ] {
        user.kubewright(arguments).shows(2)?;
    }
    user.kubewright("delete export /srv/absent").shows(0)?;
    let mut preview = user.kubewright("install csi --nomad --server nas --dry-run --share");
    let printed = preview.arg("/a \"b\" %{c}").env("NOMAD_ADDR", "http://127.0.0.1:1").ok()?;
    mentions!(printed, r#""--nfs-server=nas:/a \"b\" %%{c}","#, r#"job "kubewright-nfs-node""#, r#"plugin_id = "nfs""#);
    Ok(())
}

/// A local cluster's shared directory. Only the server's side can be seen here.
pub fn local_export() -> Result<()> {
    let cluster = common_cluster()?;
    let (share, server) = (cluster.user.path("shared $(dir)"), cluster.node_address("main-cp1")?);
    let cannot_mount =
        !std::fs::read_to_string("/proc/filesystems")?.contains("nfs") && !std::fs::exists("/proc/modules")?;
    if cannot_mount {
        mentions!(cluster.kubewright("create export -o yaml").says(3)?, "no NFS client", "storageClassName: shared");
        mentions!(cluster.kubewright("install csi --server nas --share /a").says(1)?, "no NFS client");
        same!(cluster.kubewright("get exports -o json").json()?, json!([]));
        same!(cluster.kubectl("get storageclass nfs --ignore-not-found").ok()?, "");
    }
    let (printed, said) = cluster.kubewright("create export").ends(0, b"")?;
    same!(String::from_utf8(printed)?, format!("{server}:{}\n", share.display()));
    same!(said.contains("no pod of this cluster can mount NFS"), cannot_mount);
    same!(cluster.kubewright("apply -f cluster.yaml --dry-run").ok()?, "");
    let settings = cluster.on_node("cp1", "cat /var/lib/kubewright-nfs/ganesha.conf").ok()?;
    same!(settings.matches("Clients =").count(), 3);
    let knock = || cluster.node_can("worker1", &format!("bash -c ': </dev/tcp/{server}/2049'"));
    ensure!(knock()?, "the server does not listen");
    mentions!(cluster.kubewright("create export /srv/image --on cp1").says(1)?, "file handles do not last");
    same!(cluster.kubewright("get exports -o json").json()?.as_array().map(Vec::len), Some(1));
    cluster.kubewright("start").ok()?;
    mentions!(cluster.user.kubewright("delete -n worker1 main --dry-run").ok()?, "set the NFS exports of main-cp1");

    let theirs = json!({ "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": { "name": "theirs" }, "provisioner": "a.example" });
    cluster.apply(&theirs)?;
    mentions!(
        cluster.kubewright("install csi --server nas --share /a --class theirs").says(3)?,
        "that kubewright did not create"
    );
    cluster.kubectl("delete storageclass theirs").ok()?;

    let mut volumes = cluster.kubewright("get exports -o yaml").ok()?;
    same!(volumes.contains("PersistentVolume"), !cannot_mount);
    if cannot_mount {
        let spec = json!({ "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteMany"], "nfs": { "server": server, "path": share } });
        volumes = json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": "nfs-dir-1" }, "spec": spec }).to_string();
    }
    cluster.kubectl("apply -f -").given(&volumes)?;
    cluster.user.write("shared $(dir)/precious", "")?;
    mentions!(cluster.kubewright("delete export").arg(&share).says(3)?, "is in use by volume nfs-dir-");
    cluster.kubectl("delete -f -").given(&volumes)?;
    cluster.kubewright("delete export").arg(&share).ok()?;
    ensure!(!knock()? && share.join("precious").exists(), "the server is still there, or the data is not");
    same!(cluster.kubewright("get exports -o json").json()?, json!([]));
    Ok(())
}

fn refusal<T>(outcome: Result<T>) -> String {
    outcome.err().map(|error| error.to_string()).unwrap_or_default()
}

/// Appends lines to `FOLDER/lines`, each followed by a sync, and notes the last that was acknowledged.
pub fn writer(directory: &str) -> String {
    format!(
        "n=1; while echo $n | dd of={directory}/lines bs=8 seek=$n conv=sync,notrunc,fsync 2>/dev/null; do echo $n >/tmp/n; mv /tmp/n /tmp/acknowledged; n=$((n + 1)); sleep 0.1; done"
    )
}

/// `acknowledged` reads that note, and `on_server` the file. The writer must outlast `fault`, and lose nothing.
pub fn check_writes(
    acknowledged: impl Fn() -> Result<String>,
    on_server: impl Fn() -> Result<String>,
    fault: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let count = || anyhow::Ok(acknowledged()?.trim().parse::<usize>()?);
    let passes = |mark: usize| {
        eventually("the writer goes on", || {
            count().and_then(|now| (now > mark + 3).then_some(now).ok_or_else(|| anyhow::anyhow!("it is at {now}")))
        })
    };
    passes(0)?;
    fault()?;
    let last = passes(count()?)?;
    let lines: Vec<String> = on_server()?.replace('\0', "").lines().take(last).map(str::to_owned).collect();
    same!(lines, Vec::from_iter((1..=last).map(|number| number.to_string())));
    Ok(())
}

pub fn driver() -> Result<()> {
    let (mut user, [nas], [vm]) = (User::new()?, hosts::start("")?, hosts::start("--vm")?);
    user.set("KUBEWRIGHT_SSH_PASSWORD", "lab");
    let before = super::lima::files_of(&nas)?;
    let export = |path: &str, clients: &str| {
        user.kubewright(&format!("create export --on {} --clients {clients}", nas.address)).arg(path).ok()
    };
    same!(export(SHARE, &vm.address)?, format!("{}:{SHARE}\n", nas.address));
    let driver = Driver::start(&vm, &format!("--nfs-server '{}:{SHARE}'", nas.address))?;
    volumes(&driver, &nas, &vm)?;

    export("/var/others", "192.0.2.0/24")?;
    nas.console("mkdir -p /var/roots/data").ok()?;
    export("/var/roots", &vm.address)?;
    for (server, share, words) in [
        (&*nas.address, "/var/absent", "no such export"),
        (&nas.address, "/var/others", &*format!("this client's address, {}, is not in", vm.address)),
        (&nas.address, "/var/roots", "Root is squashed"),
        (&vm.address, "/a", "cannot be reached"),
    ] {
        mentions!(refusal(driver.create("refused", &[("server", server), ("share", share)])), words);
    }
    vm.console("ln -s /opt/kubewright-agent /sbin/mount.nfs; mkdir /mnt/plain").ok()?;
    vm.console(&format!(
        "mount -t nfs -o ro,noatime {}:/var/roots /mnt/plain; test -d /mnt/plain/data; umount /mnt/plain",
        nas.address
    ))
    .ok()?;
    dead_server(&driver, &nas, &vm)?;

    let stranger = User::new()?;
    stranger
        .kubewright(&format!("delete export /var/others --force --on {}", nas.address))
        .env("KUBEWRIGHT_SSH_PASSWORD", "lab")
        .ok()?;
    mentions!(nas.console("grep -c 'Path =' /var/lib/kubewright-nfs/ganesha.conf").ok()?, "2");
    for path in [SHARE, "/var/others", "/var/roots"] {
        user.kubewright("delete export").arg(path).ok()?;
    }
    ensure!(!nas.accepts(2049), "the server still runs");
    nas.console("test -d /var/roots/data").ok()?;
    super::lima::check_reset(&nas, &before)?;
    Ok(())
}

const SHARE: &str = r#"/var/our "share" #1"#;

fn volumes(driver: &Driver, nas: &Host, vm: &Host) -> Result<()> {
    let on_server = |script: &str| nas.console(&format!("cd '{SHARE}'; {script}")).ok();
    let id = driver.create("data", &[("uid", "1234"), ("gid", "4321"), ("mode", "750")])?;
    same!(on_server("stat -c '%u %g %a' . data")?, "65534 65534 755\n1234 4321 750\n");
    driver.publish(&id, "/mnt/data", &[])?;
    driver.publish(&id, "/mnt/data", &[])?;
    mentions!(refusal(driver.publish(&id, "/mnt/data", &[("mountOptions", "ro")])), "code 6:", "read-write");
    mentions!(vm.console("findmnt -no OPTIONS /mnt/data").ok()?, "vers=4.2", "hard");
    driver.call("Node/NodeGetVolumeStats", &[field(1, &id), field(2, "/mnt/data")])?;

    let as_owner = "systemd-run --quiet --unit writer setpriv --reuid 1234 --regid 4321 --clear-groups sh -c";
    vm.console(&format!(
        "{as_owner} 'mkdir -m 700 /mnt/data/private; touch /mnt/data/private/key; {}'",
        writer("/mnt/data")
    ))
    .ok()?;
    check_writes(
        || vm.console("cat /tmp/acknowledged").ok(),
        || on_server("cat data/lines"),
        || {
            driver.restart(vm)?;
            nas.console("systemctl kill --signal KILL nfs-kubewright").ok().map(drop)
        },
    )?;
    vm.console("systemctl stop writer").ok()?;
    driver.unpublish(&id, "/mnt/data")?;
    driver.delete(&id).and_then(|()| driver.delete(&id))?;

    let of_group = driver.create("group", &[("gid", "4321"), ("mode", "2770")])?;
    same!(on_server("stat -c '%u %g %a' group")?, "65534 4321 2770\n");
    driver.delete(&of_group)?;

    on_server("mkdir mine; ln -s /var link")?;
    for (name, directory) in [("adopting", "mine"), ("archived", "a/b"), ("retained", "c")] {
        let fate = name.strip_suffix("ed").map_or("delete", |stem| if stem == "archiv" { "archive" } else { stem });
        driver.delete(&driver.create(name, &[("subDir", directory), ("onDelete", fate)])?)?;
    }
    for (name, directory) in [("../x", ""), ("x", "../x"), ("x", "a/../../x"), ("x", "link/x")] {
        mentions!(refusal(driver.create(name, &[("subDir", directory)])), "the share");
        let mount =
            driver.publish(name, "/mnt/out", &[("subDir", if directory.is_empty() { name } else { directory })]);
        ensure!(refusal(mount).starts_with("code "), "the driver did not refuse to mount {name} at {directory}");
    }
    same!(on_server("test ! -e ../x; ls . a | sed 's/-[0-9]*$//' | xargs")?, ".: a c link mine a: archived-b\n");
    Ok(())
}

/// With a task that is stuck in a write to it.
fn dead_server(driver: &Driver, nas: &Host, vm: &Host) -> Result<()> {
    let id = driver.create("doomed", &[])?;
    driver.publish(&id, "/mnt/doomed", &[])?;
    vm.console(&format!("systemd-run --quiet --unit stuck sh -c '{}'", writer("/mnt/doomed"))).ok()?;
    eventually("it writes", || vm.console("test -s /mnt/doomed/lines").ok())?;
    docker(&format!("pause {}", nas.name))?;
    mentions!(
        refusal(driver.call("Node/NodeGetVolumeStats", &[field(1, &id), field(2, "/mnt/doomed")])),
        "cannot be reached"
    );
    mentions!(refusal(driver.publish(&id, "/mnt/late", &[])), "never answers");
    driver.unpublish(&id, "/mnt/doomed")?;
    same!(vm.console("sed -n '/ .mnt./p' /proc/mounts").ok()?, "");
    docker(&format!("unpause {}", nas.name))?;
    vm.console("systemctl stop stuck || true").ok().map(drop)
}
