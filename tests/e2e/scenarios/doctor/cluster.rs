//! Faults of the cluster itself, and of the machine that it is on.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Cases, first, three_nodes};
use crate::lab::{Run, docker, eventually, tool};
use crate::scenarios::certificates::SHORT_LIVED;
use crate::{mentions, same};

const ETCD: &str = "etcdctl --cacert /etc/kubernetes/pki/etcd/ca.crt --cert /etc/kubernetes/pki/etcd/server.crt --key /etc/kubernetes/pki/etcd/server.key";
const QUICK: &str = "--no-probes";

impl Cases {
    fn on(&self, node: &str, script: &str) -> Result<()> {
        self.cluster
            .on_node(node, &format!("set -e; p=$(echo /opt/kubewright/*/bin); export PATH=$PATH:$p XTABLES_LIBDIR=$p/../lib/xtables; {script}"))
            .ok()
            .map(drop)
    }

    fn heal(&self, id: &str, flags: &str) -> Result<()> {
        self.fix(id, flags).and_then(|_| self.await_health(flags))
    }
}

pub fn faults() -> Result<()> {
    let mut cases = Cases { cluster: three_nodes()?, failures: Vec::new() };
    println!();
    let short = format!("life=2s; {SHORT_LIVED}; kubeadm certs renew apiserver --config /tmp/short.yaml");
    let quota =
        "sed -i 's/^    - --data-dir=.*/&\\n    - --quota-backend-bytes=16777216/' /etc/kubernetes/manifests/etcd.yaml";
    let fill = format!(
        "{quota}; for try in $(seq 500); do ! pgrep -f 'etcd.*[q]uota-backend-bytes=1677721[6] ' || break; sleep 0.2; done
        for try in $(seq 300); do head -c 900000 /dev/zero | {ETCD} put filler 2>&1 | grep -q 'space exceeded' && exit; done; exit 1"
    );
    for (id, flags, node, script) in [
        ("service-stopped", QUICK, "worker1", "systemctl stop kubelet"),
        ("service-stopped", QUICK, "worker2", "systemctl stop containerd"),
        ("static-pod-twins", QUICK, "cp1", "cp /etc/kubernetes/manifests/kube-scheduler.yaml{,.bak}"),
        ("drift", QUICK, "cp1", "kubectl --kubeconfig /etc/kubernetes/admin.conf delete storageclass shared"),
        ("forwarding-off", QUICK, "worker1", "echo 0 >/proc/sys/net/ipv4/ip_forward"),
        (
            "dns-off",
            QUICK,
            "cp1",
            "kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system scale deployment coredns --replicas 0",
        ),
        ("port-blocked", QUICK, "worker2", "iptables -A INPUT ! -i lo -p tcp --dport 10250 -j DROP"),
        // The kind guide's time-outs.
        ("service-rules", "", "worker1", "pkill -STOP -x kube-proxy; iptables -t nat -F KUBE-SERVICES"),
        (
            "pod-network",
            "",
            "worker2",
            "pkill -STOP -f 'kubewright-agent [n]etwork'; ip route del $(ip route | grep -m1 '^10.244.*via' | cut -d' ' -f1)",
        ),
        ("etcd-space", QUICK, "cp1", &fill),
        ("certificate-expired", QUICK, "cp1", &short),
    ] {
        cases.case(id, |cases| cases.on(node, script).and_then(|()| cases.heal(id, flags)));
    }
    cases.case("iptables-backend", |cases| {
        // The link that the official image's wrapper would leave. Ours has no legacy program.
        let sbin = "/proc/$(pgrep -x kube-proxy)/root/usr/sbin";
        cases.on("worker1", &format!("mkdir -p {sbin}; ln -s xtables-legacy-multi {sbin}/iptables"))?;
        let finding = cases.name("iptables-backend", QUICK);
        cases.on("worker1", &format!("rm {sbin}/iptables"))?;
        same!(finding?["subject"]["name"], json!("dev-worker1"));
        Ok(())
    });
    cases.case("mtu", |cases| {
        let rule = "FORWARD -t mangle -s 10.244.0.0/16 -d 10.244.0.0/16 -m length --length 1200: -j DROP";
        cases.on("worker1", &format!("iptables -I {rule}"))?;
        let finding = cases.name("mtu", "");
        cases.on("worker1", &format!("iptables -D {rule}"))?;
        same!(finding?["subject"]["name"], json!("dev-worker1"));
        Ok(())
    });
    cases.case("subnet-overlap", |cases| {
        tool(&format!("ip route add blackhole {}/32", cases.cluster.node_address("dev-worker2")?)).ok()?;
        cases.heal("subnet-overlap", QUICK)
    });
    cases.case("drift from a file", |cases| {
        let user = &cases.cluster.user;
        user.write("edited.yaml", user.read("cluster.yaml")? + "  labels: {tier: back}\n")?;
        cases.heal("drift", "--no-probes -f edited.yaml")
    });
    cases.case("proxy-in-the-way", |cases| {
        let (user, address) = (&cases.cluster.user, cases.cluster.node_address("dev-cp1")?);
        user.write(
            "inner.conf",
            cases.cluster.kubewright("get kubeconfig --internal").ok()?.replace("dev-cp1:", &format!("{address}:")),
        )?;
        let doctor = || {
            let mut doctor = user.kubewright("doctor --no-probes --kubeconfig inner.conf");
            doctor.env("HTTPS_PROXY", "http://127.0.0.1:1");
            doctor
        };
        let fix = format!("{}; exec \"$@\"", super::command_of(&first(doctor(), "proxy-in-the-way")?)?);
        let mut again = user.command("sh".as_ref(), "-c");
        again
            .args([&fix, "fix"])
            .arg(doctor().get_program())
            .args(doctor().get_args())
            .env("HTTPS_PROXY", "http://127.0.0.1:1");
        super::healthy(again).map(drop)
    });
    cases.case("a start that times out", |cases| {
        cases.on("cp1", "cp /etc/kubernetes/manifests/etcd.yaml /root; sed -i 's/--data-dir/--no-such-flag/' /etc/kubernetes/manifests/etcd.yaml")?;
        let finding = cases.name("etcd-quorum", QUICK)?;
        same!(finding["symptoms"][0]["id"], json!("api-down"));
        let said = cases.cluster.kubewright("start --timeout-factor 0.05").says(1);
        cases.on("cp1", "cp /root/etcd.yaml /etc/kubernetes/manifests")?;
        mentions!(said?, "doctor finds", "etcd-quorum");
        cases.await_health(QUICK)
    });
    cases.case("node-stopped", |cases| {
        docker("kill dev-worker1")?;
        let holder = std::net::TcpListener::bind("127.0.0.1:18080")?;
        same!(cases.name("port-in-use", QUICK)?["symptoms"][0]["id"], json!("node-stopped"));
        drop(holder);
        cases.heal("node-stopped", QUICK)
    });
    cases.case("a stopped cluster, and one that has just started", |cases| {
        cases.cluster.kubewright("stop").ok()?;
        let said = String::from_utf8(cases.cluster.kubewright("doctor").ends(4, b"")?.0)?;
        mentions!(said, "1. cluster dev: the cluster is stopped", "not checked: pods");
        ensure!(!said.contains("\n2. "), "a symptom stands alone: {said}");
        cases.cluster.kubewright("doctor --fix").ok()?;
        crate::lab::restart_engine()?;
        eventually("the engine has started them", || {
            same!(docker("ps --quiet")?.lines().count(), 3);
            Ok(())
        })?;
        (0..3).try_for_each(|_| cases.cluster.kubewright("doctor").ok().map(drop))
    });
    cases.close()
}
