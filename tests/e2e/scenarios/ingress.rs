//! The ingress add-on and load balancers.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::lab::{Cluster, Run, User, eventually, hosts, outside, tool};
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
    Ok(())
}

/// A node with the add-on, and an application that every Ingress leads to.
struct Controller {
    cluster: Cluster,
    address: String,
}

impl Controller {
    /// For `NAME.example`, or with a `path` in its name for that of `open.example`. `annotations` are ingress-nginx's.
    fn add(&self, name: &str, class: &str, annotations: &[(&str, &str)]) -> Result<()> {
        let (host, path) = name.strip_prefix("path-").map_or((name, ""), |path| ("open", path));
        let annotations: Value =
            annotations.iter().map(|(key, value)| (format!("nginx.ingress.kubernetes.io/{key}"), *value)).collect();
        let backend = json!({ "service": { "name": "app", "port": { "number": 80 } } });
        let paths = json!([{ "path": format!("/{path}"), "pathType": "Prefix", "backend": backend }]);
        let spec = json!({ "ingressClassName": class, "rules": [{ "host": format!("{host}.example"), "http": { "paths": paths } }] });
        let metadata = json!({ "name": name, "annotations": annotations });
        self.cluster.apply(
            &json!({ "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata, "spec": spec }),
        )
    }

    /// The status of a request, which is curl's own arguments. It is `000` where TLS fails.
    fn ask(&self, request: &str) -> Result<String> {
        let curl =
            format!("curl -sk -o /dev/null -w %{{http_code}} --max-time 5 --connect-to ::{}: {request}", self.address);
        Ok(String::from_utf8(tool(&curl).finish(b"")?.stdout)?)
    }

    fn await_status(&self, request: &str, status: &str) -> Result<()> {
        eventually(&format!("{request} gets {status}"), || {
            same!(self.ask(request)?, status);
            Ok(())
        })
        .with_context(|| {
            let logs = "-n kube-system logs daemonset/kubewright-ingress --all-containers --tail 20";
            self.cluster.kubectl(logs).ok().unwrap_or_default()
        })
    }

    /// As [`Self::await_status`], and on the way it is never let in.
    fn await_shut(&self, request: &str, status: &str) -> Result<()> {
        let found = eventually(&format!("{request} gets {status}"), || {
            let found = self.ask(request)?;
            ensure!(found == status || found == "200", "it gets {found}");
            Ok(found)
        })?;
        same!((request, &*found), (request, status));
        Ok(())
    }

    fn await_reason(&self, name: &str, words: &str) -> Result<()> {
        eventually(&format!("the owner of {name} is told"), || {
            let events = format!("events --field-selector reason=NotServed,involvedObject.name={name}");
            mentions!(self.cluster.field(&events, ".items[*].message")?, words);
            Ok(())
        })
    }
}

pub fn access_control() -> Result<()> {
    access_control_on("")
}

pub fn access_control_on_the_oldest() -> Result<()> {
    access_control_on("--kubernetes-version 1.21.2")
}

fn access_control_on(flags: &str) -> Result<()> {
    // The password is `test`.
    const MAKE_USERS: &str = "create secret generic users --from-literal=auth=ann:{SHA}qUqP5cyxm6YcTAhz05Hph5gvu9M=";
    let cluster = Cluster::create(&User::new()?, "dev", flags)?;
    let controller = Controller { address: cluster.node_address("dev-cp1")?, cluster: cluster.clone() };
    cluster.start_pod("app", |_| ())?;
    cluster.kubectl("expose pod app --port 80 --target-port 8080").ok()?;
    let certificate = "openssl req -x509 -newkey ed25519 -nodes -days 2 -subj /CN=ann -keyout ann.key -out ann.crt";
    tool(certificate).current_dir(cluster.user.home()).ok()?;
    cluster.kubectl("create secret generic ca --from-file=ca.crt=ann.crt").ok()?;

    // These are there before the add-on is.
    let deny = [("denylist-source-range", "0.0.0.0/0")];
    let password = [("auth-type", "basic"), ("auth-secret", "users")];
    let certified = [("auth-tls-secret", "default/ca"), ("force-ssl-redirect", "true")];
    controller.add("open", "nginx", &[])?;
    controller.add("plain", "traefik", &[])?;
    controller.add("path-index.html", "nginx", &deny)?;
    controller.add("password", "nginx", &password)?;
    controller.add("certified", "nginx", &certified)?;
    controller.add("typo", "nginx", &[("allowlist-source-range", "10.0.0.0/33")])?;
    controller.add("allowed", "nginx", &[("allowlist-source-range", "192.0.2.0/24")])?;
    controller.add("mistaken", "traefik", &password)?;
    controller.add("internal", "internal", &deny)?;
    cluster.kubewright("install addon ingress").ok()?;
    controller.await_status("http://open.example", "200")?;
    controller.await_status("http://plain.example", "200")?;
    for (name, request, reason) in [
        ("path-index.html", "http://open.example/index.html", "denylist-source-range"),
        ("password", "http://password.example", "Secret \"users\", does not exist"),
        ("typo", "http://typo.example", "10.0.0.0/33"),
        ("mistaken", "http://mistaken.example", "use the class nginx"),
    ] {
        controller.await_shut(request, "503")?;
        controller.await_reason(name, reason)?;
    }
    controller.await_shut("http://allowed.example", "403")?;
    let findings = String::from_utf8(cluster.kubewright("doctor -o json").finish(b"")?.stdout)?;
    mentions!(findings, "ingress-refused", "denylist-source-range");

    cluster.kubectl(MAKE_USERS).ok()?;
    controller.await_shut("http://password.example", "401")?;
    same!(controller.ask("-u ann:test http://password.example")?, "200");
    eventually("it has an address, and no reason", || {
        let found = cluster.kubectl("get ingress password -o json").json()?;
        same!(found["status"]["loadBalancer"]["ingress"], json!([{ "hostname": "localhost" }]));
        same!(found["metadata"]["annotations"]["kubewright/not-served"], Value::Null);
        Ok(())
    })?;
    cluster.kubectl("delete secret users").ok()?;
    controller.await_shut("http://password.example", "503")?;

    let as_ann =
        format!("--cert {0}/ann.crt --key {0}/ann.key https://certified.example", cluster.user.home().display());
    same!([controller.ask(&as_ann)?, controller.ask("https://certified.example")?], ["200", "000"]);
    cluster.kubectl("delete secret ca").ok()?;
    controller.await_shut("https://certified.example", "503")?;

    // Only Traefik may read from the filter.
    mentions!(cluster.on_node("cp1", "kubectl -s https://127.0.0.1:10253/nginx --insecure-skip-tls-verify --token guess get --raw /nginx/api/v1/secrets 2>&1 || true").ok()?, "own Traefik");

    cluster.kubectl("delete ingressclass nginx").ok()?;
    controller.await_status("http://open.example", "404")?;
    same!([controller.ask("http://internal.example")?, controller.ask("http://plain.example")?], ["404", "200"]);
    same!(cluster.field("ingress internal", ".metadata.generation}{.status.loadBalancer.ingress")?, "1");
    ensure!(!cluster.field("ingress internal", ".metadata.annotations")?.contains("not-served"));
    cluster.delete()
}
