//! NFS volumes in pods, on workers that have a kernel of their own.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::nfs::{check_writes, writer};
use crate::lab::hosts::{self, Host};
use crate::lab::{Cluster, Run, User, eventually, repository, site};
use crate::{mentions, same};

/// Two pods, one on each worker, write five lines each to the PVC `notes`.
fn ten_lines(cluster: &Cluster, pvc: &Value, server: &Host, file: &str) -> Result<()> {
    let test = |arguments: &str| cluster.kubectl(&format!("-n test {arguments}"));
    test("apply -f -").given(
        json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "notes" }, "spec": pvc })
            .to_string(),
    )?;
    test("apply -f").arg(repository().join("examples/nfs/writers.yaml")).ok()?;
    if let Err(error) = test("wait --for=condition=complete --timeout=300s job/writers").ok() {
        return Err(error.context(test("get events").ok()?));
    }
    let written = server.console(&format!("cat {file}")).ok()?;
    let mut nodes: Vec<&str> = written.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    nodes.sort_unstable();
    same!(Vec::from_iter(nodes.chunk_by(|one, other| one == other).map(<[_]>::len)), [5, 5]);
    test("delete --cascade=foreground job/writers pvc/notes").ok().map(drop)
}

fn pvc(class: &str) -> Value {
    json!({ "storageClassName": class, "accessModes": ["ReadWriteMany"], "resources": { "requests": { "storage": "1Gi" } } })
}

pub fn pods() -> Result<()> {
    let (mut user, [master], [first, second]) = (User::new()?, hosts::start("")?, hosts::start("--vm")?);
    user.set("KUBEWRIGHT_TIMEOUT_FACTOR", 4);
    let file = |workers: &[Host]| {
        let nodes = site::file(std::slice::from_ref(&master), workers);
        user.write(
            "c.yaml",
            format!(
                "{nodes}system: {{firewall: iptables}}\nstorage:\n  exports: [{{host: {}, path: /var/shared}}]\n",
                master.address
            ),
        )
    };
    file(std::slice::from_ref(&first))?;
    let said = user.kubewright("create cluster -f c.yaml").says(0)?;
    ensure!(!said.contains("does not work"), "{said}");
    let cluster = Cluster { user: user.clone(), name: "site" };
    user.write("n.yaml", hosts::node_file("site", "", &second.entry()))?;
    user.kubewright("create nodes -f n.yaml").ok()?;

    let source = json!({ "server": master.address, "path": "/var/shared" });
    let spec = json!({ "storageClassName": "manual", "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteMany"], "nfs": source });
    cluster.apply(
        &json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": "by-hand" }, "spec": spec }),
    )?;
    cluster.kubectl("create namespace test").ok()?;
    ten_lines(&cluster, &pvc("manual"), &master, "/var/shared/lines.txt")?;
    ten_lines(&cluster, &pvc("shared"), &master, "/var/shared/test/notes-pvc-*/lines.txt")?;
    eventually("the PVC's directory is gone", || master.console("test -z \"$(ls /var/shared/test)\"").ok())?;

    kernel_server(&cluster, &first, &second)?;
    mentions!(user.kubewright(&format!("delete -n {} site", first.address)).says(3)?, "the export /srv/kernel");
    user.kubewright("delete cluster site --yes").ok()?;
    same!(first.console("exportfs; ls /srv/kernel").ok()?, "default\nkube-system\n");
    ensure!(!master.accepts(2049), "the server still listens");
    second.console("test ! -L /sbin/mount.nfs").ok()?;
    Ok(())
}

fn kernel_server(cluster: &Cluster, server: &Host, client: &Host) -> Result<()> {
    same!(
        cluster.kubewright(&format!("create export /srv/kernel --on {} -o json", server.address)).json()?["server"],
        json!(server.address)
    );
    mentions!(server.console("exportfs -v").ok()?, &client.address, ",root_squash", "fsid=");
    let install = |share: &str| cluster.kubewright(&format!("install csi --server {} --share {share}", server.address));
    mentions!(install("/srv/absent").says(1)?, "no such export");
    install("/srv/kernel").ok()?;

    cluster.create_pvc("data", Some("nfs"), "ReadWriteMany")?;
    let start = |script: &str| {
        cluster.start_pod("app", |spec| {
            spec["nodeName"] = json!(client.name);
            spec["securityContext"] = json!({ "runAsUser": 1234, "fsGroup": 4321 });
            spec["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
            let main = &mut spec["containers"][0];
            main["volumeMounts"] = json!([{ "name": "data", "mountPath": "/data" }]);
            main["command"][3] = json!(format!("({script}) & exec httpd -f -p 8080"));
        })
    };
    start("mkdir -m 700 /data/private; touch /data/private/key")?;
    eventually("it has written", || cluster.in_pod("app", "ls /data/private/key").ok())?;
    cluster.kubectl("delete pod app").ok()?;
    start(&writer("/data").replace("$((", "$$(("))?;
    same!(cluster.in_pod("app", "stat -c %g /data /data/private").ok()?, "4321\n4321\n");
    let lines = || server.console("cat /srv/kernel/default/data-*/lines").ok();
    check_writes(
        || cluster.in_pod("app", "cat /tmp/acknowledged").ok(),
        lines,
        || {
            cluster.kubectl("-n kube-system delete pod -l k8s-app=kubewright-nfs").ok()?;
            server.console("systemctl restart nfs-server").ok().map(drop)
        },
    )?;

    // The node's own client, on NFS 3. kubewright's firewall opens only NFS 4's port.
    server.console("export PATH=$PATH:$(echo /opt/kubewright/v*)/bin; XTABLES_LIBDIR=$(echo /opt/kubewright/v*)/lib/xtables iptables -I INPUT -j ACCEPT").ok()?;
    let lock = format!(
        "mount -t nfs -o vers=3 {}:/srv/kernel /mnt; flock /mnt/lock findmnt -no OPTIONS /mnt; rm /mnt/lock; umount /mnt",
        server.address
    );
    mentions!(client.console(&lock).ok()?, "vers=3", "local_lock=none");

    server.console("systemctl stop nfs-server").ok()?;
    cluster.kubectl("delete pod app --grace-period 1 --timeout 300s").ok()?;
    eventually("it is unmounted", || client.console("! grep /srv/kernel /proc/mounts").ok())?;
    mentions!(cluster.kubewright("start").says(0)?, "set the NFS exports");
    Ok(())
}
