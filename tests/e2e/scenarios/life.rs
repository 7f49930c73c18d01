//! A cluster from its creation to its deletion, with mishaps on the way.

use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::json;

use crate::lab::{Cluster, Run, User, common_cluster, docker, engine_contents};
use crate::{mentions, same};

pub fn killed_and_resumed() -> Result<()> {
    let user = User::new()?;
    let create = || user.kubewright("create cluster --nodes 2");

    let first = create().background()?;
    first.line_with("create the cluster's network")?;
    first.signal(Signal::STOP)?;
    mentions!(
        user.kubewright("delete cluster").says(1)?,
        "another command is changing cluster dev: `create cluster`, process"
    );
    first.signal(Signal::INT)?;
    first.signal(Signal::CONT)?;
    same!(first.status()?, Some(130));
    mentions!(user.kubewright("create cluster --nodes 3").says(1)?, "unfinished", "other settings");

    // Each kill comes as a step ends, when the steps that follow it are under way.
    for step in ["create the container of", "configure services on dev-cp1", "reach the API", "store kubeadm's"] {
        create().background()?.kill_after(step, Duration::ZERO)?;
    }
    mentions!(String::from_utf8(user.kubewright("status").ends(4, b"")?.0)?, "unfinished");
    create().ok()?;

    let cluster = Cluster { user: user.clone(), name: "dev" };
    cluster.start_pod_on("one", "dev-cp1")?;
    cluster.start_pod_on("two", "dev-worker1")?;
    cluster.call_service("one", "two")?;
    same!(user.kubewright("start -o json").json()?["steps"], json!([]));

    // With its state lost too, its name is not reused by accident, and it can still be deleted.
    std::fs::remove_dir_all(user.path("state"))?;
    mentions!(create().says(1)?, "whose state is gone", "kubewright import cluster --container dev-cp1");
    cluster.delete()?;
    same!(engine_contents()?, [""; 0]);
    Ok(())
}

/// By now it has an added node and the registry add-on.
pub fn delete_common_cluster() -> Result<()> {
    common_cluster()?.delete()?;
    same!(engine_contents()?, [""; 0]);
    same!(host_settings()?, *SETTINGS_AT_START);
    Ok(())
}

/// The second cluster has the first's bootstrap objects, under other UIDs, and its controllers keep the pods that it was given.
pub fn head_start() -> Result<()> {
    let user = User::new()?;
    let uids = |cluster: &Cluster| cluster.field("clusterroles,priorityclasses,roles -A", ".items[*].metadata.uid");
    let first = Cluster::create(&user, "first", "")?;
    let earlier = uids(&first)?;
    first.delete()?;

    let cluster = Cluster::create(&user, "second", "--nodes 3")?;
    let own = uids(&cluster)?;
    same!(
        (own.split(' ').count(), own.split(' ').find(|uid| earlier.contains(uid))),
        (earlier.split(' ').count(), None)
    );
    for workload in ["daemonset/kube-proxy", "daemonset/kubewright-network", "deployment/coredns"] {
        cluster.kubectl(&format!("-n kube-system rollout status --timeout=150s {workload}")).ok()?;
    }
    let events =
        |reason: &str| cluster.field(&format!("events -A --field-selector reason={reason}"), ".items[*].message");
    same!([events("SuccessfulCreate")?, events("SuccessfulDelete")?], ["", ""]);
    let pods = || cluster.field("pods -n kube-system -l k8s-app=kube-proxy", ".items[*].metadata.name");
    let before = pods()?;
    for command in ["restart", "status --timeout=150s"] {
        cluster.kubectl(&format!("-n kube-system rollout {command} daemonset/kube-proxy")).ok()?;
    }
    same!(pods()?.split(' ').find(|name| before.contains(name)), None::<&str>);
    cluster.delete()
}

pub fn pod_sysctls() -> Result<()> {
    let cluster = common_cluster()?;
    let wanted = [
        ("kernel.shm_rmid_forced", "1"),
        ("net.ipv4.ip_local_port_range", "20000\t30000"),
        ("net.ipv4.ip_unprivileged_port_start", "81"),
        ("net.ipv4.ping_group_range", "0\t1000"),
    ];
    let read = format!("cd /proc/sys; cat {}", wanted.map(|(name, _)| name.replace('.', "/")).join(" "));
    let of_the_node = cluster.on_node("worker1", &read).ok()?;
    cluster.start_pod("tuned", |spec| {
        spec["nodeName"] = json!("main-worker1");
        spec["securityContext"]["sysctls"] = json!(wanted.map(|(name, value)| json!({ "name": name, "value": value })));
        spec["volumes"] = json!([{ "name": "proc", "hostPath": { "path": "/proc" } }]);
        spec["containers"][0]["volumeMounts"] = json!([{ "name": "proc", "mountPath": "/node", "readOnly": true }]);
    })?;
    same!(cluster.in_pod("tuned", &read).ok()?, wanted.map(|(_, value)| format!("{value}\n")).concat());
    same!(cluster.on_node("worker1", &read).ok()?, of_the_node);
    // As a metrics exporter reads it.
    same!(cluster.in_pod("tuned", "cat /node/sys/kernel/ostype").ok()?, "Linux\n");
    cluster.kubectl("delete pod tuned").ok()?;

    // Nothing is written: the kernel is only asked what could be, in an IPC namespace such as a pod has.
    let find = "cd /proc/sys; unshare --ipc find -L * -name net -prune -o -name '.r[ow]' -prune -o -type f -fstype proc -writable -print";
    let writable = cluster.on_node("worker1", find).ok()?;
    mentions!(writable, "kernel/shmmax", "kernel/msgmax", "kernel/sem", "fs/mqueue/msg_max");
    let is_ipc =
        |name: &&str| ["kernel/shm", "kernel/msg", "kernel/sem", "fs/mqueue/"].iter().any(|own| name.starts_with(own));
    same!(Vec::from_iter(writable.lines().filter(|name| !is_ipc(name))), [""; 0]);
    Ok(())
}

