//! LIMA's files and commands, on bare hosts. The steps of `highly_available` build on one another.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::lab::hosts::{self, Host, cluster_file, node_file};
use crate::lab::{Cluster, Run, User, docker, eventually, repository, tool};
use crate::{mentions, same};

const NAME: &str = "Prod_1";
/// Every symbol that LIMA's manual allows in a password.
const SYMBOLS: &str = "_!?-^@#$%*&():.,;<>";

pub fn files() -> Result<()> {
    let user = User::new()?;
    let host = |last| Host { address: format!("192.0.2.{last}"), name: String::new() };
    user.write("cluster.yaml", cluster_file(NAME, &host(1), "  systemCpu: 0.5\n").replace("lab", "0123"))?;
    user.write("nodes.yaml", node_file(NAME, "", &host(2).entry()))?;
    let ours = user.kubewright("convert -f cluster.yaml -f nodes.yaml").ok()?;
    mentions!(ours, "apiVersion: kubewright/v1", "password: \"0123\"", "podSubnet: 192.168.144.0/20", "plugin: none");
    let model = user.kubewright("validate -f - -o json").given(&ours)?;
    mentions!(model, "\"host\": \"192.0.2.2\"", "\"reservedCpu\": \"0.5\"");
    ensure!(!model.contains("0123"), "a password is in the JSON");

    user.kubewright("-l default:Warning,container=DEBUG3 version").ok().map(drop)
}

pub fn highly_available() -> Result<()> {
    let user = User::new()?;
    let [first, second, third, worker, late] = hosts::start("")?;
    let [old] = hosts::start("--debian 12 --subnet 2")?;
    let cluster = Cluster { user: user.clone(), name: NAME };
    let files_before = files_of(&worker)?;

    for name in ["cluster.yaml", "nodes.yaml"] {
        let example =
            std::fs::read_to_string(repository().join("examples/lima").join(name))?.replace("change-me", "lab");
        let places = [(11, &first), (12, &second), (13, &third), (21, &worker), (22, &old)];
        let ours =
            places.iter().fold(example, |text, (last, host)| text.replace(&format!("192.0.2.{last}"), &host.address));
        user.write(name, ours)?;
    }
    let said = user.kubewright("create cluster -f cluster.yaml").says(0)?;
    mentions!(said, "runtime is containerd", "room for 64 nodes of 61 pods", "install overlay Prod_1 -c builtin");
    mentions!(first.console("kubectl get nodes").ok()?, &first.name, "NotReady");
    user.kubewright("install overlay Prod_1 -c builtin").ok()?;

    // One logs in by key, with sudo. One has a password of symbols, which sudo asks for too.
    tool("ssh-keygen -q -t ed25519 -N").arg("").arg("-f").arg(user.path("id")).ok()?;
    user.write(".ssh/id_ed25519", user.read("id")?)?;
    let by_key = "useradd -m ops; install -D /dev/stdin ~ops/.ssh/authorized_keys; echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops";
    second.console(by_key).given(user.read("id.pub")?)?;
    third.console("useradd -m -G sudo admin; chpasswd").given(format!("admin:{SYMBOLS}"))?;
    let log = user.kubewright("-v=2 create nodes -f nodes.yaml").says(0)?;
    mentions!(log, "is already a control-plane", "install-programs");
    ensure!(!log.contains(SYMBOLS), "the password is in the log");
    same!(tool("grep -rlF -e").arg(SYMBOLS).arg(user.path("state")).arg(user.path(".kube")).ends(1, b"")?.0, b"");
    // sudo writes every command's arguments to the journal.
    let seen = third.console("journalctl --all; ps axww").ok()?;
    ensure!(seen.contains("COMMAND=") && !seen.contains(SYMBOLS), "the password is in the host's log or process list");
    same!(user.kubewright("start Prod_1 --dry-run").ok()?, "");
    mentions!(user.read("state/Prod_1/clusterStorage.yaml")?, "lima/storage/v1alpha2", &third.address, &old.address);

    // The two workers are on different subnets, so this goes through the tunnel.
    cluster.start_pod_on("near", &worker.name)?;
    cluster.start_pod_on("far", &old.name)?;
    cluster.call_service("near", "far")?;
    cluster.call_service("far", "near")?;
    mentions!(worker.console("ip route").ok()?, "dev kubewright0");
    same!(cluster.field(&format!("node {}", worker.name), ".status.allocatable.pods")?, "61");
    cluster.kubectl("create secret generic plain --from-literal=word=swordfish").ok()?;
    let stored = second.console(&format!("{ETCDCTL} get /registry/secrets/default/plain | tr -cd '[:print:]'")).ok()?;
    ensure!(stored.contains("k8s:enc:secretbox") && !stored.contains("swordfish"), "etcd holds {stored}");

    lose_the_first(&cluster, [&first, &second, &third], &late)?;
    remove_a_worker(&cluster, &worker)?;
    check_reset(&worker, &files_before)?;

    // Both come back: one that was reset, and one that was dead when it was removed.
    docker(&format!("start {}", first.name))?;
    eventually("its sshd answers", || first.accepts(22).then_some(()).context("its port is closed"))?;
    user.write("again.yaml", node_file(NAME, &first.entry(), &worker.entry()))?;
    user.kubewright("create -f again.yaml").ok()?;
    same!(second.console(&format!("{ETCDCTL} member list")).ok()?.lines().count(), 3);
    cluster.kubewright("status").ok()?;

    mentions!(user.kubewright("delete cluster Prod_1").says(3)?, "--yes");
    mentions!(user.kubewright("delete cluster --yes").says(3)?, "takes its name");
    user.kubewright("delete cluster Prod_1 --yes").ok()?;
    check_reset(&worker, &files_before)?;
    ensure!(!second.accepts(6443) && !user.path("state/Prod_1").exists(), "the cluster is still there");
    Ok(())
}

