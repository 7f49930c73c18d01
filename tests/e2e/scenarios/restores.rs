//! One small cluster, with etcd's `dataDir` in /tmp and passwords in its patches, through restarts, restores and lost state.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::lab::{Cluster, Run, Show, User, docker, repository, tool};
use crate::{mentions, same};

const FILE: &str = r#"apiVersion: kubewright/v1
kind: Cluster
api: {args: {oidc-issuer-url: "https://id.outside.test", oidc-client-id: SEKRET-of-any-name}}
patches:
- target: ClusterConfiguration
  merge: {etcd: {local: {dataDir: /tmp/kind-cluster-etcd}}}
- target: containerd
  merge: {plugins: {io.containerd.grpc.v1.cri: {registry: {configs: {r.outside.test: {auth: {username: me, password: SEKRET-password}}}}}}}
"#;
const PROXY: &str = "http://me:SEKRET-proxy@proxy.outside.test:3128";

fn sealed(user: &User, arguments: &str) -> Command {
    let mut command = user.kubewright(arguments);
    command.env("KUBEWRIGHT_PASSPHRASE", "open sesame");
    command
}

/// Makes a ConfigMap, and returns the revision that it got.
fn write(cluster: &Cluster, name: &str) -> Result<u64> {
    Ok(cluster.kubectl(&format!("create configmap {name} -o jsonpath={{.metadata.resourceVersion}}")).ok()?.parse()?)
}

fn written(cluster: &Cluster) -> Result<String> {
    Ok(cluster
        .field("configmaps", ".items[*].metadata.name")?
        .replace("kube-root-ca.crt", "")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" "))
}

fn create() -> Result<Cluster> {
    let user = User::new()?;
    user.write("c.yaml", FILE)?;
    user.kubewright("create cluster -f c.yaml").env("HTTPS_PROXY", PROXY).ok()?;
    Ok(Cluster { user, name: "dev" })
}

pub fn nothing_is_lost() -> Result<()> {
    let cluster = create()?;
    let user = &cluster.user;
    write(&cluster, "first")?;
    // As the first release left it: really in /tmp.
    let into_memory = "systemctl stop kubelet; pkill -x kube-apiserver; pkill -x etcd; while pgrep -x etcd; do sleep 0.2; done
        rm -rf /tmp/kind-cluster-etcd; mkdir /tmp/kind-cluster-etcd; mv /var/lib/etcd/member /tmp/kind-cluster-etcd
        sed -i 's,path: /var/lib/etcd,path: /tmp/kind-cluster-etcd,' /etc/kubernetes/manifests/etcd.yaml /etc/kubewright/base/etcd.yaml
        systemctl start kubelet";
    cluster.on_node("cp1", into_memory).ok()?;
    crate::lab::eventually("the API is back", || write(&cluster, "in-memory"))?;
    mentions!(String::from_utf8(user.kubewright("status").finish(b"")?.stdout)?, "would not outlast a restart");
    mentions!(user.kubewright("install addon registry").says(0)?, "move etcd's data on dev-cp1");
    // A stopped cluster's volumes are still known.
    let spec = json!({ "capacity": { "storage": "1Mi" }, "accessModes": ["ReadWriteOnce"], "hostPath": { "path": "/mnt/db" } });
    cluster.apply(
        &json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": "db" }, "spec": spec }),
    )?;
    cluster.on_node("cp1", "mkdir /mnt/db; echo row >/mnt/db/table").ok()?;
    user.kubewright("stop").ok()?;
    user.write(
        "port.yaml",
        format!("{FILE}nodes: [{{role: control-plane, ports: [{{hostPort: 18098, nodePort: 98}}]}}]\n"),
    )?;
    mentions!(user.kubewright("apply -f port.yaml --yes").says(3)?, "holds volume db", "--delete-data");
    user.kubewright("start").ok()?;
    cluster.on_node("cp1", "rm -r /mnt/db").ok()?;
    same!(written(&cluster)?, "first in-memory");
    cluster.on_node("cp1", "pgrep -f 'etcd .*--data-dir=/tmp/kind-cluster-etc[d]'").ok()?;
    cluster.on_node("cp1", "test -e /tmp/kind-cluster-etcd/member/snap/db").ok()?;

    passwords_stay_secret(&cluster)?;
    state_is_rebuilt(&cluster)?;

    sealed(user, "backup --to b").ok()?;
    let mut last = write(&cluster, "later")?;
    let mut moves_on = |name: &str| {
        let revision = write(&cluster, name)?;
        ensure!(revision > last, "revision {revision} follows {last}");
        last = revision;
        Ok(())
    };
    let server = || cluster.on_node("cp1", "pgrep -x kube-apiserver").ok();
    let before = server()?;
    mentions!(sealed(user, "restore --from b").says(3)?, "every object goes back to", "--yes");
    mentions!(user.kubewright("restore --undo --yes").says(1)?, "no restore of cluster dev to undo");
    // The snapshot cannot be unpacked, which is found before anything stops.
    cluster
        .on_node("cp1", "mkdir /var/lib/etcd/.restoring; mount -t tmpfs -o size=4k full /var/lib/etcd/.restoring")
        .ok()?;
    mentions!(sealed(user, "restore --from b --yes").says(1)?, "check and unpack the snapshot", "nothing was restored");
    cluster.on_node("cp1", "umount /var/lib/etcd/.restoring").ok()?;
    same!((server()?, user.kubewright("status -o json").json()?["health"].take()), (before, json!("healthy")));

    sealed(user, "restore --from b --yes").ok()?;
    same!(written(&cluster)?, "first in-memory");
    moves_on("restored")?;
    user.kubewright("restore --undo --yes").ok()?;
    same!(written(&cluster)?, "first in-memory later");
    moves_on("undone")?;
    cluster.delete()
}

