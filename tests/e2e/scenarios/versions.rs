//! Which Kubernetes a cluster gets, and the versions that only upstream has.

use std::net::TcpListener;

use anyhow::{Result, ensure};
use serde_json::json;

use super::upgrades::{check_data, give_data, with_requests};
use crate::lab::upstream::{self, Upstream};
use crate::lab::{Cluster, HEAD, Run, User, docker, engine_contents, eventually, hosts, site};
use crate::{mentions, same};

const DOWN: &str = "*=http://127.0.0.1:1";

pub fn files() -> Result<()> {
    let mut user = User::new()?;
    user.set("KUBEWRIGHT_SOURCE", "");
    let version = |user: &User, text: &str| {
        user.write("c.yaml", format!("{HEAD}{text}\n"))?;
        anyhow::Ok(user.kubewright("validate -f c.yaml -o json").json()?["kubernetesVersion"].clone())
    };
    let mut table = upstream::table()?;
    same!(version(&user, "")?, upstream::line_of(&mut table, "1.36.0")?["kubernetes"]);
    same!(version(&user, "source: catalog")?, "1.34.3");
    // YAML would take this for the number 1.3.
    same!(version(&user, "kubernetesVersion: 1.30")?, "1.30.14");
    mentions!(user.kubewright("convert -f c.yaml").ok()?, "kubernetesVersion: \"1.30\"");
    same!(version(&user, "kubernetesVersion: v1.99.0-rc.1")?, "1.99.0-rc.1");
    mentions!(user.kubewright("validate -f c.yaml").says(0)?, "1.99 is newer than this kubewright");

    same!(version(&user, "kubernetesVersion: 1.35.2\nfeatureGates: {MemoryManager: true}")?, "1.35.2");
    user.write("c.yaml", format!("{HEAD}featureGates: {{MemoryManager: true}}\n"))?;
    mentions!(user.kubewright("validate -f c.yaml").says(3)?, "the feature gate MemoryManager is gone from 1.36");

    table["default"] = json!("1.30");
    user.write("versions.json", table.to_string())?;
    user.set("KUBEWRIGHT_VERSIONS", "versions.json");
    same!(version(&user, "")?, "1.30.14");
    user.write("versions.json", "{}")?;
    mentions!(user.kubewright("version").says(1)?, "KUBEWRIGHT_VERSIONS");
    Ok(())
}

pub fn choice() -> Result<()> {
    let (mut user, upstream, before) = (User::with_empty_cache()?, Upstream::start()?, engine_contents()?);
    upstream.serve(&mut user);
    let through = |mirrors: &str, arguments: &str, status| {
        user.kubewright(arguments).env("KUBEWRIGHT_MIRRORS", mirrors).says(status)
    };
    user.write("hosts.yaml", format!("{HEAD}nodes: [{{role: control-plane, host: 192.0.2.1}}]\n"))?;
    mentions!(
        through(DOWN, "create cluster --dry-run", 0)?,
        "taking Kubernetes 1.34.3 from the catalog, since",
        "refused"
    );
    mentions!(
        through(DOWN, "apply -f hosts.yaml", 1)?,
        "1.36 has to come from upstream",
        "--kubernetes-version 1.34.3"
    );
    mentions!(through(DOWN, "create cluster --kubernetes-version 1.35", 1)?, "stable-1.35.txt");
    // It takes connections, and never reads them.
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let silent = format!("*=http://{}", silent.local_addr()?);
    mentions!(through(&silent, "create cluster --kubernetes-version 1.36.2", 1)?, "no answer in 8 s");

    // Upstream names a patch that the table does not know, and has only its first file.
    upstream.name_newest("1.36.70")?;
    upstream.publish("dl.k8s.io/release/v1.36.70/bin/linux/amd64/kubelet", &user.path("hosts.yaml"), ".sha256")?;
    let said = user.kubewright("create cluster").says(1)?;
    mentions!(said, "could not prepare the packages", "404");
    ensure!(!said.contains("taking Kubernetes"), said);
    same!(user.kubewright("get clusters").ok()?, "");
    same!(engine_contents()?, before);
    Ok(())
}

