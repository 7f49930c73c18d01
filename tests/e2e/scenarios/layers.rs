//! The layers that nodes pull, which all clusters on an engine share.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::lab::registry::{Login, PASSWORD, Registry, USER, sha256};
use crate::lab::{Cluster, Run, User, docker, eventually};
use crate::{mentions, same};

const REPOSITORY: &str = "team/app";

/// Of one node, which trusts the registry and has a pull secret that no pod gets unasked.
fn cluster(user: &User, name: &'static str, registry: &str) -> Result<Cluster> {
    let cluster = Cluster::create(user, name, "-f c.yaml")?;
    let mut create = cluster.kubectl("create secret docker-registry login");
    create.args(["--docker-server", registry, "--docker-username", USER, "--docker-password", PASSWORD]).ok()?;
    Ok(cluster)
}

fn run(cluster: &Cluster, pod: &str, image: &str) -> Result<String> {
    cluster.start_pod(pod, |spec| {
        (spec["containers"][0]["image"], spec["imagePullSecrets"]) = (json!(image), json!([{ "name": "login" }]));
    })?;
    cluster.kubectl(&format!("exec {pod} -- /bin/busybox cat /mark")).ok()
}

/// Why a pod that has these pull secrets does not get the image.
fn refusal(cluster: &Cluster, pod: &str, image: &str, secrets: Value) -> Result<String> {
    let spec = json!({ "containers": [{ "name": "main", "image": image }], "imagePullSecrets": secrets });
    cluster.apply(&json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": pod }, "spec": spec }))?;
    let said = eventually("the pull fails", || {
        let said = cluster.field(&format!("pod {pod}"), ".status.containerStatuses[0].state.waiting.message")?;
        ensure!(said.contains("failed to"), "the pod says {said:?}");
        Ok(said)
    })?;
    cluster.kubectl(&format!("delete pod {pod} --now")).ok().map(|_| said)
}

fn cached(user: &User) -> Result<Value> {
    let rows: Vec<Value> = serde_json::from_value(user.kubewright("get cache -o json").json()?)?;
    Ok(rows.into_iter().find(|row| row["kind"] == "pulled-layers").context("there is no such row")?["count"].take())
}

pub fn shared_by_clusters() -> Result<()> {
    let (user, mut registry) = (User::new()?, Registry::start()?);
    let layers = [registry.layer("kept")?, registry.layer("spoilt")?, registry.layer("lost")?];
    let manifest = registry.put(REPOSITORY, "kept", "amd64", &layers[..1])?;
    registry.put(REPOSITORY, "spoilt", "amd64", &layers[1..2])?;
    registry.put(REPOSITORY, "lost", "amd64", &layers[2..])?;
    let name = registry.guarded(Login::Token(REPOSITORY))?;
    let registries = json!([{ "name": name, "caFile": registry.path("ca.crt") }]);
    user.write(
        "c.yaml",
        json!({ "apiVersion": "kubewright/v1", "kind": "Cluster", "registries": registries }).to_string(),
    )?;
    let tagged = |tag: &str| format!("{name}/{REPOSITORY}:{tag}");
    let by_digest = format!("{name}/{REPOSITORY}@{}", manifest["digest"].as_str().context("no digest")?);
    let [kept, spoilt, lost] = [sha256(&layers[0])?, sha256(&layers[1])?, sha256(&layers[2])?];

    let first = cluster(&user, "first", &name)?;
    same!([run(&first, "kept", &tagged("kept"))?, run(&first, "spoilt", &tagged("spoilt"))?], ["kept\n", "spoilt\n"]);
    let spoil = format!("cd /var/cache/kubewright-layers && test -e {kept} && test -e {spoilt} && echo >>{spoilt}");
    eventually("the layers are in the cache", || first.on_node("cp1", &spoil).ok())?;
    first.delete()?;

    // The registry can no longer give out these two, so only the cache can.
    for sum in [&kept, &lost] {
        std::fs::remove_dir_all(
            registry.path(&format!("storage/docker/registry/v2/blobs/sha256/{}/{sum}", &sum[..2])),
        )?;
    }
    let second = cluster(&user, "second", &name)?;
    for image in [&tagged("kept"), &by_digest] {
        mentions!(refusal(&second, "stranger", image, json!([]))?, "401 Unauthorized");
    }
    mentions!(refusal(&second, "lost", &tagged("lost"), json!([{ "name": "login" }]))?, &lost, "not found");
    same!([run(&second, "kept", &by_digest)?, run(&second, "spoilt", &tagged("spoilt"))?], ["kept\n", "spoilt\n"]);

    ensure!(cached(&user)?.as_u64() >= Some(4), "two layers and two configurations should be there");
    // In a cache of its own, since that of the tests has more than this user's clusters need.
    user.kubewright("delete cache --unused").env("KUBEWRIGHT_CACHE", user.path("cache")).ok()?;
    same!((cached(&user)?, run(&second, "again", &tagged("kept"))?), (json!(0), "kept\n".to_owned()));
    mentions!(docker("volume ls")?, "kubewright_layers");
    second.delete()
}