fn passwords_stay_secret(cluster: &Cluster) -> Result<()> {
    let user = &cluster.user;
    for state in
        [user.read("state/dev/cluster.json")?, cluster.on_node("cp1", "cat /etc/kubewright/cluster.json").ok()?]
    {
        ensure!(state.contains("dev-cp1") && !state.contains("SEKRET"), "a password is in clear:\n{state}");
    }
    mentions!(cluster.on_node("cp1", "cat /etc/containerd/config.toml").ok()?, "SEKRET-password");
    let file = user.kubewright("get cluster -o yaml").ok()?;
    ensure!(file.contains("kind-cluster-etcd") && !file.contains("SEKRET-password"), "it printed:\n{file}");
    same!(user.kubewright("apply -f - --dry-run").given(file)?, "");
    Ok(())
}

/// With the key damaged, the state damaged, and then all of it lost.
fn state_is_rebuilt(cluster: &Cluster) -> Result<()> {
    let user = &cluster.user;
    let import = || user.kubewright("import cluster --container dev-cp1").ok();
    for path in [".config/kubewright/key", "state/dev/cluster.json", "state/dev/secrets.age"] {
        user.write(path, "damaged")?;
        mentions!(user.kubewright("start").says(1)?, "kubewright import cluster");
        import()?;
    }
    std::fs::remove_dir_all(user.path("state"))?;
    mentions!(user.kubewright("create cluster -f c.yaml").says(1)?, "kubewright import cluster --container dev-cp1");
    mentions!(user.kubewright("delete cluster").says(3)?, "--yes");
    import()?;
    import()?;
    same!(user.kubewright("apply -f c.yaml --dry-run").env("HTTPS_PROXY", PROXY).ok()?, "");
    Ok(())
}

