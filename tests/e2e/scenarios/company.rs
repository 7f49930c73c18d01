//! A company's network: registries behind a web proxy, with certificates from the company's own CA.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::lab::registry::{Login, PASSWORD, Registry, USER};
use crate::lab::{Cluster, Run, User, outside};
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
