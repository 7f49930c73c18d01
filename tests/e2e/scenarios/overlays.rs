//! Other projects' pod networks. Their manifests are the real ones, and their images stand-ins.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::lab::upstream::{Upstream, corpus};
use crate::lab::{Cluster, Run, Show, User};
use crate::{mentions, same};

const WEAVE: &str = "lima/weavenetinstaller:0.0.2";

pub fn listed() -> Result<()> {
    let user = User::new()?;
    mentions!(
        user.kubewright("get overlay").ok()?,
        "builtin",
        "lima/calicoinstaller",
        "Calico with Multus",
        "discontinued"
    );
    let schema = user.kubewright("get overlay lima/weavenetinstaller:0.0.4 -o json").json()?;
    same!(schema["apiVersion"]["pattern"], "^lima/weave/v1alpha1$");
    same!(schema["parameters"]["properties"]["weavePassword"]["pattern"], "^([a-zA-Z0-9_]){9,128}$|^$");
    user.write("p.yaml", "apiVersion: lima/weave/v1alpha1\nparameters:\n  weavePassword: short\n")?;
    user.kubewright(&format!("install overlay a -c {WEAVE} -f p.yaml")).shows(2)?;
    user.kubewright("install overlay a -c calico -f p.yaml").shows(2)?;
    user.kubewright("install overlay a -c flannel").shows(2)?;
    Ok(())
}

/// An image carries traffic only if `corpus` has a root file system for it, such as `weave-kube.tar`.
pub fn publish(upstream: &Upstream, corpus: &Path) -> Result<()> {
    let calico = |version: &str, registry: &str| {
        let images = ["cni", "kube-controllers", "node"].map(|name| format!("{registry}/calico/{name}:v{version}"));
        (
            format!("calico-v{version}.yaml"),
            format!("projectcalico/calico/v{version}/manifests/calico.yaml"),
            images.to_vec(),
        )
    };
    let multus = "k8snetworkplumbingwg/multus-cni";
    let releases = [
        calico("3.24.5", "docker.io"),
        calico("3.32.1", "quay.io"),
        (
            "multus-daemonset-v4.3.0.yml".into(),
            format!("{multus}/v4.3.0/deployments/multus-daemonset.yml"),
            vec![format!("ghcr.io/{multus}:v4.3.0")],
        ),
        (
            "weave-daemonset-k8s-1.11-v2.8.1.yaml".into(),
            "weaveworks/weave/v2.8.1/prog/weave-kube/weave-daemonset-k8s-1.11.yaml".into(),
            ["kube", "npc"].map(|name| format!("docker.io/weaveworks/weave-{name}:2.8.1")).to_vec(),
        ),
    ];
    for (file, place, images) in releases.into_iter().filter(|(file, ..)| corpus.join(file).exists()) {
        upstream.publish(&format!("raw.githubusercontent.com/{place}"), &corpus.join(file), ".unused")?;
        for (repository, tag) in images.iter().filter_map(|image| image.split_once(':')) {
            let root = corpus.join(format!("{}.tar", repository.rsplit('/').next().unwrap_or_default()));
            let layer = if root.exists() { root } else { upstream.registry.layer("stand-in")? };
            // The manifest names no command for this one.
            let entry_point = repository.ends_with("weave-npc").then_some(["/usr/bin/launch.sh"]);
            let config = json!({ "architecture": "amd64", "config": { "Entrypoint": entry_point } });
            upstream.registry.put_with(repository, tag, &[layer], config)?;
        }
    }
    Ok(())
}

