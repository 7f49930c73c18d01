//! What is measured, and how.

use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::contestant::{Contestant, Shape, Side, kind_image};
use crate::docker;
use crate::probe::Probe;
use crate::process::Run;
use crate::profile::Profile;

const IMAGE_BYTES: u64 = 500_000_000;
/// An idle cluster is left alone for this long, and then watched for as long again.
const IDLE: Duration = Duration::from_secs(15);

pub struct Reading {
    pub id: &'static str,
    pub value: f64,
    /// Only a cluster's start has one.
    pub profile: Option<Profile>,
}

impl Reading {
    pub fn plain(id: &'static str, value: f64) -> Self {
        Self { id, value, profile: None }
    }

    /// `work` returns the time that the clock is to leave out.
    fn profiled(id: &'static str, work: impl FnOnce() -> Result<Duration>) -> Result<Self> {
        let (before, start) = (Profile::now()?, Instant::now());
        let left_out = work()?;
        let value = (start.elapsed() - left_out).as_secs_f64();
        Ok(Self { id, value, profile: Some(Profile::now()?.since(&before)) })
    }
}

/// One cluster's life, and those of its measures that are wanted.
pub type Trial = fn(&Contestant, &dyn Fn(&str) -> bool) -> Result<Vec<Reading>>;

pub const TRIALS: [Trial; 4] = [
    three_nodes,
    first,
    |contestant, is_wanted| only_create(contestant, is_wanted, "create1", Shape { control_planes: 1, workers: 0 }),
    |contestant, is_wanted| only_create(contestant, is_wanted, "create-ha", Shape { control_planes: 3, workers: 2 }),
];

/// Makes the images to load, and warms each tool's caches with a cluster.
pub fn prepare(contestants: &[Contestant], is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    if is_wanted("load") || is_wanted("reload") {
        let folder = tempfile::tempdir()?;
        let mut noise = std::fs::File::open("/dev/urandom")?.take(IMAGE_BYTES);
        std::io::copy(&mut noise, &mut std::fs::File::create(folder.path().join("large"))?)?;
        std::fs::write(folder.path().join("Dockerfile"), "FROM scratch\nCOPY large /\nCOPY small /\n")?;
        for tag in ["1", "2"] {
            std::fs::write(folder.path().join("small"), tag)?;
            Command::new("docker").args(["build", "--tag", &format!("app:{tag}")]).arg(folder.path()).ok()?;
        }
    }
    contestants.iter().try_for_each(|contestant| {
        create(contestant, "create1", Shape { control_planes: 1, workers: 0 }).and_then(|_| contestant.delete())
    })
}

pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// What was written before must not be flushed on another's time.
pub fn settle() {
    rustix::fs::sync();
}

fn create(contestant: &Contestant, id: &'static str, shape: Shape) -> Result<(Reading, Probe)> {
    settle();
    create_now(contestant, id, shape)
}

fn create_now(contestant: &Contestant, id: &'static str, shape: Shape) -> Result<(Reading, Probe)> {
    let probe = Probe::listen()?;
    let reading = Reading::profiled(id, || {
        let left_out = contestant.create(shape)?;
        probe.await_usable(contestant, shape.control_planes + shape.workers).map(|()| left_out)
    })?;
    Ok((reading, probe))
}

fn only_create(
    contestant: &Contestant,
    is_wanted: &dyn Fn(&str) -> bool,
    id: &'static str,
    shape: Shape,
) -> Result<Vec<Reading>> {
    if !is_wanted(id) {
        return Ok(Vec::new());
    }
    let (reading, _) = create(contestant, id, shape)?;
    contestant.delete().map(|()| vec![reading])
}

