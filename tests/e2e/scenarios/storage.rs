//! The two StorageClasses.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::lab::{Cluster, Run, User, built, common_cluster, docker, eventually, repository};
use crate::{mentions, same};

const SHARE: &str = "shared $(dir)";

pub fn shared_volume() -> Result<()> {
    let cluster = common_cluster()?;
    cluster.kubectl("apply -f").arg(repository().join("examples/shared-volume")).ok()?;
    cluster.kubectl("wait --for=condition=complete --timeout=150s job/writers").ok()?;
    let written = cluster.user.read(&format!("{SHARE}/default/notes/lines.txt"))?;
    let mut lines_by_node: BTreeMap<&str, usize> = BTreeMap::new();
    written
        .lines()
        .filter_map(|line| line.rsplit(' ').next())
        .for_each(|node| *lines_by_node.entry(node).or_default() += 1);
    same!(lines_by_node, BTreeMap::from([("main-worker1", 5), ("main-worker2", 5)]));
    Ok(())
}

pub fn standard_class() -> Result<()> {
    let cluster = common_cluster()?;
    cluster.create_pvc("db", None, "ReadWriteOnce")?;
    cluster.start_pod_with_pvc("db", "db", Some("main-worker2"))?;
    same!(cluster.in_pod("db", "ls -A /data; echo row >/data/table").ok()?, "");
    cluster.kubectl("delete pod db").ok()?;

    cluster.start_pod_with_pvc("db", "db", None)?;
    same!(cluster.field("pod db", ".spec.nodeName")?, "main-worker2");
    same!(cluster.in_pod("db", "cat /data/table").ok()?, "row\n");
    cluster.kubectl("delete pod/db pvc/db").ok()?;
    eventually("its directory is gone", || {
        cluster.on_node("worker2", "test ! -e /var/lib/kubewright/volumes/default/db").ok()
    })?;

    cluster.create_pvc("many", None, "ReadWriteMany")?;
    cluster.kubectl("annotate pvc many volume.kubernetes.io/selected-node=main-worker1").ok()?;
    await_event(&cluster, "pvc many", "set `storageClassName: shared`")?;
    cluster.kubectl("delete pvc many").ok().map(drop)
}

pub fn reclaim_policies() -> Result<()> {
    let cluster = common_cluster()?;
    let user = &cluster.user;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": "kept" },
        "provisioner": "kubewright/shared",
        "reclaimPolicy": "Retain",
    });
    cluster.apply(&class)?;
    let bind = |pvc: &str, class| {
        cluster.create_pvc(pvc, Some(class), "ReadWriteMany")?;
        cluster.kubectl(&format!("wait --for=jsonpath={{.status.phase}}=Bound --timeout=150s pvc/{pvc}")).ok()?;
        let volume = format!("pv {}", cluster.field(&format!("pvc {pvc}"), ".spec.volumeName")?);
        anyhow::Ok((std::path::PathBuf::from(cluster.field(&volume, ".spec.hostPath.path")?), volume))
    };
    let await_removal = |volume: &str| {
        eventually("the volume is gone", || {
            same!(cluster.kubectl(&format!("get {volume} --ignore-not-found")).ok()?, "");
            Ok(())
        })
    };

    let (kept, kept_volume) = bind("data", "kept")?;
    same!(kept, user.path(SHARE).join("default/data"));
    std::fs::write(kept.join("precious"), "1")?;
    cluster.kubectl("delete pvc data").ok()?;

    // A PVC of the same name gets a directory of its own, and takes only that one with it, even when
    // its volume is deleted first.
    let (second, volume) = bind("data", "shared")?;
    ensure!(second != kept && std::fs::read_dir(&second)?.count() == 0, "{second:?} is not new");
    cluster.kubectl(&format!("delete --wait=false {volume}")).ok()?;
    cluster.kubectl("delete pvc data").ok()?;
    await_removal(&volume)?;
    cluster.kubectl(&format!("delete {kept_volume}")).ok()?;
    ensure!(!second.exists() && kept.join("precious").exists(), "the wrong directory was removed");

    // A directory that the user has put in a volume's place is not the volume's.
    let (replaced, volume) = bind("replaced", "shared")?;
    std::fs::rename(&replaced, user.path("moved"))?;
    std::fs::create_dir(&replaced)?;
    cluster.kubectl("delete pvc replaced").ok()?;
    await_removal(&volume)?;
    ensure!(replaced.exists(), "the user's directory was removed");

    // Nor does a removal cross a mount.
    let (mounted, volume) = bind("mounted", "shared")?;
    let node = cluster.field("-n kube-system pod -l k8s-app=kubewright-shared-volumes", ".items[0].spec.nodeName")?;
    let there = |script: &str| cluster.on_node(&node, &format!("cd '{}' && {script}", mounted.display())).ok();
    there("mkdir disk && mount -t tmpfs disk disk && touch disk/precious")?;
    cluster.kubectl("delete pvc mounted").ok()?;
    await_event(&cluster, &volume, "something is mounted at default/mounted/disk")?;
    there("test -e disk/precious && umount disk")?;
    await_removal(&volume)
}

/// MariaDB, by Helm: on a `local` volume in a directory of this machine, and on the default StorageClass.
pub fn database() -> Result<()> {
    let (user, tools, example) = (User::new()?, built("tools"), repository().join("examples/database"));
    user.write("cluster.yaml", std::fs::read(example.join("cluster.yaml"))?)?;
    std::fs::create_dir(user.path("data"))?;
    let cluster = Cluster::create(&user, "shop", "-f cluster.yaml")?;
    docker(&format!("import {} mariadb:11", tools.join("mariadb.tar").display()))?;
    cluster.kubewright("load docker-image mariadb:11").ok()?;
    cluster.kubectl("apply -f").arg(example.join("volume.yaml")).ok()?;

    for (release, class) in [("local", "local-storage"), ("usual", "")] {
        let mut helm =
            user.command(&tools.join("helm/bin/helm"), &format!("install {release} --wait --set storageClass={class}"));
        helm.arg(example.join("chart")).ok()?;
        let query = |text: &str| {
            cluster.kubectl(&format!("exec {release}-0 -- mariadb --no-defaults -uroot -Ne")).arg(text).ok()
        };
        query(
            "create database shop; create table shop.items (name text); insert into shop.items values ('tea'), ('jam')",
        )?;
        cluster.kubectl(&format!("delete pod {release}-0")).ok()?;
        same!(eventually("it is back", || query("select name from shop.items"))?, "tea\njam\n");
    }
    ensure!(user.path("data/shop/items.ibd").exists(), "the table is not in this machine's directory");
    cluster.delete()
}

fn await_event(cluster: &Cluster, object: &str, words: &str) -> Result<()> {
    eventually("an event explains it", || {
        mentions!(cluster.kubectl(&format!("describe {object}")).ok()?, words);
        Ok(())
    })
}
