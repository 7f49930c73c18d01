//! NetworkPolicy on the built-in network.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::lab::{Cluster, Run, common_cluster, eventually, outside};
use crate::{mentions, same};

/// Namespace, name, node, role, and the port that it calls `web`. Each listens on 8080 to 8083.
const PODS: [(&str, &str, &str, &str, u16); 5] = [
    ("red", "db", "main-worker1", "db", 8080),
    ("red", "near", "main-worker1", "front", 8081),
    ("red", "far", "main-worker2", "batch", 8082),
    ("blue", "guest", "main-worker2", "front", 8080),
    ("blue", "stranger", "main-worker1", "", 8080),
];

/// What it shows; the specs of policies in `red`, one on each line; a connection that is allowed; and one that is
/// denied. A spec selects `db` unless it says otherwise, and `$NAME` is a pod's address.
const CASES: [(&str, &str, &str, &str); 27] = [
    ("no ingress at all", "policyTypes: [Ingress]", "db>near", "near>db"),
    ("a whole namespace is closed", "podSelector: {}", "far>guest", "guest>far"),
    (
        "from a pod on the same node",
        "ingress: [{from: [{podSelector: {matchLabels: {role: front}}}]}]",
        "near>db",
        "far>db",
    ),
    (
        "from a pod on another node",
        "ingress: [{from: [{podSelector: {matchLabels: {role: batch}}}]}]",
        "far>db",
        "near>db",
    ),
    ("a pod selector keeps to its namespace", "ingress: [{from: [{podSelector: {}}]}]", "far>db", "guest>db"),
    (
        "from a namespace",
        "ingress: [{from: [{namespaceSelector: {matchLabels: {team: blue}}}]}]",
        "stranger>db",
        "near>db",
    ),
    (
        "namespace and pod together",
        "ingress: [{from: [{namespaceSelector: {matchLabels: {team: blue}}, podSelector: {matchLabels: {role: front}}}]}]",
        "guest>db",
        "stranger>db",
    ),
    (
        "namespace or pod",
        "ingress: [{from: [{namespaceSelector: {matchLabels: {team: blue}}}, {podSelector: {matchLabels: {role: batch}}}]}]",
        "far>db",
        "near>db",
    ),
    (
        "In",
        "ingress: [{from: [{podSelector: {matchExpressions: [{key: role, operator: In, values: [a, batch]}]}}]}]",
        "far>db",
        "near>db",
    ),
    (
        "NotIn takes a pod that lacks the label",
        "ingress: [{from: [{namespaceSelector: {}, podSelector: {matchExpressions: [{key: role, operator: NotIn, values: [front]}]}}]}]",
        "stranger>db",
        "guest>db",
    ),
    (
        "Exists",
        "ingress: [{from: [{namespaceSelector: {}, podSelector: {matchExpressions: [{key: role, operator: Exists}]}}]}]",
        "guest>db",
        "stranger>db",
    ),
    (
        "from addresses",
        "ingress: [{from: [{ipBlock: {cidr: $far/32}}, {ipBlock: {cidr: 'fd00::/8'}}]}]",
        "far>db",
        "guest>db",
    ),
    (
        "but for some",
        "ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [$far/32, $near/32]}}]}]",
        "guest>db",
        "far>db",
    ),
    ("one port", "ingress: [{ports: [{port: 8081}]}]", "far>db:8081", "far>db:8080"),
    ("a range of ports", "ingress: [{ports: [{port: 8081, endPort: 8082}]}]", "far>db:8082", "far>db:8083"),
    (
        "a port's protocol",
        "ingress: [{ports: [{port: 8080, protocol: UDP}, {protocol: SCTP}, {port: 8081}]}]",
        "far>db:8081",
        "far>db:8080",
    ),
    (
        "a named port is each pod's own",
        "podSelector: {}, ingress: [{ports: [{port: web}]}]",
        "guest>near:8081",
        "guest>db:8081",
    ),
    (
        "a rule's ports are for its own peers",
        "ingress: [{from: [{podSelector: {}}], ports: [{port: 8081}]}, {from: [{ipBlock: {cidr: $guest/32}}], ports: [{port: 8082}]}]",
        "guest>db:8082",
        "far>db:8082",
    ),
    (
        "policies add up",
        "policyTypes: [Ingress]\ningress: [{ports: [{port: 8081}]}]\ningress: [{ports: [{port: 8082}]}]",
        "far>db:8082",
        "far>db",
    ),
    (
        "through a Service, by the pod's port",
        "ingress: [{from: [{podSelector: {}}], ports: [{port: 8080}]}]",
        "far>service",
        "guest>service",
    ),
    ("no egress at all, though answers pass", "policyTypes: [Egress]", "far>db", "db>far"),
    ("a pod still reaches itself", "policyTypes: [Ingress, Egress]", "db>service", "db>near"),
    (
        "to a pod and a port",
        "egress: [{to: [{podSelector: {matchLabels: {role: batch}}}], ports: [{port: 8083}]}]",
        "db>far:8083",
        "db>near:8083",
    ),
    ("to a named port", "egress: [{ports: [{port: web}]}]", "db>far:8082", "db>far:8080"),
    (
        "only to the outside",
        "egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.244.0.0/16]}}]}]",
        "db>outside",
        "db>guest",
    ),
    (
        "only to DNS",
        "egress: [{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}], ports: [{port: 53, protocol: UDP}]}]",
        "db>dns",
        "db>outside",
    ),
    (
        "both ends must agree",
        "podSelector: {matchLabels: {role: front}}, egress: [{}], ingress: [{}]\ningress: [{ports: [{port: 8081}]}]",
        "near>db:8081",
        "near>db:8080",
    ),
];

