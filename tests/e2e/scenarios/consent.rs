//! What is lost only with consent. No command here has a terminal, unless it is given one.

use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::lab::{Cluster, Run, Show, User, common_cluster, docker};
use crate::{mentions, same};

/// Runs kubewright on a terminal, where what is given as input is typed.
pub fn on_a_terminal(user: &User, arguments: &str) -> Command {
    let mut command = user.command("script".as_ref(), "--quiet --return /dev/null --command");
    command.arg(format!("{} {arguments}", user.kubewright("").get_program().to_string_lossy()));
    command
}

/// A PersistentVolume that names no node, with a file that a pod on `node` has written.
fn hand_made_volume(cluster: &Cluster, name: &str, path: &str, node: &str) -> Result<()> {
    let spec = json!({
        "capacity": { "storage": "1Mi" }, "accessModes": ["ReadWriteOnce"], "storageClassName": name, "hostPath": { "path": path },
    });
    cluster.apply(
        &json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": name }, "spec": spec }),
    )?;
    cluster.create_pvc(name, Some(name), "ReadWriteOnce")?;
    cluster.on_node(node, &format!("mkdir -p {path}; chmod 777 {path}")).ok()?;
    cluster.start_pod_with_pvc(name, name, Some(node))?;
    cluster.in_pod(name, "echo row >/data/table").ok().map(drop)
}

pub fn losses() -> Result<()> {
    let cluster = common_cluster()?;
    let (user, started) =
        (&cluster.user, || docker("inspect -f {{.State.StartedAt}} main-cp1 main-worker1 main-worker2"));
    let (before, state, file) = (started()?, user.read("state/main/cluster.json")?, user.read("cluster.yaml")?);
    let refused = |arguments: &str, input: &str| anyhow::Ok(user.kubewright(arguments).ends(3, input.as_bytes())?.1);

    let without_last = file.replace("- role: worker\nstorage:", "storage:");
    mentions!(
        refused("apply -f -", &without_last)?,
        "leaves out main-worker2",
        "- node main-worker2 is removed",
        "--yes"
    );
    let listed = user.kubewright("apply -f - --dry-run -o json").given(&without_last)?;
    same!(serde_json::from_str::<serde_json::Value>(&listed)?["losses"][0]["kind"], json!("node"));
    let (said, _) = on_a_terminal(user, "delete -n worker2 main").ends(3, b"n\n")?;
    mentions!(String::from_utf8(said)?, "node main-worker2 is removed", "[y/N]", "nothing was changed");

    hand_made_volume(&cluster, "on-disk", "/var/data/db", "main-worker2")?;
    mentions!(
        refused("apply -f - --yes", &without_last)?,
        "main-worker2 holds volume on-disk (PVC default/on-disk)",
        "--delete-data"
    );
    mentions!(refused("apply -f - --delete-data", &without_last)?, "--yes");
    mentions!(refused("delete -n worker2 main --yes", "")?, "volume on-disk");
    user.kubewright("delete -n worker1 main --dry-run").ok()?;

    let with_a_port = file
        .replace("- role: worker\nstorage:", "- role: worker\n  ports: [{hostPort: 18099, nodePort: 99}]\nstorage:");
    same!(user.kubewright("apply -f - --dry-run").ends(0, with_a_port.as_bytes())?.1, "");
    cluster.on_node("worker2", "echo mine >/opt/notes").ok()?;
    mentions!(refused("apply -f -", &with_a_port)?, "main-worker2 is made again, without /opt/notes", "--yes");
    hand_made_volume(&cluster, "on-layer", "/mnt/db", "main-worker2")?;
    mentions!(
        refused("apply -f - --yes", &with_a_port)?,
        "holds volume on-layer (PVC default/on-layer) in its container"
    );
    user.write("without-last.yaml", &without_last)?;
    user.kubewright("backup --to consent.backup").env("KUBEWRIGHT_PASSPHRASE", "open").ok()?;
    let mut restore = user.kubewright("restore --from consent.backup -f without-last.yaml --yes");
    mentions!(
        restore.env("KUBEWRIGHT_PASSPHRASE", "open").says(3)?,
        "volume on-disk",
        "volume on-layer",
        "--delete-data"
    );
    user.kubewright("stop --dry-run").ok()?;
    hand_made_volume(&cluster, "in-memory", "/tmp/db", "main-worker2")?;
    mentions!(refused("stop --yes", "")?, "holds volume in-memory (PVC default/in-memory) in memory", "--delete-data");

    same!((started()?, user.read("state/main/cluster.json")?), (before, state));
    cluster.kubectl("delete pod,pvc,pv on-disk on-layer in-memory").ok()?;
    cluster.on_node("worker2", "rm -r /opt/notes /mnt/db /tmp/db /var/data").ok().map(drop)
}

/// On a released cluster's state, which needs no engine to be forgotten.
pub fn unnamed_delete() -> Result<()> {
    let user = super::files::user_with_released_state()?;
    user.write(".kube/config", "")?;
    user.kubewright("use sample").ok()?;
    // The admin's key has gone into a file that everyone could read.
    same!(crate::lab::tool("stat -c %a").arg(user.path(".kube/config")).ok()?, "600\n");
    user.kubewright("delete cluster --forget").shows(3)?;
    user.kubewright("delete cluster hosts --forget").shows(3)?;
    on_a_terminal(&user, "delete cluster hosts --forget").ends(3, b"y\n")?;
    same!(user.kubewright("get clusters").ok()?, "hosts\nsample\n");
    on_a_terminal(&user, "delete cluster --forget").given("y\n")?;
    on_a_terminal(&user, "delete cluster hosts --forget").given("hosts\n")?;
    same!(user.kubewright("get clusters").ok()?, "");
    Ok(())
}