/// On an engine that has no image. kubewright has its cache, and kind an archive of its node image.
fn first(contestant: &Contestant, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<Reading>> {
    if !is_wanted("first") {
        return Ok(Vec::new());
    }
    let (folder, images) =
        (tempfile::tempdir()?, docker("images --filter dangling=false --format {{.Repository}}:{{.Tag}}")?);
    let [all, kinds] = ["all.tar", "kind.tar"].map(|name| folder.path().join(name).display().to_string());
    docker(&format!("save --output {all} {images}"))?;
    docker(&format!("save --output {kinds} {}", kind_image()))?;
    docker("image prune --all --force")?;
    settle();
    let loading =
        timed(
            || if contestant.side == Side::Kind { docker(&format!("load --input {kinds}")).map(drop) } else { Ok(()) },
        )?;
    let (mut reading, _) = create_now(contestant, "first", Shape { control_planes: 1, workers: 2 })?;
    reading.value += loading;
    contestant.delete()?;
    docker(&format!("load --input {all}")).map(|_| vec![reading])
}

fn three_nodes(contestant: &Contestant, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<Reading>> {
    let any = |ids: &[&str]| ids.iter().any(|id| is_wanted(id));
    if !any(&["create3", "idle-memory", "idle-cpu", "restart", "load", "reload"]) {
        return Ok(Vec::new());
    }
    let (created, probe) = create(contestant, "create3", Shape { control_planes: 1, workers: 2 })?;
    let (mut readings, nodes) = (vec![created], contestant.nodes()?);
    if any(&["idle-memory", "idle-cpu"]) {
        std::thread::sleep(IDLE);
        let (start, before) = (Instant::now(), processor_time(&nodes)?);
        std::thread::sleep(IDLE);
        let (elapsed, after) = (start.elapsed(), processor_time(&nodes)?);
        readings.push(Reading::plain("idle-cpu", (after - before).div_duration_f64(elapsed) * 1000.0));
        readings.push(Reading::plain("idle-memory", anonymous_mebibytes(&nodes)?));
    }
    if any(&["load", "reload"]) {
        for (id, image) in [("load", "app:1"), ("reload", "app:2")] {
            settle();
            readings
                .push(Reading::plain(id, timed(|| contestant.run(&format!("load docker-image {image}")).map(drop))?));
            for node in &nodes {
                let ready = docker(&format!("exec {node} ctr --namespace k8s.io images check --quiet"))?;
                ensure!(ready.contains(image), "{node} lacks {image}");
            }
        }
    }
    if is_wanted("restart") {
        settle();
        restart_engine()?;
        probe.forget_calls();
        readings.push(Reading::profiled("restart", || probe.await_call().map(|()| Duration::ZERO))?);
    }
    readings.retain(|reading| is_wanted(reading.id));
    contestant.delete().map(|()| readings)
}

/// Returns as the sealed engine, which has stopped its containers, starts again.
fn restart_engine() -> Result<()> {
    let process = std::fs::read_to_string("/run/docker.pid")?;
    Command::new("kill").arg(process.trim()).ok()?;
    while Path::new("/proc").join(process.trim()).exists() {
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// The lines of this file of `/proc`, for all their processes. Not every engine can report a container's usage.
fn of_each_process(containers: &[String], file: &str) -> Result<String> {
    let script = format!("cat /proc/[0-9]*/{file} 2>/dev/null; true");
    containers.iter().map(|name| Command::new("docker").args(["exec", name, "sh", "-c", &script]).ok()).collect()
}

/// With that of the children that have ended.
fn processor_time(containers: &[String]) -> Result<Duration> {
    let all = of_each_process(containers, "stat")?;
    let ticks =
        all.lines().filter_map(|line| line.rsplit_once(") ")).flat_map(|(_, rest)| rest.split(' ').skip(11).take(4));
    Ok(Duration::from_millis(10) * ticks.flat_map(str::parse::<u32>).sum::<u32>())
}

/// Without files' pages, which the nodes share.
fn anonymous_mebibytes(containers: &[String]) -> Result<f64> {
    let all = of_each_process(containers, "status")?;
    let sizes = all.lines().filter_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    Ok(sizes.flat_map(|size| size.trim().parse::<f64>()).sum::<f64>() / 1024.0)
}

/// How our own time grows with the nodes. One run of each.
pub fn scale(ours: &Contestant) -> Result<()> {
    println!("| Nodes | Seconds | Core-seconds at work |\n|---|---|---|");
    for nodes in [2, 5, 11, 23] {
        let (reading, _) = create(ours, "scale", Shape { control_planes: 1, workers: nodes - 1 })?;
        println!("| {nodes} | {:.1} | {:.0} |", reading.value, reading.profile.map_or(0.0, Profile::at_work));
        ours.delete()?;
    }
    Ok(())
}