struct Bench {
    cluster: Cluster,
    /// By the names that cases use.
    addresses: BTreeMap<&'static str, String>,
    outside_port: u16,
}

fn pod(namespace: &str, name: &str, node: &str, role: &str, script: &str, web: u16) -> Value {
    let container = json!({
        "name": "main", "image": "kubewright.internal/busybox:1", "command": ["sh", "-c", script],
        "ports": [{ "name": "web", "containerPort": web }],
    });
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": { "namespace": namespace, "name": name, "labels": if role.is_empty() { json!({}) } else { json!({ "role": role }) } },
        "spec": { "nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [container] },
    })
}

impl Bench {
    fn set_up(cluster: Cluster) -> Result<Self> {
        let serve = "echo hello >/tmp/index.html; for port in 8081 8082 8083; do httpd -p $port -h /tmp; done; exec httpd -f -p 8080 -h /tmp";
        let mut items = Vec::from(["red", "blue"].map(|team| {
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": team, "labels": { "team": team } } })
        }));
        items.extend(PODS.map(|(namespace, name, node, role, web)| pod(namespace, name, node, role, serve, web)));
        let spec = json!({ "selector": { "role": "db" }, "ports": [{ "port": 80, "targetPort": 8080 }] });
        items.push(json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "namespace": "red", "name": "db" }, "spec": spec }));
        eventually("the namespaces take pods", || {
            cluster.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": items }))
        })?;

        let mut addresses = BTreeMap::from([("service", cluster.field("-n red service db", ".spec.clusterIP")?)]);
        for (namespace, name, ..) in PODS {
            cluster.kubectl(&format!("-n {namespace} wait --for=condition=Ready --timeout=150s pod/{name}")).ok()?;
            addresses.insert(name, cluster.field(&format!("-n {namespace} pod {name}"), ".status.podIP")?);
        }
        Ok(Self { cluster, addresses, outside_port: outside::serve(outside::ADDRESS, b"hello\n")? })
    }

    /// Waits until a connection, written `FROM>TO[:PORT]`, is `open` or `closed`.
    fn await_state(&self, connection: &str, wanted: &str) -> Result<()> {
        let (from, to) = connection.split_once('>').context("no connection")?;
        let attempt = match to.split_once(':').unwrap_or((to, "8080")) {
            ("dns", _) => "nslookup kubernetes.default.svc.cluster.local".to_owned(),
            ("outside", _) => format!("wget -qO- http://{}:{}", outside::ADDRESS, self.outside_port),
            ("service", _) => format!("wget -qO- http://{}", self.addresses["service"]),
            (name, port) => format!("wget -qO- http://{}:{port}", self.addresses[name]),
        };
        let namespace = PODS.iter().find(|pod| pod.1 == from).context("no such pod")?.0;
        let script = format!("if timeout 1 {attempt} >/dev/null 2>&1; then echo open; else echo closed; fi");
        eventually(&format!("{connection} is {wanted}"), || {
            same!(self.cluster.in_pod(&format!("-n {namespace} {from}"), &script).ok()?.trim(), wanted);
            Ok(())
        })
    }

    fn enact(&self, specs: &str) -> Result<()> {
        let specs = self
            .addresses
            .iter()
            .fold(specs.to_owned(), |text, (name, address)| text.replace(&format!("${name}"), address));
        let policy = |(number, spec): (usize, &str)| {
            let selector =
                if spec.starts_with("podSelector") { "" } else { "podSelector: {matchLabels: {role: db}}, " };
            format!(
                "---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {{name: p{number}}}\nspec: {{{selector}{spec}}}\n"
            )
        };
        self.cluster
            .kubectl("-n red create -f -")
            .given(specs.lines().enumerate().map(policy).collect::<String>())
            .map(drop)
    }

    /// A pod in `red` whose `postStart` hook calls `far`. Until that ends, the API does not know the pod's address.
    fn start_caller(&self, name: &str, role: &str) -> Result<()> {
        let call = format!("(timeout 2 wget -qO- http://{}:8080 || echo closed) >/tmp/call", self.addresses["far"]);
        let mut caller = pod("red", name, "main-worker1", role, "sleep 999", 80);
        caller["spec"]["containers"][0]["lifecycle"] =
            json!({ "postStart": { "exec": { "command": ["sh", "-c", call] } } });
        self.cluster.apply(&caller)
    }

    fn first_call(&self, name: &str) -> Result<String> {
        self.cluster.kubectl(&format!("-n red wait --for=condition=Ready --timeout=150s pod/{name}")).ok()?;
        Ok(self.cluster.in_pod(&format!("-n red {name}"), "cat /tmp/call").ok()?.trim().to_owned())
    }

    fn repeal(&self) -> Result<()> {
        self.cluster.kubectl("delete --raw /apis/networking.k8s.io/v1/namespaces/red/networkpolicies").ok().map(drop)
    }
}

