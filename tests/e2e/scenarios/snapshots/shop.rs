//! An application to take snapshots of, ways to spoil it, and all that can be seen of its cluster.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::lab::{Cluster, Run, User, eventually, static_busybox, tool};
use crate::same;

pub const ROWS: &str = "one\ntwo\n";
pub const RESET: &str = "reset --to seeded --yes --delete-data";

/// Two nodes with the shop, of which `seeded` is a snapshot.
pub fn seeded(flags: &str) -> Result<Cluster> {
    let user = User::new()?;
    let cluster = Cluster::create(&user, "dev", &format!("--nodes 2 {flags}"))?;
    tool("install -D").arg(static_busybox()?).arg(user.path("root/bin/busybox")).ok()?;
    for name in ["sh", "sleep", "cat", "wget"] {
        std::os::unix::fs::symlink("busybox", user.path("root/bin").join(name))?;
    }
    tool("docker import - shop:1").given(tool("tar -c -C").arg(user.path("root")).arg(".").ends(0, b"")?.0)?;
    cluster.kubewright("load docker-image shop:1").ok()?;
    cluster.kubectl("apply -f -").given(include_str!("shop.yaml"))?;
    let metadata = json!({ "name": "first", "finalizers": ["example.org/never"] });
    eventually("Widgets are served", || {
        cluster.apply(&json!({ "apiVersion": "example.org/v1", "kind": "Widget", "metadata": metadata, "size": 1 }))
    })?;
    cluster.await_deployment("web")?;
    cluster.kubectl("rollout status --timeout=150s statefulset/db").ok()?;
    let fill = format!(
        "cd /data; printf '{ROWS}' | tee rows >/tmp/index.html; mkdir -m 750 d; ln rows d/same; ln -s /etc d/link; chown 7:8 d"
    );
    cluster.in_pod("db-0", &fill).ok()?;
    cluster.in_pod("deploy/web", "echo picture >/uploads/a").ok()?;
    eventually("the shop answers", || check_rows(&cluster))?;
    Ok(cluster)
}

/// Through DNS and the Service.
pub fn check_rows(cluster: &Cluster) -> Result<()> {
    same!(cluster.in_pod("deploy/web", "wget -T 5 -qO- http://db.default.svc.cluster.local").ok()?, ROWS);
    Ok(())
}

/// Each of the low four bits of `ways` does something else.
pub fn spoil(cluster: &Cluster, ways: u32) -> Result<()> {
    if ways & 1 != 0 {
        cluster
            .in_pod("db-0", "cd /data; echo three >>rows; cp rows /tmp/index.html; rm -r d; echo >d; mkdir new")
            .ok()?;
        cluster.in_pod("deploy/web", "echo other >/uploads/a").ok()?;
    }
    if ways & 2 != 0 {
        cluster.kubectl("delete --wait=false secret/login widget/first crd/widgets.example.org deploy/web").ok()?;
        cluster.kubectl("label node --all spoilt=yes").ok()?;
    }
    if ways & 4 != 0 {
        cluster.kubectl("delete --timeout=150s statefulset/db pvc/data-db-0 service/db").ok()?;
    }
    if ways & 8 != 0 {
        cluster.kubectl("apply -f -").given(include_str!("mess.yaml"))?;
        cluster.kubectl("-n mess rollout status --timeout=150s statefulset/mess").ok()?;
        cluster.kubectl("cordon dev-worker1").ok()?;
    }
    Ok(())
}

/// Every object without its status, but for those that only say what runs where; and every file of every volume.
#[derive(PartialEq)]
pub struct Contents(BTreeMap<String, Value>);

impl Contents {
    pub fn of(cluster: &Cluster) -> Result<Self> {
        let is_lasting = |kind: &&str| {
            !["events", "leases", "endpoints", "componentstatuses"].iter().any(|own| kind.starts_with(own))
        };
        let kinds = cluster.kubectl("api-resources --verbs=list -o name").ok()?;
        let kinds = Vec::from_iter(kinds.lines().filter(is_lasting)).join(",");
        let mut all = BTreeMap::new();
        for mut object in serde_json::from_value::<Vec<Value>>(
            cluster.kubectl(&format!("get {kinds} -A -o json")).json()?["items"].take(),
        )? {
            (object["status"], object["metadata"]["resourceVersion"]) = (Value::Null, Value::Null);
            // The API server keeps these for itself, so only what they say counts.
            if object["kind"] == "IPAddress" || object["kind"] == "APIService" {
                object["metadata"] = json!({ "name": object["metadata"]["name"] });
            }
            // A kubelet makes the mirror of a static pod when it sees fit.
            if object["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null() {
                all.insert(
                    format!("{} {}/{}", object["kind"], object["metadata"]["namespace"], object["metadata"]["name"]),
                    object,
                );
            }
        }
        let list = r"cd /var/lib/kubewright; find volumes shared -name .kubewright -prune -o -type f -printf '%p %m %U:%G %n %T@ ' -exec sha256sum {} ';' \
            -o -printf '%p %y %m %U:%G %l\n' | sort";
        for node in ["dev-cp1", "dev-worker1"] {
            all.insert(format!("files on {node}"), json!(cluster.on_node(node, list).ok()?));
        }
        Ok(Self(all))
    }

    pub fn check(&self, cluster: &Cluster) -> Result<()> {
        let now = Self::of(cluster)?;
        for key in self.0.keys().chain(now.0.keys()) {
            same!((key, now.0.get(key)), (key, self.0.get(key)));
        }
        Ok(())
    }

    /// The first object, or list of files, that has them in a name.
    pub fn find(&self, words: &str) -> Option<(&String, &Value)> {
        self.0
            .iter()
            .find(|(key, value)| key.contains(words) || value.as_str().is_some_and(|files| files.contains(words)))
    }

    pub fn has(&self, words: &str) -> bool {
        self.find(words).is_some()
    }
}

/// No process, address or mount is of a pod that the API does not have.
pub fn check_no_leftovers(cluster: &Cluster) -> Result<()> {
    let (uids, addresses) =
        (cluster.field("pods -A", ".items[*].metadata.uid")?, cluster.field("pods -A", ".items[*].status.podIP")?);
    for node in ["dev-cp1", "dev-worker1"] {
        ensure!(!cluster.node_can(node, "pgrep -f '[m]ess'")?, "a process is left on {node}");
        for address in cluster
            .on_node(
                node,
                r"find /var/lib/kubewright/addresses /var/lib/cni -name '10.*' -printf '%f\n' 2>/dev/null; true",
            )
            .ok()?
            .lines()
        {
            ensure!(addresses.split(' ').any(|own| own == address), "{address} is still taken on {node}");
        }
        eventually("the kubelet has unmounted the ended pods' volumes", || {
            let mounted =
                cluster.on_node(node, "grep -o '/var/lib/kubelet/pods/[^/]*' /proc/mounts | cut -d/ -f6").ok()?;
            same!(mounted.lines().find(|uid| !uids.contains(uid)), None::<&str>);
            Ok(())
        })?;
    }
    Ok(())
}