fn check_programs(cluster: &Cluster, etcd: &str) -> Result<()> {
    mentions!(cluster.node_info("containerRuntimeVersion")?, "containerd://2.3.");
    let pod = cluster.field("-n kube-system pods -l component=etcd", ".items[0].metadata.name")?;
    mentions!(
        cluster.kubectl(&format!("-n kube-system exec {pod} -- etcd --version")).ok()?,
        &format!("Version: {etcd}.")
    );
    let node = pod.trim_start_matches("etcd-");
    mentions!(cluster.on_node(node, "etcdctl version").ok()?, &format!("version: {etcd}."));
    let (containers, warnings) = cluster.on_node(node, "crictl ps").ends(0, b"")?;
    mentions!(String::from_utf8(containers)?, "kube-apiserver");
    same!(warnings, "");
    mentions!(cluster.kubectl("-n kube-system exec daemonset/kube-proxy -- iptables --version").ok()?, "nf_tables");
    same!(cluster.kubewright("start --dry-run").ok()?, "");
    eventually("it is healthy", || cluster.kubewright("status").ok()).map(drop)
}

/// What a new user gets, and then gets again with no network.
pub fn default() -> Result<()> {
    let (mut user, upstream) = (User::with_own_cache()?, Upstream::start()?);
    let [version] = upstream.publish_stand_ins(&mut user, ["1.36"])?;
    user.write("c.yaml", format!("{HEAD}nodes: [{{role: control-plane}}, {{role: worker, count: 2}}]\n"))?;
    let said = user.kubewright("apply -f c.yaml").says(0)?;
    ensure!(!said.contains("warning"), said);
    let cluster = Cluster { user: user.clone(), name: "dev" };
    give_data(&cluster, "dev-worker1")?;
    check_data(&cluster, &version)?;
    check_programs(&cluster, "3.6")?;
    // The official images came with the node image: no node has imported their layers.
    same!(cluster.on_node("cp1", "find /var/lib/containerd/*content*/blobs -size +1M").ok()?, "");
    cluster.make_image("built:1", "built")?;
    cluster.kubewright("load docker-image built:1").ok()?;
    same!(cluster.mark_of("built", "built:1", None)?, "built\n");
    cluster.kubewright("doctor").ok()?;
    mentions!(
        cluster.kubewright("install addon ingress").says(0)?,
        "traefik:v3.7.1 in place of docker.io/library/traefik"
    );

    upstream.name_newest("1.36.70")?;
    same!(user.kubewright("apply -f c.yaml --dry-run").ok()?, "");
    cluster.kubewright("stop").ok()?;
    cluster.kubewright("start").env("KUBEWRIGHT_CACHE", user.path("empty")).ok()?;
    check_data(&cluster, &version)?;
    cluster.delete()?;

    upstream.name_newest(&version)?;
    user.kubewright("export bundle -f c.yaml --to b.tar").ok()?;
    let mut offline = User::with_empty_cache()?;
    offline.set("KUBEWRIGHT_SOURCE", "");
    offline.set("KUBEWRIGHT_MIRRORS", DOWN);
    offline.kubewright("import").arg(user.path("b.tar")).ok()?;
    mentions!(offline.kubewright("create cluster").says(0)?, &format!("taking Kubernetes {version} from the cache"));
    Cluster { user: offline, name: "dev" }.delete()
}

pub fn local_upgrade() -> Result<()> {
    let (mut user, upstream) = (User::with_own_cache()?, Upstream::start()?);
    let [first, next] = upstream.publish_stand_ins(&mut user, ["1.35", "1.36"])?;
    let file = |more: &str| {
        user.write("c.yaml", format!("{HEAD}nodes: [{{role: control-plane}}, {{role: worker}}]\n{more}\n"))
    };
    file("kubernetesVersion: 1.35\nfeatureGates: {MemoryManager: true}")?;
    user.kubewright("apply -f c.yaml").ok()?;
    let cluster = Cluster { user: user.clone(), name: "dev" };
    give_data(&cluster, "dev-worker1")?;
    check_data(&cluster, &first)?;
    check_programs(&cluster, "3.5")?;

    mentions!(cluster.kubewright("upgrade plan").ok()?, "MemoryManager is gone from 1.36");
    mentions!(cluster.kubewright("upgrade apply -v 1.36").says(3)?, "MemoryManager is gone from 1.36");
    file("kubernetesVersion: 1.36")?;
    user.kubewright("apply -f c.yaml").ok()?;
    cluster.kubewright("create nodes --workers 1").ok()?;
    // The new programs are on the nodes' volumes, beside the layers of the first version's node image.
    docker("rm -f dev-cp1 dev-worker1")?;
    cluster.kubewright("start").ok()?;
    check_data(&cluster, &next)?;
    check_programs(&cluster, "3.6")?;
    cluster.delete()
}

