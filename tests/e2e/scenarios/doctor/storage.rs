//! Databases, through the loss of their node's container.

use anyhow::Result;
use serde_json::{Value, json};

use super::workloads::{QUICK, by_hand, mount, pvc};
use super::{Cases, app, list, paste};
use crate::lab::{Cluster, Run, User, built, docker, eventually};
use crate::{mentions, same};

fn two_nodes() -> Result<Cases> {
    Ok(Cases { cluster: Cluster::create(&User::new()?, "dev", "--nodes 2")?, failures: Vec::new() })
}

/// What `stop` and `docker container prune` do to it.
fn replace_worker(cluster: &Cluster) -> Result<()> {
    docker("rm --force dev-worker1")?;
    cluster.kubewright("start").ok().map(drop)
}

fn on_worker(pod: &mut Value, source: Value) {
    mount(pod, source);
    pod["nodeSelector"] = json!({ "kubernetes.io/hostname": "dev-worker1" });
}

pub fn durability() -> Result<()> {
    const ODD: &str = "/srv/it's $(here) 100%";
    let cases = two_nodes()?;
    let cluster = &cases.cluster;
    let run = |name: &str, script: &str| {
        eventually(&format!("{name} runs"), || cluster.in_pod(&format!("deployment/{name}"), script).ok())
    };
    let on_host_path = |name, path: &str| app(name, "", |pod| on_worker(pod, json!({ "hostPath": { "path": path } })));

    // The question about MySQL: its directory is not there yet.
    cluster.apply(&list(by_hand("/c/k/share/mysql", "dev-worker1", "")))?;
    cases.fix("path-missing", QUICK)?;
    run("x", "echo first >/data/table")?;
    same!(cluster.user.read("kubewright-volumes/dev/dev-worker1/c/k/share/mysql/table")?, "first\n");

    // Directories that have data already: in the container's layer, in memory, and where it is safe.
    cluster.on_node("worker1", "xargs -0 mkdir").given(ODD)?;
    let [_, mut own_pvc, mut volume, _] = by_hand(ODD, "dev-worker1", "");
    (own_pvc["metadata"]["name"], volume["metadata"]["name"]) = (json!("layer"), json!("layer"));
    let user = app("layer", "", |pod| mount(pod, json!({ "persistentVolumeClaim": { "claimName": "layer" } })));
    let mut reader = on_host_path("reader", "/srv");
    reader["spec"]["template"]["spec"]["containers"][0]["volumeMounts"][0]["readOnly"] = json!(true);
    let others = [on_host_path("memory", "/tmp/db"), on_host_path("safe", "/var/db"), reader];
    cluster.apply(&list([own_pvc, volume, user].into_iter().chain(others)))?;
    let names = ["x", "layer", "memory", "safe"];
    for name in names {
        run(name, "echo first >/data/table; chown 999:998 /data/table; chmod 640 /data/table")?;
    }
    let findings = eventually("doctor finds both", || {
        let report: Value = serde_json::from_slice(&cluster.kubewright("doctor --no-probes -o json").ends(4, b"")?.0)?;
        let findings = report["findings"].as_array().cloned().unwrap_or_default();
        let named = Vec::from_iter(findings.iter().map(|own| json!([own["id"], own["subject"]["name"]])));
        same!(json!(named), json!([["volume-not-durable", "layer"], ["volume-not-durable", "memory"]]));
        Ok(findings)
    })?;
    mentions!(json!(findings).to_string(), "own layer", "in memory");
    same!(cases.name("volume-not-durable", "pvc layer --no-probes")?["subject"]["kind"], "pv");
    // The first is pasted twice.
    findings.iter().chain(&findings[..1]).try_for_each(|finding| paste(&cluster.user, finding))?;
    for name in names {
        run(name, "grep -q second /data/table || echo second >>/data/table")?;
    }
    cases.await_health(QUICK)?;

    replace_worker(cluster)?;
    for name in names {
        same!(
            (name, &*run(name, "stat -c '%u:%g %a' /data/table; cat /data/table")?),
            (name, "999:998 640\nfirst\nsecond\n")
        );
    }
    cases.await_health(QUICK)?;
    cases.close()
}

/// With `fsGroup` on the default StorageClass. The kubelet changes the data's modes at each mount unless the pod says otherwise,
/// and kubewright does not.
pub fn postgresql() -> Result<()> {
    const START: &str = "PATH=$PATH:$(echo /usr/lib/postgresql/*/bin); [ -d /data/pg ] || initdb -N -U shop /data/pg; \
        exec postgres -D /data/pg -k /tmp";
    let cases = two_nodes()?;
    let cluster = &cases.cluster;
    docker(&format!("import {} postgresql:1", built("tools/postgresql.tar").display()))?;
    cluster.kubewright("load docker-image postgresql:1 --nodes dev-worker1").ok()?;
    let query = |name: &str, text: &str| {
        let mut psql = cluster.kubectl(&format!("exec deployment/{name} -- psql -h /tmp -U shop -d postgres -Atc"));
        psql.arg(text);
        eventually(&format!("{name} answers"), || psql.ok())
    };
    for (name, policy) in [("careful", "OnRootMismatch"), ("plain", "Always")] {
        let mut server = app(name, "", |pod| {
            on_worker(pod, json!({ "persistentVolumeClaim": { "claimName": name } }));
            pod["securityContext"] = json!({ "runAsUser": 65534, "fsGroup": 2000, "fsGroupChangePolicy": policy });
            let container = &mut pod["containers"][0];
            (container["image"], container["command"]) = (json!("postgresql:1"), json!(["sh", "-ec", START]));
            container["readinessProbe"].take();
        });
        server["spec"]["strategy"] = json!({ "type": "Recreate" });
        cluster.apply(&list([pvc(name, "standard", "ReadWriteOnce"), server]))?;
        query(name, "create table items as select 'tea' as name")?;
    }

    replace_worker(cluster)?;
    same!(query("careful", "select name from items")?, "tea\n");
    mentions!(cases.fix("volume-fs-group", QUICK)?["subject"]["name"].to_string(), "plain");
    same!(query("plain", "select name from items")?, "tea\n");
    // The fix holds at the next mount too.
    cluster.kubectl("delete pod -l app=plain").ok()?;
    same!(query("plain", "select name from items")?, "tea\n");
    cases.close()
}
