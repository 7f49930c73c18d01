//! What stops the clock for both tools: a new pod has resolved and called a Service, and all nodes are Ready.
//!
//! The pod then calls us, so that no polling takes the cores from the cluster.

use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::contestant::Contestant;
use crate::process::Run;

/// The one address outside the sealed engine's networks.
const OUTSIDE: &str = "198.51.100.1";
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Probe {
    port: u16,
    calls: Receiver<()>,
}

fn pod(name: &str, script: &str) -> Value {
    let container = json!({ "name": name, "image": "kubewright.internal/busybox:1", "command": ["sh", "-c", script] });
    let metadata = json!({ "name": name, "labels": { "app": name } });
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": { "containers": [container] } })
}

impl Probe {
    pub fn listen() -> Result<Self> {
        let (listener, (sender, calls)) = (TcpListener::bind((OUTSIDE, 0))?, channel());
        let port = listener.local_addr()?.port();
        std::thread::spawn(move || listener.incoming().try_for_each(|_| sender.send(())));
        Ok(Self { port, calls })
    }

    pub fn await_usable(&self, contestant: &Contestant, nodes: usize) -> Result<()> {
        let call = format!(
            "until timeout 1 wget -qO- http://server.default.svc.cluster.local; do sleep 0.1; done
            until nc {OUTSIDE} {} </dev/null; do sleep 0.1; done; exec sleep 86400",
            self.port
        );
        let spec = json!({ "selector": { "app": "server" }, "ports": [{ "port": 80 }] });
        let service = json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": "server" }, "spec": spec });
        let items = [service, pod("server", "echo hello >/index.html; exec httpd -f -h /"), pod("client", &call)];
        let (list, start) = (json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string(), Instant::now());
        // No pod can be made until the default service account is there.
        while let Err(error) = contestant.kubectl("apply --validate=false -f -")?.given(&list) {
            ensure!(start.elapsed() < PATIENCE, error);
            std::thread::sleep(Duration::from_millis(200));
        }
        self.await_call()?;
        let mut all_ready = contestant.kubectl("wait --for=condition=Ready --timeout=300s nodes --all")?;
        let ready = all_ready.ok()?;
        ensure!(ready.lines().count() == nodes, "there should be {nodes} nodes:\n{ready}");
        Ok(())
    }

    /// The pod calls once each time that it starts.
    pub fn await_call(&self) -> Result<()> {
        self.calls.recv_timeout(PATIENCE).context("the pod has not reached its Service")
    }

    pub fn forget_calls(&self) {
        self.calls.try_iter().for_each(drop);
    }
}