pub fn table() -> Result<()> {
    let bench = Bench::set_up(common_cluster()?)?;
    for (title, specs, allowed, denied) in CASES {
        // Open beforehand, so that it is this case's policy that closes it.
        let case = || {
            bench.await_state(denied, "open")?;
            bench.enact(specs)?;
            bench.await_state(denied, "closed")?;
            bench.await_state(allowed, "open")?;
            bench.repeal()
        };
        case().context(title)?;
    }

    // Rules follow labels.
    let cluster = &bench.cluster;
    bench.enact("ingress: [{from: [{namespaceSelector: {matchLabels: {team: blue}}}]}]\npodSelector: {matchLabels: {role: new}}, policyTypes: [Egress]")?;
    cluster.kubectl("label --overwrite namespace blue team=green").ok()?;
    bench.await_state("guest>db", "closed")?;

    // A new pod is isolated from its first packet, and one beside it that is not isolated has the network at once.
    bench.start_caller("new", "new")?;
    same!(bench.first_call("new")?, "closed");
    bench.start_caller("free", "")?;
    same!(bench.first_call("free")?, "hello");
    bench.repeal()?;

    forged_source(&bench)?;
    agent_away(&bench)?;
    cluster.kubectl("delete namespace red blue --wait=false").ok()?;
    bench.repeal()
}

