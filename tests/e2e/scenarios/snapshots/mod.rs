//! Snapshots, resets, clones and pauses.

mod shop;

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::json;

use self::shop::{Contents, RESET, check_no_leftovers, check_rows, seeded, spoil};
use crate::lab::{Cluster, Run, User, docker, engine_contents, eventually, is_chosen, program, repository, tool};
use crate::{mentions, same};

fn containers(cluster: &Cluster, selection: &str) -> Result<String> {
    cluster.field(&format!("pods {selection}"), ".items[*].status.containerStatuses[*].containerID")
}

fn snapshot(cluster: &Cluster) -> Result<Contents> {
    cluster.kubewright("create snapshot seeded").ok()?;
    Contents::of(cluster)
}

pub fn reset_and_clone() -> Result<()> {
    let cluster = seeded("")?;
    let (user, taken) = (&cluster.user, snapshot(&cluster)?);
    ensure!(taken.has("data-db-0/d/same") && taken.has("uploads/a") && taken.has("Widget"));
    mentions!(cluster.kubewright("create snapshot seeded").says(3)?, "is replaced", "--yes");
    same!(user.kubewright("get snapshots -o json").json()?[0]["cluster"], json!("dev"));
    same!(user.path("state/.snapshots/seeded").metadata()?.permissions().mode() & 0o777, 0o700);
    mentions!(cluster.kubewright("reset --to seeded --yes").says(3)?, "PVC default/data-db-0", "--delete-data");

    let all = containers(&cluster, "-A")?;
    cluster.kubewright(RESET).ok()?;
    same!(containers(&cluster, "-A -l tier!=control-plane")?.split(' ').find(|id| !all.contains(id)), None::<&str>);

    let dns = containers(&cluster, "-A -l k8s-app=kube-dns")?;
    for ways in [0b1001, 0b0110] {
        spoil(&cluster, ways)?;
        cluster.kubewright(RESET).ok()?;
        eventually("kube-proxy has the endpoints", || check_rows(&cluster))?;
        taken.check(&cluster)?;
    }
    check_no_leftovers(&cluster)?;
    same!(containers(&cluster, "-A -l k8s-app=kube-dns")?, dns);

    clone(&cluster)?;
    pause(&cluster, Duration::from_secs(2))?;

    // A directory that has come back is still its volume's own, and so goes with it.
    cluster.kubectl("delete --timeout=150s statefulset/db pvc/data-db-0").ok()?;
    eventually("the volume's directory is removed", || {
        ensure!(!Contents::of(&cluster)?.has("data-db-0"));
        Ok(())
    })?;

    cluster.kubewright("reset --yes --delete-data").ok()?;
    let left = Contents::of(&cluster)?;
    same!(["uploads", "widget", "login"].map(|words| left.find(words)), [None; 3]);
    ensure!(left.has("coredns"));
    ensure!(cluster.node_can("cp1", "ctr -n k8s.io images check -q | grep shop:1")?, "the loaded image is gone");
    same!(cluster.kubewright("start --dry-run").ok()?, "");
    cluster.delete()?;
    user.kubewright("delete snapshot seeded").ok()?;
    same!((user.kubewright("get snapshots -o json").json()?, user.path("state/dev").exists()), (json!([]), false));
    Ok(())
}