fn host_settings() -> Result<Vec<String>> {
    let names = [
        "kernel/panic",
        "kernel/panic_on_oops",
        "vm/overcommit_memory",
        "vm/panic_on_oom",
        "kernel/keys/root_maxkeys",
        "kernel/keys/root_maxbytes",
        "kernel/core_pattern",
        "kernel/pid_max",
        "fs/file-max",
        "fs/nr_open",
    ];
    names.iter().map(|name| Ok(format!("{name} {}", std::fs::read_to_string(format!("/proc/sys/{name}"))?))).collect()
}

/// Read before any scenario has made a cluster.
pub static SETTINGS_AT_START: std::sync::LazyLock<Vec<String>> =
    std::sync::LazyLock::new(|| host_settings().unwrap_or_default());

pub fn stop_prune_start_delete() -> Result<()> {
    let user = User::new()?;
    let theirs = "apiVersion: v1\nkind: Config\ncontexts:\n- name: work\n  context:\n    cluster: work\n";
    user.write(".kube/config", theirs)?;
    let cluster = Cluster::create(&user, "dev", "--nodes 2 --share shared")?;
    cluster.create_pvc("local", None, "ReadWriteOnce")?;
    cluster.create_pvc("common", Some("shared"), "ReadWriteMany")?;
    cluster.start_pod_with_pvc("db", "local", Some("dev-cp1"))?;
    cluster.start_pod_with_pvc("web", "common", Some("dev-worker1"))?;
    cluster.in_pod("db", "echo row >/data/table").ok()?;
    cluster.in_pod("web", "echo page >/data/page").ok()?;
    let identity = || {
        anyhow::Ok((
            user.kubewright("get kubeconfig").ok()?,
            cluster.field("nodes", ".items[*].status.nodeInfo.machineID")?,
        ))
    };
    let before = identity()?;

    let prunes: [&[&str]; 2] = [&[], &["system prune -f --all"]];
    for prune in prunes {
        user.kubewright("stop").ok()?;
        mentions!(String::from_utf8(user.kubewright("status").ends(4, b"")?.0)?, "is stopped");
        prune.iter().try_for_each(|arguments| docker(arguments).map(drop))?;
        user.kubewright("start").ok()?;
        cluster.call_service("db", "web")?;
        same!(cluster.in_pod("db", "cat /data/table").ok()?, "row\n");
        same!(identity()?, before);
    }

    // Without its network the container must be replaced, and a file on its own layer would go with it.
    cluster.on_node("worker1", "mkdir -p /opt/empty; echo mine >/opt/notes").ok()?;
    docker("stop dev-worker1")?;
    docker("stop dev-cp1")?;
    docker("network prune -f")?;
    for command in ["start", "doctor --no-probes --fix"] {
        mentions!(user.kubewright(command).says(3)?, "dev-worker1 is made again, without /opt/notes\n", "--yes");
    }
    user.kubewright("start --yes").ok()?;
    same!(identity()?, before);

    docker("rm -f dev-worker1")?;
    docker("volume rm kubewright-dev-worker1")?;
    mentions!(user.kubewright("start").says(0)?, "volume kubewright-dev-worker1 is gone");
    cluster.call_service("db", "web")?;

    docker("rm -f dev-cp1")?;
    docker("volume rm kubewright-dev-cp1")?;
    mentions!(user.kubewright("start").says(1)?, "kubewright-dev-cp1", "lost etcd", "kubewright delete cluster dev");

    cluster.delete()?;
    same!(engine_contents()?, [""; 0]);
    same!(user.read("shared/default/common/page")?, "page\n");
    ensure!(!user.path("state/dev").exists(), "the cluster's state is still there");
    let kubeconfig = user.read(".kube/config")?;
    ensure!(
        kubeconfig.starts_with(theirs) && !kubeconfig.contains("kubewright"),
        "the kubeconfig is now:\n{kubeconfig}"
    );
    same!(host_settings()?, *SETTINGS_AT_START);
    Ok(())
}

pub fn local_control_planes() -> Result<()> {
    let user = User::new()?;
    let cluster = Cluster::create(&user, "dev", "--nodes 1")?;
    user.kubewright("create nodes --control-planes 2").ok()?;
    // The first had no need of an election while it was alone.
    ensure!(
        !cluster.on_node("cp1", "ps axww").ok()?.contains("--leader-elect=false"),
        "two controller managers may be at work"
    );

    docker("kill dev-cp1")?;
    user.kubewright("create nodes --workers 1").ok()?;
    user.kubewright("delete -n cp1 dev").ok()?;
    let nodes = cluster.kubectl("--kubeconfig .kube/config get nodes -o name").ok()?;
    same!(nodes, "node/dev-cp2\nnode/dev-cp3\nnode/dev-worker1\n");
    user.kubewright("delete -n dev-cp3 dev").ok()?;
    mentions!(user.kubewright("delete -n cp2 dev").says(3)?, "last control plane");
    cluster.start_pod_on("web", "dev-worker1")?;
    cluster.call_service("web", "web")?;
    ensure!(
        engine_contents()?.iter().all(|name| !name.contains("cp1") && !name.contains("cp3")),
        "a removed node left something"
    );
    cluster.delete()
}
