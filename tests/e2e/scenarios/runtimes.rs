//! CRI-O.

use anyhow::{Context, Result};
use rustix::process::Signal;
use serde_json::json;

use super::lima::{check_reset, files_of};
use crate::lab::hosts::{self, cluster_file, node_file};
use crate::lab::{Cluster, Run, Show, User, docker, eventually, tool};
use crate::{mentions, same};

pub fn bad_bundles() -> Result<()> {
    let user = User::new()?;
    user.write("cri-o/bin/crio", "#!/bin/sh\n")?;
    let refusal = |name: &str| {
        tool("tar -czf").arg(user.path(name)).arg("-C").arg(user.home()).arg("cri-o").ok()?;
        user.kubewright(&format!("import {name}")).shows(2)
    };
    refusal("cri-o.amd64.v1.34.3.tar.gz")?;
    user.write("cri-o/bin/pinns", "")?;
    refusal("cri-o.tar.gz")?;
    refusal("cri-o.amd64.v1.34.3.tar.gz")?;
    user.kubewright("import cri-o/bin/crio").shows(2)?;
    Ok(())
}

/// A user who has imported the bundle, which must be of the default version's minor.
fn user_with_crio() -> Result<User> {
    let user = User::with_own_cache()?;
    user.kubewright("import").arg(std::env::var_os("KUBEWRIGHT_TEST_CRIO").context("no bundle")?).ok()?;
    Ok(user)
}

pub fn there_and_back() -> Result<()> {
    let user = user_with_crio()?;
    let cluster = Cluster::create(&user, "dev", "--nodes 3")?;
    // These images are in no registry, so their pods start again only if they are carried over.
    let load_and_run = |name: &str| {
        cluster.make_image(&format!("{name}:1"), name)?;
        docker(&format!("tag {name}:1 {name}:0"))?;
        cluster.kubewright(&format!("load docker-image {name}:0 {name}:1")).ok()?;
        cluster.start_pod(name, |spec| spec["containers"][0]["image"] = json!(format!("{name}:1")))
    };
    let check = |runtime: &str, pods: &[&str]| {
        mentions!(cluster.node_info("containerRuntimeVersion")?, runtime);
        same!(cluster.node_info("containerRuntimeVersion")?.split(' ').count(), 1);
        for pod in pods {
            same!(
                eventually("it runs", || cluster.kubectl(&format!("exec {pod} -- /bin/cat /mark")).ok())?,
                format!("{pod}\n")
            );
        }
        cluster.call_service("donor", "web")?;
        user.kubewright("status").ok().map(drop)
    };
    load_and_run("first")?;
    cluster.deploy("web", 2)?;
    let started = || docker("inspect -f {{.State.StartedAt}} dev-cp1 dev-worker1 dev-worker2");
    let before = started()?;

    let killed = user.kubewright("change runtime -r crio dev").background()?;
    killed.line_with("stop the old runtime on dev-worker1")?;
    killed.signal(Signal::KILL)?;
    drop(killed);
    user.kubewright("change runtime -r crio dev").ok()?;
    check("cri-o://", &["first"])?;
    same!(user.kubewright("start --dry-run").ok()?, "");
    load_and_run("second")?;

    user.kubewright("change runtime -r containerd dev -s 2").ok()?;
    check("containerd://", &["first", "second"])?;
    same!(cluster.on_node("worker2", "ctr -n k8s.io images list -q name~=second").ok()?.lines().count(), 2);
    same!(started()?, before);
    cluster.delete()
}

/// A LIMA file that names no runtime gets CRI-O where the cache has it.
pub fn on_hosts() -> Result<()> {
    let user = user_with_crio()?;
    let [master, worker] = hosts::start("")?;
    let before = files_of(&worker)?;
    user.write("c.yaml", cluster_file("c", &master, "  auditLog: true\n  pluginNetwork: {type: builtin}\n"))?;
    user.write("n.yaml", node_file("c", "", &worker.entry()))?;
    user.kubewright("create -f c.yaml").ok()?;
    user.kubewright("create -f n.yaml").ok()?;
    let cluster = Cluster { user: user.clone(), name: "c" };
    mentions!(cluster.node_info("containerRuntimeVersion")?, "cri-o://");
    cluster.start_pod_on("web", &worker.name)?;

    // After a power cut its images are still there.
    docker(&format!("kill {}", worker.name))?;
    docker(&format!("start {}", worker.name))?;
    cluster.start_pod_on("client", &worker.name)?;
    cluster.call_service("client", "web")?;

    user.kubewright("delete cluster c --yes").ok()?;
    check_reset(&worker, &before)?;
    Ok(())
}