/// By someone else, who has only the file.
fn clone(original: &Cluster) -> Result<()> {
    let (stranger, file) = (User::new()?, original.user.path("shop.snapshot"));
    mentions!(original.user.kubewright("export snapshot seeded --to shop.snapshot").says(0)?, "Secrets");
    let bytes = std::fs::read(&file)?;
    same!(tool("grep -c PRIVATE.KEY").arg(&file).ends(1, b"")?.0, b"0\n");

    let (before, mut flipped) = (engine_contents()?, bytes.clone());
    flipped[bytes.len() / 2] ^= 1;
    for (content, words) in [(&flipped[..], "does not match its digests"), (&bytes[..bytes.len() / 2], "cut short")] {
        stranger.write("bad", content)?;
        mentions!(stranger.kubewright("create cluster copy --from-snapshot bad").says(1)?, "is damaged", words);
    }
    same!((engine_contents()?, stranger.path("state/copy").exists()), (before, false));

    let copy = Cluster::create(&stranger, "copy", &format!("--from-snapshot {}", file.display()))?;
    eventually("kube-proxy has the endpoints", || check_rows(&copy))?;
    same!(copy.in_pod("deploy/web", "cat /uploads/a").ok()?, "picture\n");
    same!(copy.field("widget/first", ".size")?, "1");
    let ca =
        |cluster: &Cluster| cluster.in_pod("db-0", "cat /var/run/secrets/kubernetes.io/serviceaccount/ca.crt").ok();
    ensure!(ca(&copy)? != ca(original)?, "the clone has the original's CA");
    copy.kubewright("status").ok()?;

    // Its creation left it with the snapshot's contents.
    spoil(&copy, 0b0011)?;
    copy.kubewright("reset --yes --delete-data").ok()?;
    eventually("kube-proxy has the endpoints", || check_rows(&copy))?;
    same!(copy.kubewright("start --dry-run").ok()?, "");
    copy.delete()
}

pub fn stored() -> Result<()> {
    let user = User::new()?;
    std::fs::copy(repository().join("tests/fixtures/snapshot-1/sample.snapshot"), user.path("sample"))?;
    let copy = Cluster::create(&user, "copy", "--from-snapshot sample")?;
    same!(copy.in_pod("app", "cat /d/file").ok()?, "kept\n");
    copy.delete()
}

fn pause(cluster: &Cluster, time: Duration) -> Result<()> {
    let ready_since =
        || cluster.field("nodes,pods", ".items[*].status.conditions[?(@.type=='Ready')].lastTransitionTime");
    let before = ready_since()?;
    cluster.kubewright("pause").ok()?;
    same!(docker("ps --quiet --filter status=paused")?.lines().count(), 2);
    mentions!(String::from_utf8(cluster.kubewright("status").ends(4, b"")?.0)?, "is paused");
    same!(cluster.kubewright("pause -o json").json()?["steps"], json!([]));
    std::thread::sleep(time);
    cluster.kubewright("start").ok()?;
    check_rows(cluster)?;
    // This takes the controller manager, and so it has had its look at the nodes.
    cluster.kubectl(&format!("create namespace woken-{}", time.as_secs())).ok()?;
    eventually("controllers work", || {
        cluster.kubectl(&format!("-n woken-{} get serviceaccount default", time.as_secs())).ok()
    })?;
    std::thread::sleep(time / 10);
    same!(ready_since()?, before);
    Ok(())
}

/// Longer than a node's grace period, and than a kubelet waits for its runtime.
pub fn long_pause() -> Result<()> {
    let cluster = seeded("")?;
    pause(&cluster, Duration::from_secs(200))?;
    cluster.kubewright("pause").ok()?;
    cluster.kubewright("stop").ok()?;
    cluster.kubewright("start").ok()?;
    eventually("the shop answers", || check_rows(&cluster))?;
    cluster.kubewright("pause").ok()?;
    cluster.delete()
}

pub fn fifty_resets() -> Result<()> {
    let cluster = seeded("")?;
    let taken = snapshot(&cluster)?;
    for round in 1..=50 {
        spoil(&cluster, round * 7)?;
        let start = Instant::now();
        cluster.kubewright(RESET).ok()?;
        println!("reset {round}, after the ways {:04b}: {:.1} s", round * 7 % 16, start.elapsed().as_secs_f64());
        eventually("kube-proxy has the endpoints", || check_rows(&cluster))?;
        taken.check(&cluster)?;
        check_no_leftovers(&cluster)?;
    }
    cluster.delete()
}