/// `stranger` sends from its neighbour's address, which `db` lets in.
fn forged_source(bench: &Bench) -> Result<()> {
    let (cluster, [stranger, near, db]) = (&bench.cluster, ["stranger", "near", "db"].map(|pod| &bench.addresses[pod]));
    let forge = format!(
        r#"ip=$(echo /opt/kubewright/v*/bin/ip)
        for space in /run/netns/cni-*; do nsenter --net=$space $ip -o address | grep -qF ' {stranger}/' && break; done
        nsenter --net=$space bash -ec "gateway=\$($ip route show default | cut -d ' ' -f 3)
            $ip address add {near}/32 dev eth0; $ip route add {db} via \$gateway src {near}
            echo >/dev/udp/{db}/9; $ip address delete {near}/32 dev eth0""#
    );
    let arrives = || {
        let count = || cluster.in_pod("-n red db", "grep '^Udp: [0-9]' /proc/net/snmp").ok();
        let before = count()?;
        cluster.on_node("worker1", &forge).ok()?;
        anyhow::Ok(count()? != before)
    };
    bench.await_state("stranger>db", "open")?;
    cluster
        .on_node("worker1", "for link in /proc/sys/net/ipv4/conf/{all,veth*}; do echo 0 >$link/rp_filter; done")
        .ok()?;
    ensure!(arrives()?, "with no policy, the forged packet should arrive");
    bench.enact("ingress: [{from: [{podSelector: {}}]}]")?;
    bench.await_state("stranger>db", "closed")?;
    ensure!(!arrives()?, "a pod passed for another");
    bench.repeal()?;
    bench.await_state("stranger>db", "open")
}

fn signal_agent(cluster: &Cluster, signal: &str) -> Result<()> {
    cluster.on_node("worker1", &format!("pkill -{signal} -f 'kubewright-agent networ[k]'")).ok().map(drop)
}

fn agent_away(bench: &Bench) -> Result<()> {
    let cluster = &bench.cluster;
    signal_agent(cluster, "STOP")?;
    // With no policy in the cluster, pods do not need it.
    bench.start_caller("early", "")?;
    same!(bench.first_call("early")?, "hello");

    // It has never seen this policy.
    bench.enact("podSelector: {matchLabels: {role: late}}, policyTypes: [Egress]")?;
    bench.start_caller("late", "late")?;
    eventually("the pod waits for the agent, or runs", || {
        let waits = cluster.on_node("worker1", "grep -q ' 02 .*/policy.sock' /proc/net/unix").succeeds()?;
        ensure!(waits || cluster.field("-n red pod late", ".status.phase")? == "Running");
        Ok(())
    })?;
    signal_agent(cluster, "KILL")?;
    same!(bench.first_call("late")?, "closed");
    eventually("the agent is back", || cluster.kubewright("status").ok()).map(drop)
}

/// Another program holds the agent's table, so the kernel refuses every rule.
pub fn cannot_enforce() -> Result<()> {
    let cluster = common_cluster()?;
    let hold = "(echo 'add table inet kubewright-policy { flags owner; }'; sleep 600) | /opt/kubewright/v*/bin/nft -i";
    cluster.on_node("worker1", "cat >/run/hold; systemd-run --unit holder sh /run/hold").given(hold)?;
    eventually("the table is held", || {
        cluster.on_node("worker1", "/opt/kubewright/v*/bin/nft list tables | grep -q policy").ok()
    })?;
    let spec = json!({ "podSelector": { "matchLabels": { "role": "held" } } });
    cluster.apply(&json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": "held" }, "spec": spec }))?;
    cluster.apply(&pod("default", "held", "main-worker1", "held", "sleep 999", 80))?;

    eventually("status and the pod's events say why", || {
        let status = String::from_utf8(cluster.kubewright("status").ends(4, b"")?.0)?;
        mentions!(status, "main-worker1: it cannot enforce NetworkPolicy", "Operation not permitted");
        let events = cluster.field("events --field-selector involvedObject.name=held", ".items[*].message")?;
        mentions!(events, "to enforce NetworkPolicy", "Operation not permitted");
        Ok(())
    })?;
    same!(cluster.field("pod held", ".status.phase")?, "Pending");

    cluster.on_node("worker1", "systemctl stop holder").ok()?;
    cluster.kubectl("wait --for=condition=Ready --timeout=150s pod/held").ok()?;
    cluster.kubectl("delete pod/held networkpolicy/held").ok()?;
    eventually("the cluster is healthy", || cluster.kubewright("status").ok()).map(drop)
}
