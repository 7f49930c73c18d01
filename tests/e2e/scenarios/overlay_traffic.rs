//! Traffic through Weave Net and Multus, with builds of their programs.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::lima::{check_reset, files_of};
use crate::lab::upstream::{Upstream, cni_builds};
use crate::lab::{Cluster, HEAD, Run, User, eventually, hosts, site};
use crate::{mentions, same};

const NODES: &str = "nodes: [{role: control-plane}, {role: worker, count: 2}]\n";

fn user_of(upstream: &Upstream) -> Result<User> {
    super::overlays::publish(upstream, &cni_builds().context("no builds")?)?;
    let mut user = User::with_own_cache()?;
    user.set("KUBEWRIGHT_MIRRORS", &upstream.mirrors);
    Ok(user)
}

fn fetch(cluster: &Cluster, client: &str, address: &str) -> Result<String> {
    eventually("the pod answers", || cluster.in_pod(client, &format!("timeout 3 wget -qO- http://{address}:8080")).ok())
        .with_context(|| cluster.kubectl("get events,pods -A -o wide").ok().unwrap_or_default())
}

/// The pod `one` reaches the pod `other` by its address and its Service, until a NetworkPolicy forbids it.
fn check_default_network(cluster: &Cluster) -> Result<()> {
    let address = cluster.field("pod other", ".status.podIP")?;
    same!(fetch(cluster, "one", &address)?, "other\n");
    cluster.call_service("one", "other")?;
    let spec = json!({ "podSelector": { "matchLabels": { "app": "other" } }, "policyTypes": ["Ingress"] });
    cluster.apply(&json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": "closed" }, "spec": spec }))?;
    eventually("the policy is enforced", || {
        ensure!(!cluster.pod_can("one", &format!("timeout 2 wget -qO- http://{address}:8080"))?, "it still answers");
        Ok(())
    })?;
    cluster.kubectl("delete networkpolicy closed").ok()?;
    fetch(cluster, "one", &address).map(drop)
}

/// Returns the connections between nodes, as Weave Net lists them.
fn check_weave(cluster: &Cluster, [one, other]: [&str; 2]) -> Result<String> {
    cluster.start_pod_on("one", one)?;
    cluster.start_pod_on("other", other)?;
    check_default_network(cluster)?;
    let on_node = format!("-n kube-system pods -l name=weave-net --field-selector spec.nodeName={one}");
    let pod = cluster.field(&on_node, ".items[0].metadata.name")?;
    let mut links = cluster.kubectl(&format!("-n kube-system exec {pod} -c weave --"));
    let links = links.args(["/home/weave/weave", "--local", "status", "connections"]).ok()?;
    let established = Vec::from_iter(links.lines().filter(|line| line.contains("established")));
    ensure!(!established.is_empty() && established.iter().all(|line| line.contains(" encrypted ")), "{links}");
    eventually("it is healthy", || cluster.kubewright("status").ok()).map(|_| links)
}

pub fn weave() -> Result<()> {
    let upstream = Upstream::start()?;
    let user = user_of(&upstream)?;
    user.write("c.yaml", format!("{HEAD}{NODES}network: {{plugin: weave}}\n"))?;
    let cluster = Cluster::create(&user, "dev", "-f c.yaml")?;
    check_weave(&cluster, ["dev-worker1", "dev-worker2"])?;
    cluster.delete()
}

/// As LIMA's manual has it: first the cluster, and then its network. The workers' kernel has Open vSwitch and IPsec.
pub fn weave_on_vms() -> Result<()> {
    let upstream = Upstream::start()?;
    let mut user = user_of(&upstream)?;
    user.set("KUBEWRIGHT_TIMEOUT_FACTOR", 5);
    let (control_plane, machines) = (hosts::start::<1>("")?, hosts::start::<2>("--vm")?);
    let before = files_of(&machines[1])?;
    user.write("c.yaml", site::file(&control_plane, &machines) + "network: {plugin: none}\n")?;
    let cluster = Cluster::create(&user, "site", "-f c.yaml")?;
    user.write("p.yaml", "apiVersion: lima/weave/v1alpha1\nparameters:\n  weavePassword: a_long_password\n")?;
    cluster.kubewright("install overlay -c lima/weavenetinstaller:0.0.2 -f p.yaml").ok()?;
    mentions!(check_weave(&cluster, [&machines[0].name, &machines[1].name])?, "fastdp");
    user.kubewright("delete cluster site --yes --delete-data").ok()?;
    check_reset(&machines[1], &before)
}

/// Starts the pods `one` and `other`, each with a macvlan interface too.
fn check_multus(cluster: &Cluster, nodes: [&str; 2]) -> Result<()> {
    let config = json!({ "cniVersion": "0.4.0", "type": "macvlan", "master": "eth0", "capabilities": { "ips": true }, "ipam": { "type": "static" } });
    cluster.apply(&json!({
        "apiVersion": "k8s.cni.cncf.io/v1", "kind": "NetworkAttachmentDefinition",
        "metadata": { "name": "second" }, "spec": { "config": config.to_string() },
    }))?;
    for (name, node, address) in [("one", nodes[0], "192.0.2.1/24"), ("other", nodes[1], "192.0.2.2/24")] {
        let networks = json!([{ "name": "second", "ips": [address] }]).to_string();
        let annotations = json!({ "k8s.v1.cni.cncf.io/networks": networks });
        cluster.start_annotated_pod(name, annotations, |spec| spec["nodeName"] = json!(node))?;
    }
    mentions!(cluster.in_pod("one", "ip route get 192.0.2.2").ok()?, "dev net1");
    same!(fetch(cluster, "one", "192.0.2.2")?, "other\n");
    check_default_network(cluster)?;
    cluster.kubewright("status").ok().map(drop)
}

pub fn multus() -> Result<()> {
    let upstream = Upstream::start()?;
    let user = user_of(&upstream)?;
    user.write("c.yaml", format!("{HEAD}{NODES}"))?;
    let cluster = Cluster::create(&user, "dev", "-f c.yaml")?;
    cluster.kubewright("install overlay -c multus").ok()?;
    check_multus(&cluster, ["dev-worker1", "dev-worker2"])?;
    same!(user.kubewright("apply -f c.yaml --dry-run").ok()?, "");
    cluster.kubewright("install overlay -c multus").ok()?;
    mentions!(cluster.kubewright("install overlay -c calico").says(3)?, "cannot be installed over it");
    cluster.kubewright("stop").ok()?;
    cluster.kubewright("start").ok()?;
    same!(fetch(&cluster, "one", "192.0.2.2")?, "other\n");
    cluster.kubectl("delete pod one other --timeout 60s").ok()?;
    cluster.delete()?;

    let machines = hosts::start::<3>("")?;
    let before = files_of(&machines[1])?;
    user.write("c.yaml", site::file(&machines[..1], &machines[1..]) + "network: {plugin: builtin-multus}\n")?;
    let cluster = Cluster::create(&user, "site", "-f c.yaml")?;
    check_multus(&cluster, [&machines[1].name, &machines[2].name])?;
    user.kubewright("delete cluster site --yes --delete-data").ok()?;
    check_reset(&machines[1], &before)
}