/// Each is killed as it begins one of its requests to a node, and a moment into that.
pub fn killed() -> Result<()> {
    let cluster = seeded("")?;
    let taken = snapshot(&cluster)?;
    let digests = || tool("sh -c").arg("sha256sum state/.snapshots/seeded/*").current_dir(cluster.user.home()).ok();
    let kill = |command: &str, request: &str, milliseconds| {
        let running = cluster.kubewright(&format!("{command} -v")).background()?;
        running.line_with(&format!("node {request}"))?;
        std::thread::sleep(Duration::from_millis(milliseconds));
        running.signal(Signal::KILL).and_then(|()| running.status())
    };
    let before = digests()?;
    for request in ["export-image", "freeze", "read-objects", "read-trees"] {
        kill("create snapshot seeded --yes", request, 0)?;
        // Nothing stays frozen.
        eventually("the shop answers", || check_rows(&cluster))?;
        same!(digests()?, before);
    }
    for (request, milliseconds) in
        [("freeze", 100), ("read-trees", 150), ("write-objects", 0), ("write-objects", 100), ("write-trees", 60)]
    {
        spoil(&cluster, 0b1011)?;
        kill(RESET, request, milliseconds)?;
        cluster.kubewright(RESET).ok()?;
        eventually("kube-proxy has the endpoints", || check_rows(&cluster))?;
        taken.check(&cluster)?;
        check_no_leftovers(&cluster)?;
    }
    same!(digests()?, before);
    cluster.kubewright("create snapshot seeded --yes").ok()?;
    cluster.delete()
}

/// Neither a reset nor a clone's deleted claim touches the directory.
pub fn with_a_share() -> Result<()> {
    let cluster = seeded("--share shared")?;
    let user = &cluster.user;
    mentions!(cluster.kubewright("create snapshot seeded").says(0)?, "left out", "--share directory");
    spoil(&cluster, 0b0001)?;
    cluster.kubewright(RESET).ok()?;
    eventually("kube-proxy has the endpoints", || check_rows(&cluster))?;

    let copy = Cluster::create(user, "copy", "--from-snapshot seeded --share shared")?;
    copy.await_deployment("web")?;
    ensure!(!copy.pod_can("deploy/web", "[ -e /uploads/a ]")?, "the clone has the original's directory");
    let volume = copy.field("pvc/uploads", ".spec.volumeName")?;
    copy.kubectl("delete --timeout=150s deploy/web pvc/uploads").ok()?;
    eventually("its volume is deleted", || copy.kubectl(&format!("get pv {volume}")).says(1))?;
    copy.delete()?;

    cluster.kubewright("reset --yes --delete-data").ok()?;
    same!(user.read("shared/default/uploads/a")?, "other\n");
    cluster.delete()
}

/// Prints the time and the peak memory of each command, for a tenth of the data and for all of it.
pub fn scale() -> Result<()> {
    let cluster = seeded("")?;
    let mut had = 0;
    for (case, tenths) in [("usual", 1), ("tenfold", 10)].into_iter().filter(|(case, _)| is_chosen(case)) {
        let files = format!(
            "cd /data; head -c 100000000 /dev/urandom >/tmp/noise; for n in $(seq {} {}); do cp /tmp/noise $n; done",
            had * 10 + 1,
            tenths * 10
        );
        cluster.in_pod("db-0", &files).ok()?;
        let map = |number| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": format!("map-{number}") }, "data": { "text": "x".repeat(1000) } });
        let create = |first: usize| {
            let list =
                json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter((first..first + 2500).map(map)) });
            cluster.kubectl("create --validate=false -f -").given(list.to_string())
        };
        std::thread::scope(|scope| {
            let all = Vec::from_iter(
                (had * 5000..tenths * 5000).step_by(2500).map(|first| scope.spawn(move || create(first))),
            );
            all.into_iter().try_for_each(|thread| thread.join().expect("it does not panic").map(drop))
        })?;
        had = tenths;
        for command in ["create snapshot seeded --yes", RESET, "reset --yes --delete-data", RESET] {
            let timed = format!("-f %e,%M {} {command} -q", program().display());
            let said = cluster.user.command("/usr/bin/time".as_ref(), &timed).says(0)?;
            let (seconds, kibibytes) = said.lines().last().and_then(|line| line.split_once(',')).unwrap_or_default();
            println!("{case}: {command}: {seconds} s, {} MiB", kibibytes.parse::<u64>()? >> 10);
            ensure!(kibibytes.parse::<u64>()? < 200 << 10, "`{command}` took {kibibytes} KiB");
        }
        same!(cluster.in_pod("db-0", "ls /data | grep -c '^[0-9]'").ok()?.trim().parse::<usize>()?, tenths * 10);
        cluster.kubectl(&format!("get configmap map-0 map-{}", tenths * 5000 - 1)).ok()?;
    }
    cluster.delete()
}
