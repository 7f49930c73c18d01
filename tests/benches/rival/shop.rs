//! Getting back to an installed application, whose clock stops when the web tier answers with the right rows.

use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::contestant::{Contestant, Shape, Side, given, official_images};
use crate::docker;
use crate::measures::{Reading, settle, timed};
use crate::process::Run;

const SHAPE: Shape = Shape { control_planes: 1, workers: 2 };
const SUM: &str = "500500\n";
/// kind's stand-in has no StorageClass.
const VOLUME: &str = "apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /var/tmp}}
---
";
const PATIENCE: Duration = Duration::from_secs(300);

/// The web tier is the database's image with one more layer, since it needs the client.
pub fn make_images() -> Result<()> {
    Command::new("docker").arg("import").arg(given("KUBEWRIGHT_BENCH_DATABASE")?).arg("database:1").ok()?;
    Command::new("docker")
        .args(["build", "--network=none", "--tag", "web:1", "-"])
        .given("FROM database:1\nWORKDIR /web\n")
        .map(drop)
}

pub fn trial(contestant: &Contestant, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<Reading>> {
    if !is_wanted("reset") && !is_wanted("clone") {
        return Ok(Vec::new());
    }
    install(contestant)?;
    if contestant.side == Side::Ours {
        contestant.run("create snapshot shop --yes")?;
    }
    let mut change = contestant.kubectl("exec db-0 -- psql -h /tmp -U shop -d postgres -c")?;
    change.arg("delete from items where number > 10").ok()?;
    contestant.kubectl("create namespace test-run")?.ok()?;
    await_answer(contestant, "55\n")?;

    settle();
    let reset = timed(|| match contestant.side {
        Side::Ours => contestant.run("reset --to shop --yes --delete-data").and_then(|_| await_answer(contestant, SUM)),
        Side::Kind => contestant.delete().and_then(|()| install(contestant)),
    })?;
    contestant.delete()?;
    settle();
    let clone = timed(|| match contestant.side {
        Side::Ours => contestant.run("create cluster --from-snapshot shop").and_then(|_| await_answer(contestant, SUM)),
        Side::Kind => install(contestant),
    })?;
    let mut readings = vec![Reading::plain("reset", reset), Reading::plain("clone", clone)];
    readings.retain(|reading| is_wanted(reading.id));
    contestant.delete().map(|()| readings)
}

fn install(contestant: &Contestant) -> Result<()> {
    contestant.create(SHAPE)?;
    contestant.run("load docker-image database:1 web:1")?;
    let volume = if contestant.side == Side::Kind && official_images().is_none() { VOLUME } else { "" };
    contestant.kubectl("apply --validate=false -f -")?.given([volume, include_str!("shop.yaml")].concat())?;
    await_answer(contestant, SUM)
}

fn await_answer(contestant: &Contestant, wanted: &str) -> Result<()> {
    let network = if contestant.side == Side::Ours { "kubewright-rival" } else { "kind" };
    let listed = docker(&format!("network inspect {network}"))?;
    let containers = serde_json::from_str::<serde_json::Value>(&listed)?[0]["Containers"].take();
    let node = containers.as_object().and_then(|all| all.values().next()?["IPv4Address"].as_str()?.split('/').next());
    let (address, start): (SocketAddr, _) = (format!("{}:30080", node.unwrap_or_default()).parse()?, Instant::now());
    let ask = || {
        let (mut stream, mut answer) =
            (TcpStream::connect_timeout(&address, Duration::from_millis(200))?, String::new());
        stream.set_read_timeout(Some(Duration::from_secs(3)))?;
        stream.read_to_string(&mut answer).map(|_| answer)
    };
    loop {
        let answer = ask();
        if answer.as_ref().is_ok_and(|answer| answer == wanted) {
            return Ok(());
        }
        ensure!(start.elapsed() < PATIENCE, "the web tier answers {answer:?}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
