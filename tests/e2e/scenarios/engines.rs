//! Engines other than a Docker on this machine.

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use rustix::process::Signal;
use serde_json::json;

use super::ingress::balance;
use crate::lab::{Cluster, Run, User, eventually, hosts, repository, scratch, tool};
use crate::{mentions, same};

/// No engine is reached: each place that is named has none.
pub fn found() -> Result<()> {
    let mut user = User::new()?;
    user.write("bin/colima", "")?;
    std::fs::set_permissions(user.path("bin/colima"), std::fs::Permissions::from_mode(0o755))?;
    user.set("PATH", user.path("bin").display());
    user.set("COLIMA_PROFILE", "work");
    let said = user.kubewright("create cluster --share /data").env_remove("DOCKER_HOST").says(1)?;
    let start = format!("colima start --profile work --mount /data:w --mount {}:w", user.home().display());
    mentions!(said, ".colima/work/docker.sock", &start);

    user.write(".docker/config.json", r#"{"currentContext": "desktop"}"#)?;
    let directory = tool("sha256sum").given("desktop")?[..64].to_owned();
    let socket = format!("unix://{}", user.path("desktop.sock").display());
    let context = json!({ "Name": "desktop", "Endpoints": { "docker": { "Host": socket } } });
    user.write(&format!(".docker/contexts/meta/{directory}/meta.json"), context.to_string())?;
    mentions!(user.kubewright("create cluster").env_remove("DOCKER_HOST").says(1)?, &socket);
    Ok(())
}

/// Pods on two nodes write one file of a shared volume. `read` gives that file.
pub fn main_job(cluster: &Cluster, read: impl Fn() -> Result<String>) -> Result<()> {
    cluster.kubectl("apply -f").arg(repository().join("examples/shared-volume")).ok()?;
    cluster.kubectl("wait --for=condition=complete --timeout=150s job/writers").ok()?;
    let lines = read()?;
    same!(["dev-worker1", "dev-worker2"].map(|node| lines.matches(node).count()), [5, 5]);
    cluster.start_pod_on("one", "dev-worker1")?;
    cluster.start_pod_on("two", "dev-worker2")?;
    cluster.call_service("one", "two")
}

fn lab_name() -> String {
    scratch().file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn podman() -> Result<()> {
    let mut user = User::new()?;
    // Root here may be unable to raise limits, so Podman is to ask for no more than there is.
    let settings = "[containers]\ndefault_ulimits = ['nofile=20000:20000', 'nproc=20000:20000']\n\
        [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'\n";
    user.write("containers.conf", format!("{settings}[network]\nnetwork_config_dir = {:?}\n", user.path("networks")))?;
    let podman = |arguments: &str| {
        let mut podman =
            tool(&format!("podman --runroot /run/lab-podman --root {} {arguments}", user.path("podman").display()));
        podman.env("CONTAINERS_CONF", user.path("containers.conf"));
        podman
    };
    let (_service, mut listing) =
        (podman("system service --time 0 unix:///run/podman.sock").background()?, podman("ps --all --quiet"));
    let mut clear = podman("rmi --all");
    eventually("Podman answers", || tool("docker -H unix:///run/podman.sock version").ok())?;
    user.set("DOCKER_HOST", "unix:///run/podman.sock");

    let cluster = Cluster::create(&user, "dev", "--nodes 3 --share shared")?;
    same!(listing.ok()?.lines().count(), 3);
    main_job(&cluster, || user.read("shared/default/notes/lines.txt"))?;
    same!(user.kubewright("start -o json").json()?["steps"], json!([]));
    user.kubewright("stop").ok()?;
    user.kubewright("start").ok()?;
    cluster.call_service("one", "two")?;
    cluster.delete()?;
    same!(listing.ok()?, "");
    clear.ok().map(drop)
}

/// As in a virtual machine, it has a network, a name and a home directory of its own, and shares only its socket.
pub fn apart() -> Result<()> {
    let mut user = User::new()?;
    user.write("data/mine", "")?;
    std::fs::create_dir(user.path("empty"))?;
    let directory = tempfile::tempdir_in(scratch())?;
    let script = r#"hostname colima; ip link set lo up; mount -t tmpfs apart /run; mount -t tmpfs apart "$2"; mkdir "$2/empty"
        echo {} >"$1/daemon.json"; echo $$ >"$1/process"
        exec dockerd --config-file "$1/daemon.json" --host "unix://$1/docker.sock" --data-root "$1/data" \
            --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent "/$3/apart""#;
    let engine = tool("unshare --uts --net --mount sh -ec")
        .args([script, "apart"])
        .arg(directory.path())
        .arg(user.home())
        .arg(lab_name())
        .background()?;
    let socket = format!("unix://{}/docker.sock", directory.path().display());
    eventually("the engine answers", || tool(&format!("docker -H {socket} version")).ok())?;
    user.set("DOCKER_HOST", &socket);

    // Its machine lacks the first, and has another directory at the path of the second.
    for share in ["data", "empty"] {
        let mount = format!("colima start --mount {}:w", user.home().display());
        mentions!(user.kubewright(&format!("create cluster --share {share}")).says(1)?, "does not share", &mount);
        user.kubewright("delete cluster").ok()?;
    }
    same!(user.path("empty").read_dir()?.count(), 0);

    let cluster = Cluster::create(&user, "dev", "--nodes 3")?;
    main_job(&cluster, || cluster.on_node("cp1", "cat /var/lib/kubewright/shared/default/notes/lines.txt").ok())?;

    // A virtual machine passes its published ports on to its host's localhost. This looks on the engine's own.
    let given = balance(&cluster, "default", "two", 80)?;
    same!(given[0]["hostname"], json!("localhost"));
    let (process, port) = (std::fs::read_to_string(directory.path().join("process"))?, &given[0]["ports"][0]["port"]);
    let curl = format!("nsenter --net --target {process} curl -fsS --max-time 3 http://127.0.0.1:{port}");
    same!(eventually("the port answers", || tool(&curl).ok())?, "two\n");
    cluster.delete()?;
    engine.signal(Signal::TERM)?;
    engine.status().map(drop)
}

pub fn cgroup_v2() -> Result<()> {
    let (mut user, [machine]) = (User::new()?, hosts::start("--vm --docker")?);
    same!(machine.console("docker info --format {{.CgroupVersion}}").ok()?, "2\n");
    let socket = scratch().join("vm.sock");
    let mut forward = machine.ssh();
    // The forward lasts as long as a session does.
    let _forward =
        forward.arg("-L").arg(format!("{}:/run/docker.sock", socket.display())).arg("sleep 7200").background()?;
    eventually("the engine answers", || tool(&format!("docker -H unix://{} version", socket.display())).ok())?;
    user.set("DOCKER_HOST", format!("unix://{}", socket.display()));
    user.set("KUBEWRIGHT_TIMEOUT_FACTOR", 6);

    let cluster = Cluster::create(&user, "dev", "")?;
    cluster.create_pvc("notes", Some("shared"), "ReadWriteMany")?;
    cluster.start_pod_with_pvc("writer", "notes", None)?;
    mentions!(cluster.in_pod("writer", "echo row >/data/table; cat /proc/self/cgroup").ok()?, "0::/");
    same!(cluster.on_node("cp1", "cat /var/lib/kubewright/shared/default/notes/table").ok()?, "row\n");
    Ok(())
}