/// A cluster with no network, and the command that gives it one, as far as that can get without real images.
fn install(user: &User, upstream: &Upstream, version: &str, arguments: &str) -> Result<Cluster> {
    let file = format!(
        "kubernetesVersion: {version}\nimageRegistry: {}\nnetwork: {{plugin: none, podSubnet: 10.77.0.0/18}}\n",
        upstream.registry.open
    );
    user.write("c.yaml", format!("apiVersion: kubewright/v1\nkind: Cluster\n{file}"))?;
    let cluster = Cluster::create(user, "dev", "-f c.yaml")?;
    cluster.on_node("cp1", "mkdir -p /etc/cni/net.d; touch /etc/cni/net.d/10-theirs.conflist").ok()?;
    mentions!(cluster.kubewright(&format!("install overlay {arguments}")).says(3)?, "has a CNI plugin already");
    cluster.on_node("cp1", "rm /etc/cni/net.d/10-theirs.conflist").ok()?;

    cluster
        .kubewright(&format!("install overlay {arguments}"))
        .background()?
        .line_with("s] apply the CNI plugin's manifests")?;
    mentions!(cluster.kubewright("install overlay -c builtin").says(3)?, "cannot be installed over it");
    let (held, pods) = (
        cluster.on_node("cp1", "ctr -n k8s.io images list -q").ok()?,
        cluster.field("-n kube-system daemonsets,deployments", "..image")?,
    );
    for image in pods.split(' ') {
        ensure!(
            image.starts_with(&upstream.registry.open) && held.lines().any(|name| name == image),
            "{image} is not on the node"
        );
    }
    Ok(cluster)
}

fn setting(cluster: &Cluster, daemons: &str, name: &str) -> Result<Value> {
    let pod =
        cluster.kubectl(&format!("-n kube-system get daemonset {daemons} -o json")).json()?["spec"]["template"]["spec"]
            .take();
    pod["containers"][0]["env"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|entry| entry["name"] == name)
        .cloned()
        .context(name.to_owned())
}

pub fn accepted() -> Result<()> {
    let (mut user, upstream) = (User::with_own_cache()?, Upstream::start()?);
    publish(&upstream, &corpus().context("no manifests")?)?;
    user.set("KUBEWRIGHT_MIRRORS", &upstream.mirrors);

    for (version, package, release) in [
        ("1.34.3", "multus", "quay.io/calico/node:v3.32.1"),
        ("1.21.2", "lima/calicoinstaller:0.0.1", "docker.io/calico/node:v3.24.5"),
    ] {
        let cluster = install(&user, &upstream, version, &format!("-c {package}"))?;
        same!(setting(&cluster, "calico-node", "CALICO_IPV4POOL_CIDR")?["value"], "10.77.0.0/18");
        same!(cluster.field("-n kube-system configmap calico-config", ".data.veth_mtu")?, "1480");
        let images = cluster.field("-n kube-system daemonsets", "..image")?;
        mentions!(images, release);
        same!(images.contains("multus-cni:v4.3.0"), package == "multus");
        cluster.kubectl("wait --for=condition=Established crd/ippools.crd.projectcalico.org").ok()?;
        cluster.delete()?;
    }

    user.write("p.yaml", "apiVersion: lima/weave/v1alpha1\nparameters:\n  weavePassword: \"a_long_password\"\n")?;
    for (parameters, length) in [("-f p.yaml", "a_long_password".len()), ("", 64)] {
        let cluster = install(&user, &upstream, "1.34.3", &format!("-c {WEAVE} {parameters}"))?;
        let [range, mtu, password] =
            ["IPALLOC_RANGE", "WEAVE_MTU", "WEAVE_PASSWORD"].map(|name| setting(&cluster, "weave-net", name));
        same!(
            [&range?["value"], &mtu?["value"], &password?["valueFrom"]["secretKeyRef"]["name"]],
            ["10.77.0.0/18", "1376", "weave-passwd"]
        );
        let mut kept = cluster.kubectl("-n kube-system get secret weave-passwd");
        let kept = kept.arg(r#"--template={{index .data "weave-passwd" | base64decode}}"#).ok()?;
        ensure!(
            kept.len() == length && (parameters.is_empty() || kept == "a_long_password"),
            "the Secret has another password"
        );
        ensure!(!user.read("state/dev/cluster.json")?.contains(&kept), "the password is in the record");
        cluster.delete()?;
    }
    user.write("w.yaml", "apiVersion: kubewright/v1\nkind: Cluster\nnetwork: {plugin: weave}\n")?;
    mentions!(user.kubewright("create cluster -f w.yaml --dry-run").says(0)?, "Weave Net is discontinued");
    mentions!(user.kubewright("export bundle -f w.yaml --to w.tar").ok()?, "weave ");
    Ok(())
}
