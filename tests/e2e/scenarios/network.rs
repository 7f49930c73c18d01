//! Traffic within a cluster, into it, and out of it.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::lab::registry::Registry;
use crate::lab::{Run, common_cluster, docker, eventually, outside};
use crate::{mentions, same};

pub fn pod_network() -> Result<()> {
    let cluster = common_cluster()?;
    cluster.start_pod("front", |spec| {
        spec["nodeSelector"] = json!({ "tier": "front" });
        spec["containers"][0]["ports"] = json!([{ "containerPort": 8080, "hostPort": 8081 }]);
    })?;
    cluster.start_pod_on("back", "main-worker2")?;
    let (front, back) = (cluster.field("pod front", ".status.podIP")?, cluster.field("pod back", ".status.podIP")?);

    same!(cluster.in_pod("front", &format!("wget -qO- http://{back}:8080")).ok()?, "back\n");
    // Between pods, no address is translated.
    let tell_caller =
        r"mkdir /tmp/cgi-bin; cd /tmp/cgi-bin; printf '#!/bin/sh\necho; echo $REMOTE_ADDR' >caller; chmod +x caller";
    cluster.in_pod("back", tell_caller).ok()?;
    let caller = cluster.in_pod("front", &format!("wget -qO- http://{back}:8080/cgi-bin/caller")).ok()?;
    same!(caller.trim().trim_start_matches("[::ffff:").trim_end_matches(']'), front);
    cluster.call_service("back", "front")?;
    cluster.call_service("front", "front")?;

    // Every query is refused, and none left to time out: to a pod that is no DNS, to no Service, and to no pod.
    let refusals = |address: &str| {
        let ask = format!("exec 3<>/dev/udp/{address}/53; echo >&3; read -t 5 <&3");
        format!("bash -c 'for _ in {{1..20}}; do {ask}; done' 2>&1 | grep -c refused")
    };
    same!(cluster.on_node("worker2", &refusals(&back)).ok()?, "20\n");
    for address in ["10.96.200.9", "10.244.200.9", "10.244.2.200", "10.244.1.200"] {
        let in_a_pod = format!("set -- /run/netns/cni-*; nsenter --net=$1 {}", refusals(address));
        same!((address, cluster.on_node("worker2", &in_a_pod).ok()?), (address, "20\n".to_owned()));
    }

    same!(outside::get(&format!("{}:8081", cluster.node_address("main-worker1")?), "/")?, "front\n");
    same!(outside::get("127.0.0.1:18080", "/")?, "front\n");
    mentions!(docker("port main-worker1")?, "127.0.0.1:18080");
    Ok(())
}

pub fn kubectl_streams() -> Result<()> {
    let cluster = common_cluster()?;
    cluster.start_pod_on("back", "main-worker2")?;
    let kubectl = |arguments: &str| cluster.user.kubewright(&format!("kubectl -n main -- {arguments}"));
    mentions!(
        kubectl("get --raw /.well-known/openid-configuration").ok()?,
        r#"signing_alg_values_supported":["ES256"]"#
    );
    same!(kubectl("logs back").ok()?, "serving\n");
    same!(kubectl("exec -i back -- tr a-z A-Z").given("quiet")?, "QUIET");

    let forward = kubectl("port-forward pod/back :8080").background()?;
    let line = forward.line_with("Forwarding from 127.0.0.1")?;
    same!(outside::get(line.split(' ').nth(2).context("no address")?, "/")?, "back\n");
    Ok(())
}

pub fn the_outside() -> Result<()> {
    let cluster = common_cluster()?;
    let port = outside::serve(outside::ADDRESS, b"hello from outside")?;
    cluster.start_pod_on("back", "main-worker2")?;
    same!(cluster.in_pod("back", &format!("wget -qO- http://www.outside.test:{port}")).ok()?, "hello from outside");

    let _registry = Registry::on_port(5000)?;
    cluster.make_image("localhost:5000/pulled:1", "pulled")?;
    eventually("the image is pushed", || docker("push localhost:5000/pulled:1"))?;
    cluster
        .start_pod("pulled", |spec| spec["containers"][0]["image"] = json!("registry.outside.test:5000/pulled:1"))?;
    same!(cluster.kubectl("exec pulled -- /bin/cat /mark").ok()?, "pulled\n");

    // Addresses of the cluster's own that nothing has: in no node's range, in this node's, in another's, and a Service's.
    for address in ["10.244.200.9", "10.244.2.200", "10.244.1.200", "10.96.200.9"] {
        ensure!(!cluster.pod_can("back", &format!("timeout 2 wget -qO- http://{address}"))?, "{address} answered");
        ensure!(
            !cluster.node_can("worker2", &format!("timeout 2 bash -c ': <>/dev/tcp/{address}/80'"))?,
            "{address} answered"
        );
    }
    same!(outside::leaked_packets()?, 0);
    Ok(())
}
