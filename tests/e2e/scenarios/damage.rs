//! Damage that leaves every node Ready. It is reported, and repaired.

use anyhow::Result;
use serde_json::json;

use crate::lab::{Cluster, Run, common_cluster, eventually};
use crate::{mentions, same};

fn faults(cluster: &Cluster, command: &str) -> Result<String> {
    Ok(String::from_utf8(cluster.kubewright(command).ends(4, b"")?.0)?)
}

pub fn reported_and_repaired() -> Result<()> {
    let cluster = common_cluster()?;
    let user = &cluster.user;
    cluster
        .on_node("cp1", "cd /etc/kubernetes; : >pki/front-proxy-client.crt; : >manifests/kube-scheduler.yaml")
        .ok()?;
    let nowhere = json!({ "spec": { "template": { "spec": { "nodeSelector": { "no": "where" } } } } });
    cluster.kubectl("-n kube-system patch daemonset kubewright-network -p").arg(nowhere.to_string()).ok()?;
    cluster.kubectl("-n kube-system scale deployment coredns --replicas 0").ok()?;
    eventually("status has seen it all", || {
        mentions!(
            faults(&cluster, "status")?,
            "main-cp1: /etc/kubernetes/pki/front-proxy-client.crt is empty",
            "kube-scheduler.yaml is empty",
            "DaemonSet kubewright-network may run on only 0 of 3 nodes",
            "Deployment coredns is scaled to zero"
        );
        Ok(())
    })?;
    mentions!(faults(&cluster, "get certs")?, "front-proxy-client.crt is empty");
    mentions!(faults(&cluster, "doctor --no-probes")?, "front-proxy-client.crt is empty", "kubewright-network");
    user.kubewright("apply -f cluster.yaml").ok()?;
    same!(cluster.kubewright("get certs").ok()?.matches("front-proxy-client").count(), 1);
    same!(cluster.field("-n kube-system daemonset kubewright-network", ".status.numberReady")?, "3");
    cluster.kubewright("status").ok()?;

    // This is how a leaked kubeconfig is shut out, so nothing lets it in again unasked.
    cluster.kubectl("delete clusterrolebinding kubeadm:cluster-admins").ok()?;
    mentions!(faults(&cluster, "status")?, "no admin kubeconfig works");
    mentions!(faults(&cluster, "doctor --no-probes --fix")?, "admins-revoked", "leaked");
    for command in ["apply -f cluster.yaml", "renew cert", "upgrade apply -v 1.34.3 --reinstall"] {
        mentions!(user.kubewright(command).says(3)?, "kubeadm:cluster-admins", "any that has leaked", "--yes");
    }
    let mut restore = user.kubewright("restore --from b");
    user.kubewright("backup --to b").env("KUBEWRIGHT_PASSPHRASE", "open").ok()?;
    mentions!(restore.env("KUBEWRIGHT_PASSPHRASE", "open").says(3)?, "any that has leaked");
    user.kubewright("start").ok()?;
    mentions!(cluster.kubectl("get nodes").says(1)?, "Forbidden");
    mentions!(user.kubewright("apply -f cluster.yaml --yes").says(0)?, "any that has leaked");
    cluster.kubectl("get nodes").ok()?;
    same!(user.kubewright("apply -f cluster.yaml -o json").json()?["steps"], json!([]));
    Ok(())
}