/// The first has 1.35, and the second the default.
pub fn on_hosts() -> Result<()> {
    let (mut user, upstream) = (User::with_own_cache()?, Upstream::start()?);
    let [older, default] = upstream.publish_stand_ins(&mut user, ["1.35", "1.36"])?;
    let (machines, cluster) = (hosts::start::<2>("")?, Cluster { user: user.clone(), name: "site" });
    let before = super::lima::files_of(&machines[0])?;
    user.write("c.yaml", site::file(&machines[..1], &machines[1..]))?;
    for (flags, version, etcd) in [("--kubernetes-version 1.35", older, "3.5"), ("", default, "3.6")] {
        user.kubewright(&format!("create cluster -f c.yaml {flags}")).ok()?;
        give_data(&cluster, &machines[1].name)?;
        check_data(&cluster, &version)?;
        check_programs(&cluster, etcd)?;
        user.kubewright("delete cluster site --yes --delete-data").ok()?;
        super::lima::check_reset(&machines[0], &before)?;
    }
    Ok(())
}

/// From the catalog to a supported version, with three control planes.
pub fn walk() -> Result<()> {
    let (mut user, upstream) = (User::with_own_cache()?, Upstream::start()?);
    let [_, last] = upstream.publish_stand_ins(&mut user, ["1.35", "1.36"])?;
    let (control_planes, workers) = (hosts::start::<3>("")?, hosts::start::<2>("")?);
    user.write("site.yaml", site::file(&control_planes, &workers))?;
    user.kubewright("create cluster -f site.yaml --kubernetes-version 1.34.3").ok()?;
    let cluster = Cluster { user: user.clone(), name: "site" };
    mentions!(cluster.node_info("containerRuntimeVersion")?, "containerd://1.7.");
    give_data(&cluster, &workers[1].name)?;

    mentions!(with_requests(&cluster, &workers[0], &control_planes[2], "upgrade apply -v 1.36 --step")?, "gitRepo");
    // No kubelet has hung on its API server while etcd was replaced.
    same!(cluster.field("events -A --field-selector reason=NodeNotReady", ".items[*].involvedObject.name")?, "");
    check_data(&cluster, &last)?;
    check_programs(&cluster, "3.6")?;
    same!(user.kubewright("apply -f site.yaml --dry-run").ok()?, "");

    // That backup is of 1.35, and of etcd 3.5.
    cluster.kubectl("delete secret word").ok()?;
    user.kubewright("restore --from state/site/before-upgrade.backup --yes").ok()?;
    check_data(&cluster, &last)?;
    check_programs(&cluster, "3.6")
}

/// The default version on CRI-O, from a bundle among the stand-ins, and then on containerd.
pub fn crio() -> Result<()> {
    let (mut user, upstream) = (User::with_own_cache()?, Upstream::start()?);
    let [version] = upstream.publish_stand_ins(&mut user, ["1.36"])?;
    user.write("c.yaml", format!("{HEAD}runtime: crio\nnodes: [{{role: control-plane}}, {{role: worker}}]\n"))?;
    user.kubewright("apply -f c.yaml").ok()?;
    let cluster = Cluster { user: user.clone(), name: "dev" };
    mentions!(cluster.node_info("containerRuntimeVersion")?, "cri-o://1.36.");
    give_data(&cluster, "dev-worker1")?;
    check_data(&cluster, &version)?;
    mentions!(cluster.on_node("cp1", "crictl ps").ok()?, "kube-apiserver");
    cluster.kubewright("change runtime -r containerd").ok()?;
    check_data(&cluster, &version)?;
    check_programs(&cluster, "3.6")?;
    cluster.delete()
}
