//! A company's network: registries behind a web proxy, with certificates from the company's own CA.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::lab::registry::{Login, PASSWORD, Registry, USER};
use crate::lab::{Cluster, Run, User, docker, hosts, outside, tool};
use crate::{mentions, same};

/// Passes every CONNECT on to `target`, and keeps the heads of the requests. Returns its port.
fn web_proxy(target: String, heads: Arc<Mutex<String>>) -> Result<u16> {
    let listener = TcpListener::bind((outside::ADDRESS, 0))?;
    let port = listener.local_addr()?.port();
    let pass = move |mut client: TcpStream| {
        let lines = BufReader::new(&client).lines().map_while(|line| line.ok().filter(|line| !line.is_empty()));
        heads.lock().expect("no thread panics with it").extend(lines.map(|line| line + "\n"));
        let server = TcpStream::connect(&target)?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        }
        anyhow::Ok(())
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(pass(client))));
    Ok(port)
}

pub fn proxy_and_ca() -> Result<()> {
    let (mut user, mut registry, heads) = (User::new()?, Registry::start()?, Arc::default());
    registry.put("app", "1", "amd64", &[registry.layer("inside")?])?;
    let guarded = registry.guarded(Login::Password)?;
    let port = web_proxy(guarded.replace("registry.outside.test", outside::ADDRESS), Arc::clone(&heads))?;
    user.set("https_proxy", format!("http://me:wo%22rd$HOME@{}:{port}", outside::ADDRESS));
    user.set("no_proxy", "intranet.test");
    // Nothing listens on this port, so only the proxy leads there.
    let name = "registry.outside.test:1";
    let file = json!({
        "apiVersion": "kubewright/v1", "kind": "Cluster", "caFiles": [registry.path("ca.crt")],
        "registries": [{ "name": name, "username": USER, "password": PASSWORD }],
    });
    user.write("c.json", file.to_string())?;
    user.kubewright("apply -f c.json").ok()?;
    let cluster = Cluster { user: user.clone(), name: "dev" };
    same!(cluster.mark_of("app", &format!("{name}/app:1"), Some("dev-cp1"))?, "inside\n");
    // `me:wo"rd$HOME`
    mentions!(heads.lock().expect("no thread panics with it"), &format!("CONNECT {name}"), "bWU6d28icmQkSE9NRQ==");

    let of_runtime =
        || cluster.on_node("cp1", r"tr '\0' '\n' </proc/$(systemctl show -p MainPID --value containerd)/environ").ok();
    mentions!(of_runtime()?, "NO_PROXY=intranet.test,localhost,", ".svc", "10.244.0.0/16", "10.96.0.0/16", "dev-cp1");
    ensure!(!user.read("state/dev/cluster.json")?.contains("wo%22rd"), "the proxy's password is in the record");
    same!(user.kubewright("apply -f c.json -o json").env_remove("https_proxy").json()?["steps"], json!([]));
    user.kubewright("apply -f c.json").env("https_proxy", "").ok()?;
    ensure!(!of_runtime()?.contains("PROXY"), "the proxy has stayed");
    cluster.delete()
}

/// A filter that kubewright does not manage stands between the hosts, and a proxy between them and the registry.
pub fn on_hosts() -> Result<()> {
    let (user, mut registry, heads) = (User::new()?, Registry::start()?, Arc::default());
    let ([master], [worker]) = (hosts::start("")?, hosts::start("--subnet 2")?);
    registry.put("app", "1", "amd64", &[registry.layer("inside")?])?;
    let guarded = registry.guarded(Login::Password)?;
    let port = web_proxy(guarded.replace("registry.outside.test", outside::ADDRESS), Arc::clone(&heads))?;
    worker.console(&format!("ip route add {} via 10.214.2.1", outside::ADDRESS)).ok()?;
    let name = "registry.outside.test:1";
    let file = json!({
        "apiVersion": "kubewright/v1", "kind": "Cluster", "caFiles": [registry.path("ca.crt")], "ssh": { "password": "lab" },
        "network": { "kubeProxyMode": "nftables" },
        "registries": [{ "name": name, "username": USER, "password": PASSWORD }],
        "nodes": [{ "role": "control-plane", "host": master.address }, { "role": "worker", "host": worker.address }],
    });
    user.write("c.json", file.to_string())?;

    let filter = "table ip site { chain forward { type filter hook forward priority -9; tcp dport 10250 reject; udp dport 4789 drop; }; }";
    tool("nft -f -").given(filter)?;
    let said =
        user.kubewright("apply -f c.json").env("https_proxy", format!("http://{}:{port}", outside::ADDRESS)).says(1)?;
    let blocked = format!("{} cannot reach {} on", master.address, worker.address);
    mentions!(
        said,
        "this machine's web proxy",
        &format!("{blocked} 10250/tcp: connection refused"),
        &format!("{blocked} 4789/udp: timed out")
    );
    worker.console("test ! -e /etc/systemd/system/containerd.service").ok()?;
    tool("nft delete table ip site").ok()?;
    user.kubewright("apply -f c.json").ok()?;

    let cluster = Cluster { user: user.clone(), name: "dev" };
    same!(cluster.mark_of("app", &format!("{name}/app:1"), Some(&worker.name))?, "inside\n");
    mentions!(heads.lock().expect("no thread panics with it"), &format!("CONNECT {name}"));
    mentions!(worker.console("cat /etc/kubewright/proxy.env").ok()?, &master.address, "10.214.2.0/24");
    // An admin who has moved to another network changes nothing by that.
    same!(user.kubewright("apply -f c.json --dry-run").env("https_proxy", "http://elsewhere:1").ok()?, "");
    user.kubewright("apply -f c.json").env("KUBEWRIGHT_PROXY", "").ok()?;
    worker.console("test ! -e /etc/kubewright/proxy.env").ok()?;

    // kube-proxy's sets crash no older nft, as this machine's may be.
    cluster.call_service("app", "app")?;
    let process = docker(&format!("inspect -f {{{{.State.Pid}}}} {}", worker.name))?;
    mentions!(tool(&format!("nsenter --net --target {process} nft list ruleset")).ok()?, "map service-ips");
    mentions!(cluster.kubectl("-n kube-system exec daemonset/kube-proxy -- nft --version").ok()?, "v1.0.");
    Ok(())
}
