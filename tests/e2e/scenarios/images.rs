//! Users' images.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::lab::{Cluster, Run, common_cluster, docker, tool};
use crate::{mentions, same};

pub fn load() -> Result<()> {
    let cluster = common_cluster()?;
    let run = |name: &str, node: &str| {
        cluster.start_pod(name, |spec| {
            spec["nodeName"] = json!(node);
            spec["containers"][0]["image"] = json!(format!("{name}:1"));
            spec["containers"][0]["imagePullPolicy"] = json!("Never");
        })?;
        cluster.kubectl(&format!("exec {name} -- /bin/cat /mark")).ok()
    };

    cluster.make_image("built:1", "built")?;
    let whole = "reading whole images";
    mentions!(cluster.kubewright("load docker-image built:1 -v").says(0)?, whole);
    same!(run("built", "main-worker2")?, "built\n");

    // A new layer on ones that the nodes have, with a link, a removal and a name that is not UTF-8.
    let change = "echo changed >/mark; ln /mark /twin; rm /bin/ls; echo x >$(printf '/\\377')";
    tool("docker run --name changed --network none built:1 sh -ec").arg(change).ok()?;
    docker("commit changed changed:1").and_then(|_| docker("rm changed"))?;
    let said = cluster.kubewright("load docker-image changed:1 -v").says(0)?;
    ensure!(!said.contains(whole), said);
    same!(run("changed", "main-worker1")?, "changed\n");

    // What the nodes have already: the image, its content under a new tag, and its layers under new settings.
    let images =
        || cluster.on_node("worker1", "ctr -n k8s.io images list name~=docker.io | tr -s ' ' | cut -d ' ' -f 1,3").ok();
    let load_again = |arguments: &str| {
        let before = images()?;
        mentions!(
            cluster.kubewright(&format!("load {arguments} -v")).says(0)?,
            "main-worker1 has these images already"
        );
        same!(images()?, before);
        Ok(())
    };
    load_again("docker-image built:1")?;
    load_again("docker-image changed:1 built:1")?;
    docker("tag changed:1 retagged:1")?;
    cluster.kubewright("load docker-image retagged:1 --nodes worker1").ok()?;
    tool("docker build -qt labelled:1 -").given("FROM changed:1\nLABEL new=settings\n")?;
    cluster.kubewright("load docker-image retagged:1 labelled:1").ok()?;
    load_again("docker-image labelled:1")?;
    same!([run("retagged", "main-worker2")?, run("labelled", "main-worker1")?], ["changed\n"; 2]);

    // A large layer goes past containerd's API.
    let fill = "head -c 20000000 /dev/urandom >/large; sha256sum /large >/mark; cat /mark";
    let sum = tool("docker run --name large --network none built:1 sh -ec").arg(fill).ok()?;
    docker("commit large large:1").and_then(|_| docker("rm large"))?;
    cluster.kubewright("load docker-image large:1").ok()?;
    same!(run("large", "main-worker1")?, sum);
    same!(cluster.kubectl("exec large -- sha256sum /large").ok()?, sum);
    same!(cluster.on_node("worker1", "find /var/lib/kubewright -maxdepth 1 -name .image.*").ok()?, "");

    cluster.make_image("saved:1", "saved")?;
    let (archive, _) = tool("docker save saved:1").ends(0, b"")?;
    cluster.user.write("saved.tar", &archive)?;
    cluster.kubewright("load image-archive saved.tar --nodes cp1").ok()?;
    cluster.kubewright("load image-archive - --nodes cp1,worker1").given(archive)?;
    same!(run("saved", "main-worker1")?, "saved\n");
    same!(cluster.on_node("worker2", "ctr -n k8s.io images list -q name~=saved").ok()?, "");
    load_again("image-archive saved.tar --nodes worker1")?;
    load_again("docker-image saved:1 --nodes worker1")?;

    // Of an index, an engine saves only the platforms that it has pulled.
    let partial = r#"mkdir -p blobs/sha256; put() { cat >new; sum=$(sha256sum new | cut -c -64); size=$(wc -c <new); mv new blobs/sha256/$sum
            printf '{"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %s%s}' "$1" $sum $size "$2"; }
        layer=$(put layer.v1.tar <layer.tar)
        config=$(echo '{"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": ["'$(echo "$layer" | cut -d '"' -f 8)'"]}}' | put config.v1+json)
        own=$(echo '{"schemaVersion": 2, "config": '$config', "layers": ['$layer']}' | put manifest.v1+json ', "platform": {"os": "linux", "architecture": "amd64"}')
        other=$(echo "$own" | sed 's/amd64/arm64/; s/sha256:..../sha256:0000/')
        index=$(echo '{"schemaVersion": 2, "manifests": ['$other, $own']}' | put index.v1+json ', "annotations": {"io.containerd.image.name": "docker.io/library/partial:1"}')
        echo '{"schemaVersion": 2, "manifests": ['$index']}' >index.json; tar -cf partial.tar index.json blobs"#;
    let layer =
        format!("docker export $(docker create --name donor saved:1 true) >layer.tar; docker rm donor; {partial}");
    tool("sh -ec").arg(layer).current_dir(cluster.user.home()).ok()?;
    cluster.kubewright("load image-archive partial.tar").ok()?;
    same!(run("partial", "main-worker2")?, "saved\n");
    mentions!(
        cluster.kubewright("load image-archive partial.tar -v").says(0)?,
        "main-worker1 has these images already"
    );

    mentions!(cluster.kubewright("load docker-image absent:1").says(1)?, "the engine has no image absent:1");
    mentions!(cluster.kubewright("load image-archive cluster.yaml").says(1)?, "could not load images into");
    mentions!(cluster.kubewright("load docker-image built:1 --nodes nine").says(2)?, "has no node nine");
    Ok(())
}

/// For a cluster on hosts, images come from this machine's engine.
pub fn load_onto_hosts(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.make_image("far:1", "far")?;
    let without_engine =
        cluster.kubewright("load docker-image far:1").env("DOCKER_HOST", "unix:///nonexistent").says(1)?;
    mentions!(without_engine, "cannot use the container engine");
    mentions!(cluster.kubewright("load docker-image absent:1").says(1)?, "the engine has no image absent:1");
    cluster.kubewright("load docker-image far:1").ok()?;
    mentions!(cluster.kubewright("load docker-image far:1 -v").says(0)?, &format!("{node} has these images already"));
    same!(cluster.mark_of("far", "far:1", None)?, "far\n");
    Ok(())
}