/// A restore fails after the control plane has stopped, and again after it has served the backup's data.
pub fn failures_are_taken_back() -> Result<()> {
    let cluster = create()?;
    let user = &cluster.user;
    sealed(user, "backup --to b").ok()?;
    let mut last = write(&cluster, "later")?;
    let mut check = |wanted: &str, name: &str| {
        same!(written(&cluster)?, wanted);
        let revision = write(&cluster, name)?;
        ensure!(revision > last, "revision {revision} follows {last}");
        last = revision;
        crate::lab::eventually("it is healthy", || user.kubewright("status").ok()).map(drop)
    };
    let packages = cluster.on_node("cp1", "dirname $(readlink /usr/local/bin/kubeadm)").ok()?;
    let fail_once = |program: &str, words: &str| {
        let script = format!(
            "cd {}; mv {program} {program}.real; printf '%s\\n' '#!/bin/sh' \
             'case \"$*\" in *{words}*) mv \"$0.real\" \"$0\"; echo a mishap >&2; exit 1 ;; esac' 'exec \"$0.real\" \"$@\"' >{program}; chmod +x {program}",
            packages.trim()
        );
        cluster.on_node("cp1", &script).ok()
    };
    fail_once("kubeadm", "control-plane?all")?;
    mentions!(sealed(user, "restore --from b --yes").says(1)?, "a mishap", "nothing was restored");
    check("later", "put-back")?;
    mentions!(user.kubewright("restore --undo --yes").says(1)?, "no restore of cluster dev to undo");
    user.write("state/dev/before-restore.backup", "an earlier restore's")?;

    // The backup has a Node that cannot be registered, which shows only once its data is being served.
    let rule = json!({ "operations": ["CREATE", "UPDATE", "DELETE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"] });
    let hook = json!({
        "name": "dead.outside.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": { "url": "https://127.0.0.1:1" },
    });
    cluster.apply(&json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "stranger" } }))?;
    cluster.apply(&json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": { "name": "dead" }, "webhooks": [hook] }))?;
    sealed(user, "backup --to hooked").ok()?;
    cluster.kubectl("delete validatingwebhookconfiguration dead").ok()?;
    crate::lab::eventually("the Node can go", || cluster.kubectl("delete node stranger").ok())?;
    cluster.kubectl("-n kube-system delete pods --field-selector status.phase=Pending --force").ok()?;
    check("later put-back", "newest")?;
    mentions!(sealed(user, "restore --from hooked --yes").says(1)?, "dead.outside.test", "nothing was restored");
    check("later newest put-back", "back-again")?;
    same!(user.read("state/dev/before-restore.backup")?, "an earlier restore's");

    // The same backup twice, the second time from a machine that knows nothing of the first, with etcd's data gone too.
    sealed(user, "restore --from b --yes").ok()?;
    check("", "once")?;
    docker("rm -f dev-cp1")?;
    docker("volume rm kubewright-dev-cp1 kubewright-dev.shared")?;
    docker("network rm kubewright-dev")?;
    std::fs::remove_dir_all(user.path("state"))?;
    sealed(user, "restore --from b").ok()?;
    check("", "twice")?;

    // Only the state says which engine it is on.
    let engine = std::env::var("DOCKER_HOST").context("the lab names its engine")?;
    mentions!(user.read("state/dev/cluster.json")?, &engine);
    mentions!(sealed(user, "restore --from b").env_remove("DOCKER_HOST").says(3)?, "every object goes back to");
    cluster.delete()
}

/// State in format version 2.
pub fn sealed_state() -> Result<()> {
    let mut user = User::new()?;
    tool("cp -r").arg(repository().join("tests/fixtures/format-2/.")).arg(user.home()).ok()?;
    user.kubewright("get cluster sample -o yaml").shows(1)?;
    same!(user.kubewright("get nodes sample").ok()?, "sample-cp1\nsample-worker1\n");
    user.set("KUBEWRIGHT_KEY_FILE", repository().join("tests/fixtures/format-1/key").display());
    user.kubewright("change labels -n sample a=b a-").ok()?;
    same!(user.kubewright("get cluster sample -o yaml").ok()?, user.read("sample.yaml")?);

    // Version 1 has them in clear, until the state is next written.
    let user = super::files::user_with_released_state()?;
    let mut state: serde_json::Value = serde_json::from_str(&user.read("state/sample/cluster.json")?)?;
    state["spec"]["api"] = json!({ "args": { "any": "SEKRET" } });
    user.write("state/sample/cluster.json", state.to_string())?;
    user.kubewright("use sample").ok()?;
    ensure!(!user.read("state/sample/cluster.json")?.contains("SEKRET"), "the flag is still in clear");
    mentions!(user.kubewright("get cluster sample -o yaml").ok()?, "any: SEKRET");
    Ok(())
}