pub const ETCDCTL: &str = "etcdctl --cacert /etc/kubernetes/pki/etcd/ca.crt --cert /etc/kubernetes/pki/etcd/peer.crt --key /etc/kubernetes/pki/etcd/peer.key";

/// What kubewright may have left on a host.
pub fn files_of(host: &Host) -> Result<String> {
    let list = "find /etc /opt /usr/local /var/lib/{kube*,etcd,contain*,cni,crio} /root/.kube 2>/dev/null | sort; ip -o route; ps -eo comm | grep -E 'kube|shim|conmon|crio|pause|haproxy' || true";
    host.console(list).ok()
}

pub fn check_reset(host: &Host, before: &str) -> Result<()> {
    let after = files_of(host)?;
    let only_in = |one: &str, other: &str| {
        one.lines().filter(|line| other.lines().all(|known| known != *line)).collect::<Vec<_>>().join(" ")
    };
    ensure!(after == before, "left behind: {}\ntaken away: {}", only_in(&after, before), only_in(before, &after));
    Ok(())
}

fn lose_the_first(cluster: &Cluster, [first, second, third]: [&Host; 3], late: &Host) -> Result<()> {
    let user = &cluster.user;
    docker(&format!("kill {}", first.name))?;
    eventually("the API answers", || cluster.kubectl("get --raw /readyz").ok())?;
    eventually("it answers through a node's own proxy", || second.console("kubectl get --raw /readyz").ok())?;
    mentions!(user.kubewright(&format!("delete -n {} Prod_1", second.address)).says(3)?, "no quorum", &first.address);

    // Later nodes get the new defaults, and the others are not restarted, then or afterwards.
    user.kubewright("change config --systemCpu 300m Prod_1").ok()?;
    let processes = || {
        third
            .console(
                "systemctl show -p MainPID kubelet containerd kubewright-api-proxy; pgrep -x 'etcd|kube-apiserver'",
            )
            .ok()
    };
    let before = processes()?;
    user.write("late.yaml", node_file(NAME, "", &late.entry()))?;
    mentions!(user.kubewright("create nodes -f late.yaml").says(0)?, &format!("cannot reach {}", first.address));
    same!(processes()?, before);
    mentions!(late.console("cat /var/lib/kubelet/config.yaml").ok()?, "cpu: 300m");
    mentions!(third.console("cat /var/lib/kubelet/config.yaml").ok()?, "cpu: 100m");

    mentions!(
        user.kubewright(&format!("delete -n {} Prod_1", first.address)).says(0)?,
        "2 control planes survive no more"
    );
    let members = second.console(&format!("{ETCDCTL} member list")).ok()?;
    ensure!(members.lines().count() == 2 && !members.contains(&first.address), "etcd has:\n{members}");
    let nodes = cluster.kubectl("--kubeconfig .kube/config get nodes -o name").ok()?;
    ensure!(
        !nodes.contains(&first.name) && !late.console("cat /etc/kubewright/haproxy.cfg").ok()?.contains(&first.address),
        "it is still known"
    );
    same!(
        user.kubewright("start Prod_1 --dry-run")
            .ok()?
            .lines()
            .filter(|step| !step.contains("Ready") && !step.contains("DNS from"))
            .count(),
        0
    );
    Ok(())
}

fn remove_a_worker(cluster: &Cluster, worker: &Host) -> Result<()> {
    let remove = |flags: &str| cluster.user.kubewright(&format!("delete -n {} Prod_1 {flags}", worker.address));
    cluster.create_pvc("db", None, "ReadWriteOnce")?;
    cluster.start_pod_with_pvc("db", "db", Some(&worker.name))?;
    mentions!(remove("").says(3)?, "PVC default/db", "--delete-data");

    let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "near" } } });
    cluster.apply(&json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": "keep-near" }, "spec": spec }))?;
    mentions!(remove("--delete-data --timeout-factor 0.25").says(1)?, "default/near", "keep-near");
    same!(cluster.field(&format!("node {}", worker.name), ".spec.unschedulable")?, "");
    cluster.kubectl("delete pdb keep-near").ok()?;

    // A volume that is in use cannot be unmounted, as when its server is busy.
    let volume = "/var/lib/kubelet/stuck/volume";
    worker
        .console(&format!("mkdir -p /srv/data {volume}; touch /srv/data/precious; mount --bind /srv/data {volume}"))
        .ok()?;
    worker.console(&format!("systemd-run --unit holder --working-directory {volume} sleep infinity")).ok()?;
    mentions!(remove("--delete-data").says(1)?, "nothing was erased", volume);
    worker.console("systemctl stop holder").ok()?;
    remove("--delete-data").ok()?;
    worker.console("test -e /srv/data/precious").ok().map(drop)
}
