//! The ingress add-on and load balancers.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::lab::{BUSYBOX, Cluster, Run, User, eventually, hosts, outside, retire_common_cluster, tool};
use crate::{mentions, same};

const NAME: &str = "shop.example";

/// An application in one namespace, and in another the Ingress with the user's certificate, which leads to it by
/// an ExternalName. It serves the folder `cookies` that `adjust` gives it under `/www`.
pub fn deploy_shop(cluster: &Cluster, class: &str, adjust: impl FnOnce(&mut Value)) -> Result<()> {
    let labels = json!({ "app": "cookies" });
    let serve = "mkdir -p /www/cookies; [ -e /www/cookies/index.html ] || echo plain >/www/cookies/index.html; exec httpd -f -p 8080 -h /www";
    let probe = json!({ "httpGet": { "path": "/cookies/", "port": 8080 }, "periodSeconds": 1 });
    let container =
        json!({ "name": "main", "image": BUSYBOX, "command": ["sh", "-c", serve], "readinessProbe": probe });
    let mut pod = json!({ "terminationGracePeriodSeconds": 0, "containers": [container] });
    adjust(&mut pod);
    let object = |version: &str, kind: &str, namespace: &str, spec: Value| json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "cookies", "namespace": namespace }, "spec": spec });
    let backend = json!({ "service": { "name": "cookies", "port": { "number": 80 } } });
    let rule = json!({ "host": NAME, "http": { "paths": [{ "path": "/cookies", "pathType": "Prefix", "backend": backend }] } });
    let ingress =
        json!({ "ingressClassName": class, "tls": [{ "hosts": [NAME], "secretName": "shop" }], "rules": [rule] });
    let elsewhere =
        json!({ "type": "ExternalName", "externalName": "cookies.apps.svc.cluster.local", "ports": [{ "port": 80 }] });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod });
    let items = [
        object("apps/v1", "Deployment", "apps", json!({ "selector": { "matchLabels": labels }, "template": template })),
        object("v1", "Service", "apps", json!({ "selector": labels, "ports": [{ "port": 80, "targetPort": 8080 }] })),
        object("v1", "Service", "front", elsewhere),
        object("networking.k8s.io/v1", "Ingress", "front", ingress),
    ];
    let request =
        format!("openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={NAME} -addext subjectAltName=DNS:{NAME}");
    tool(&format!("{request} -keyout shop.key -out shop.crt")).current_dir(cluster.user.home()).ok()?;
    for command in [
        "create namespace apps",
        "create namespace front",
        "create secret tls shop -n front --cert shop.crt --key shop.key",
    ] {
        cluster.kubectl(command).ok()?;
    }
    cluster.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": items }))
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
    deploy_shop(&cluster, "traefik", |pod| pod["nodeSelector"] = json!({ "kubernetes.io/hostname": second.name }))?;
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
