//! The ingress add-on and load balancers.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::lab::{Cluster, Run, User, eventually, hosts, outside, retire_common_cluster, tool};
use crate::{mentions, same};

const NAME: &str = "shop.example";

/// The example's application and Ingress, with the user's certificate.
pub fn deploy_shop(cluster: &Cluster, class: &str) -> Result<()> {
    let manifests = include_str!("../../../examples/kind-ingress/shop.yaml");
    cluster.kubectl("apply -f -").given(manifests.replace("ClassName: nginx", &format!("ClassName: {class}")))?;
    let request =
        format!("openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={NAME} -addext subjectAltName=DNS:{NAME}");
    tool(&format!("{request} -keyout shop.key -out shop.crt")).current_dir(cluster.user.home()).ok()?;
    cluster.kubectl("create secret tls shop -n front --cert shop.crt --key shop.key").ok().map(drop)
}

/// Over HTTPS, trusting only the user's certificate.
pub fn await_shop(user: &User, address: &str, page: &str) -> Result<()> {
    let curl = format!("curl -fsS --max-time 1 --connect-to ::{address} --cacert shop.crt https://{NAME}/cookies/");
    eventually("the shop answers", || {
        same!(tool(&curl).current_dir(user.home()).ok()?.trim(), page);
        Ok(())
    })
}

/// Returns the entries of its status.
pub fn balance(cluster: &Cluster, namespace: &str, app: &str, port: u16) -> Result<Value> {
    let spec =
        json!({ "type": "LoadBalancer", "selector": { "app": app }, "ports": [{ "port": port, "targetPort": 8080 }] });
    let metadata = json!({ "name": format!("port-{port}"), "namespace": namespace });
    cluster.apply(&json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec }))?;
    eventually("the Service has an address", || {
        Ok(serde_json::from_str(
            &cluster.field(&format!("service port-{port} -n {namespace}"), ".status.loadBalancer.ingress")?,
        )?)
    })
}

pub fn await_page(address: &str, path: &str, page: &str) -> Result<()> {
    eventually(&format!("{address} answers"), || {
        same!(outside::get(address, path)?.trim(), page);
        Ok(())
    })
}

pub fn on_hosts() -> Result<()> {
    retire_common_cluster()?;
    let (user, [first, second, third]) = (User::new()?, hosts::start("")?);
    let entry = |role: &str, host: &hosts::Host, firewall: &str| {
        format!("- {{role: {role}, host: {}, system: {{firewall: {firewall}}}}}\n", host.address)
    };
    let start = "apiVersion: kubewright/v1\nkind: Cluster\nssh: {user: root, password: lab}\nnodes:\n";
    let two = [start, &entry("control-plane", &first, "iptables"), &entry("worker", &second, "iptables")].concat();
    user.write("c.yaml", two.clone() + &entry("worker", &third, "firewalld"))?;
    user.kubewright("apply -f c.yaml").ok()?;
    let cluster = Cluster { user: user.clone(), name: "dev" };

    let theirs = json!({ "controller": "k8s.io/ingress-nginx" });
    cluster.apply(&json!({ "apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": { "name": "nginx" }, "spec": theirs }))?;
    mentions!(cluster.kubewright("install addon ingress").says(0)?, "IngressClass nginx is k8s.io/ingress-nginx's");
    second.console("install -D /dev/stdin /home/stores/cookies/index.html").given("plain")?;
    cluster.kubectl(&format!("label node {} apps-node=true", second.name)).ok()?;
    deploy_shop(&cluster, "traefik")?;
    for host in [&second, &third] {
        await_shop(&user, &format!("{}:443", host.address), "plain")?;
    }
    ensure!(!first.accepts(443), "the control plane serves ingress");

    let given = balance(&cluster, "apps", "cookies", 8088)?;
    for (index, host) in [&first, &second, &third].into_iter().enumerate() {
        same!(given[index]["ip"], json!(host.address));
        await_page(&format!("{}:8088", host.address), "/cookies/", "plain")?;
    }

    user.write("c.yaml", two)?;
    mentions!(user.kubewright("apply -f c.yaml").says(3)?, "leaves out", &third.address, "--yes");
    user.kubewright("apply -f c.yaml --yes").ok()?;
    same!(user.kubewright("get nodes").ok()?.lines().count(), 2);
    await_shop(&user, &format!("{}:443", second.address), "plain")?;
    hosts::lab("down").map(drop)
}
