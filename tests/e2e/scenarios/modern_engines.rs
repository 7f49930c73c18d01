//! Today's engines, in a virtual machine with Debian's newest kernel, cgroup v2 and AppArmor.

use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::engines::{READ_NOTES, load_and_reload, main_job};
use crate::lab::hosts::{self, Host};
use crate::lab::{Background, Cluster, Run, User, eventually, is_chosen, scratch, tool};
use crate::{mentions, same};

const AS_DEV: &str = "runuser -u dev -- env XDG_RUNTIME_DIR=/run/user/1000";

/// Makes the engine at this socket of `machine` the user's, for as long as the result is kept.
fn forward(user: &mut User, machine: &Host, socket: &str) -> Result<Background> {
    let near = scratch().join("vm.sock");
    let tunnel = machine.forward(&format!("{}:{socket}", near.display()))?;
    eventually("the engine answers", || docker("version").ok())?;
    user.set("DOCKER_HOST", format!("unix://{}", near.display()));
    Ok(tunnel)
}

fn docker(arguments: &str) -> Command {
    tool(&format!("docker -H unix://{} {arguments}", scratch().join("vm.sock").display()))
}

/// As Colima passes published ports on. Without it, kubectl's tunnel through a node takes a minute under emulation.
fn forward_api(user: &User, machine: &Host) -> Result<Background> {
    let state: serde_json::Value = serde_json::from_str(&user.read("state/dev/cluster.json")?)?;
    machine.forward(&format!("127.0.0.1:{0}:127.0.0.1:{0}", state["nodes"]["dev-cp1"]["apiPort"]))
}

/// Under emulation a control plane is so slow that its own health checks would end it, again and again.
const SLOW_CLUSTER: &str = "apiVersion: kubewright/v1
kind: Cluster
nodes: [{role: control-plane}, {role: worker}]
api: {args: {etcd-healthcheck-timeout: 60s, etcd-readycheck-timeout: 60s}}
kubeletArgs: {housekeeping-interval: 60s}
";

fn two_nodes(user: &User, machine: &Host) -> Result<(Cluster, Background)> {
    user.write("cluster.yaml", SLOW_CLUSTER)?;
    let (cluster, api) = (Cluster::create(user, "dev", "-f cluster.yaml")?, forward_api(user, machine)?);
    main_job(&cluster, || cluster.on_node("cp1", READ_NOTES).ok()).map(|()| (cluster, api))
}

/// The node image is built on the lab's own engine, so that the emulated one has only to load it from the cache.
fn user_and_machine() -> Result<(User, Host)> {
    let user = User::of_virtual_machines()?;
    Cluster::create(&user, "first", "")?.delete()?;
    let [machine] = hosts::start("--vm --docker --debian 14")?;
    machine.slacken_timers()?;
    Ok((user, machine))
}

pub fn docker_and_podman() -> Result<()> {
    let (mut user, machine) = user_and_machine()?;
    // Nodes' network namespaces begin with this, which would keep pods from their gateway.
    machine.console("sysctl net.ipv4.conf.all.arp_ignore=2").ok()?;
    if is_chosen("docker") {
        let _tunnel = forward(&mut user, &machine, "/run/docker.sock")?;
        mentions!(
            docker("info").ok()?,
            "io.containerd.snapshotter",
            "Cgroup Driver: systemd",
            "Cgroup Version: 2",
            "apparmor"
        );
        mentions!(user.kubewright("create cluster --nodes 16 --dry-run").says(0)?, "MiB of memory, and 16 nodes need");
        let (cluster, api) = two_nodes(&user, &machine)?;
        load_and_reload(&cluster, docker)?;
        mount_the_engines_export(&cluster, &machine)?;

        cluster.kubectl("delete --wait=false pod/writer pod/app job/writers").ok()?;
        drop(api);
        // Otherwise the NFS server may stop first, and the nodes wait for it until systemd gives up on them.
        let order = "mkdir /etc/systemd/system/docker.service.d; cd $_; printf '[Unit]\\nAfter=nfs-server.service\\n' >nfs.conf";
        machine.console(&format!("{order}; systemctl daemon-reload")).ok()?;
        machine.reboot()?;
        let _tunnels = (forward(&mut user, &machine, "/run/docker.sock")?, forward_api(&user, &machine)?);
        eventually("the API answers", || cluster.kubectl("get --raw /readyz").ok())?;
        cluster.call_service("one", "two")?;
        eventually("the export is mounted again", || {
            cluster.in_pod("reader", "grep -q dev-cp1 /my-test/shared.txt").ok()
        })?;
        cluster.delete()?;
    }
    if is_chosen("podman") {
        machine.console("loginctl enable-linger dev; systemctl start user@1000").ok()?;
        machine.console(&format!("{AS_DEV} systemctl --user start podman.socket")).ok()?;
        let _tunnel = forward(&mut user, &machine, "/run/user/1000/podman/podman.sock")?;
        mentions!(
            user.kubewright("create cluster --kubernetes-version 1.21.2").says(3)?,
            "cannot run on a rootless engine"
        );
        let (cluster, _api) = two_nodes(&user, &machine)?;
        same!(user.kubewright("start --dry-run").ok()?, "");
        cluster.delete()?;
    }
    Ok(())
}

pub fn rootless_docker() -> Result<()> {
    let (mut user, machine) = user_and_machine()?;
    machine
        .console("systemctl stop docker.socket docker; loginctl enable-linger dev; systemctl start user@1000")
        .ok()?;
    let start = "systemd-run --user -p Delegate=yes -E PATH=/usr/sbin:/usr/bin /usr/share/docker.io/contrib/dockerd-rootless.sh";
    machine.console(&format!("{AS_DEV} {start}")).ok()?;
    let _tunnel = forward(&mut user, &machine, "/run/user/1000/docker.sock")?;
    mentions!(docker("info").ok()?, "rootless");
    two_nodes(&user, &machine)?.0.delete()
}

/// As a guide for Colima and minikube has it: the engine's machine exports a directory to the nodes' subnet, and a
/// PersistentVolume of the default class names their gateway.
fn mount_the_engines_export(cluster: &Cluster, machine: &Host) -> Result<()> {
    let node = cluster.node_address("dev-cp1")?;
    let subnet = node.rsplit_once('.').unwrap_or_default().0;
    let line = format!("/srv/nfs-mount {subnet}.0/24(rw,sync,no_subtree_check,no_root_squash)");
    machine
        .console(&format!("mkdir /srv/nfs-mount; echo '{line}' >>/etc/exports; systemctl restart nfs-server"))
        .ok()?;
    let spec = json!({
        "storageClassName": "standard", "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteMany"],
        "nfs": { "server": format!("{subnet}.1"), "path": "/srv/nfs-mount" },
    });
    cluster.apply(
        &json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": "manual" }, "spec": spec }),
    )?;
    cluster.create_pvc("manual", Some("standard"), "ReadWriteMany")?;
    for (pod, node) in [("writer", "dev-cp1"), ("reader", "dev-worker1")] {
        cluster.start_pod(pod, |spec| {
            spec["nodeSelector"] = json!({ "kubernetes.io/hostname": node });
            spec["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "manual" } }]);
            spec["containers"][0]["volumeMounts"] = json!([{ "name": "data", "mountPath": "/my-test" }]);
        })?;
        cluster.in_pod(pod, &format!("echo {node} >>/my-test/shared.txt")).ok()?;
    }
    same!(machine.console("cat /srv/nfs-mount/shared.txt").ok()?, "dev-cp1\ndev-worker1\n");
    Ok(())
}
