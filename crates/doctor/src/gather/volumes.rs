//! Probes that try a crashing container's volumes: in its own image, so as its own user.

use futures::future::join_all;
use serde_json::{Value, json};

use super::api::Refusal;
use super::probes::{Prober, harmless};
use crate::Case;
use crate::case::Crash;
use crate::fields::Fields;
use crate::pods::is_the_nodes_own;

const TOOLS: &str = "/kubewright-probe";
const INSTALL: &str = r#"cp /bin/busybox "$1" && "$1/busybox" --install -s "$1""#;

/// For each crash, what its probe printed, or `None` if it has no volume to try.
type Outcome = Vec<Option<Result<String, Refusal>>>;

pub async fn probe(prober: &Prober<'_>, case: &Case) -> Outcome {
    let of_crash = async |crash: &Crash| {
        let (node, spec) = spec(prober, case, crash)?;
        Some(async { prober.outcome(&prober.start(&crash.pod.namespace, node, spec).await?).await }.await)
    };
    join_all(case.crashes.iter().map(of_crash)).await
}

fn spec<'a>(prober: &Prober, case: &'a Case, crash: &Crash) -> Option<(&'a str, Value)> {
    let (pod, container) = crash.among(&case.objects)?;
    let is_tried = |mount: &&Value| {
        let volume = pod.volume(mount.text("name"));
        let is_single = case
            .objects
            .behind(pod, volume)
            .0
            .is_some_and(|claim| claim.words("spec.accessModes").contains(&"ReadWriteOncePod"));
        let holds_data = ["persistentVolumeClaim", "hostPath", "nfs"].iter().any(|kind| volume.has(kind));
        let is_system = pod.path_of(volume, &case.objects).is_some_and(is_the_nodes_own);
        holds_data && !is_single && !is_system && mount["readOnly"] != true && !mount.has("subPathExpr")
    };
    let mut mounts: Vec<Value> = container.spec.list("volumeMounts").iter().filter(is_tried).cloned().collect();
    mounts.first()?;
    let used =
        pod.list("spec.volumes").iter().filter(|volume| mounts.iter().any(|mount| mount["name"] == volume["name"]));
    let volumes: Vec<Value> = used.cloned().chain([json!({ "name": &TOOLS[1..], "emptyDir": {} })]).collect();
    let script = [&format!("{TOOLS}/sh"), "-c", include_str!("volumes.sh"), "probe", TOOLS].map(Value::from);
    let command: Vec<Value> = script.into_iter().chain(mounts.iter().map(|mount| mount["mountPath"].clone())).collect();
    let tools = json!({ "name": &TOOLS[1..], "mountPath": TOOLS });
    mounts.push(tools.clone());
    let spec = json!({
        "securityContext": pod.at("spec.securityContext"),
        "imagePullSecrets": pod.at("spec.imagePullSecrets"),
        "hostUsers": pod.at("spec.hostUsers"),
        "runtimeClassName": pod.at("spec.runtimeClassName"),
        "volumes": volumes,
        "initContainers": [{
            "name": "tools",
            "image": prober.image,
            "command": ["sh", "-c", INSTALL, "install", TOOLS],
            "securityContext": harmless(),
            "volumeMounts": [tools],
        }],
        "containers": [{
            "name": "probe",
            "image": container.spec["image"],
            "imagePullPolicy": "IfNotPresent",
            "command": command,
            "securityContext": container.spec["securityContext"],
            "volumeMounts": mounts,
        }],
    });
    Some((pod.node(), spec))
}

pub fn keep(case: &mut Case, outcome: Outcome) {
    for (index, printed) in outcome.into_iter().enumerate() {
        let pod = case.crashes[index].pod.clone();
        let printed = printed.transpose().inspect_err(|refusal| case.skip(format!("the volumes of {pod}"), refusal));
        let mut mount = String::new();
        for (key, value) in
            printed.iter().flatten().flat_map(|text| text.lines()).filter_map(|line| line.split_once(' '))
        {
            match key {
                "mount" => mount = value.to_owned(),
                "untried" => case.skip(format!("locks on {mount} of {pod}"), value),
                _ => drop(
                    case.crashes[index]
                        .mounts
                        .entry(mount.clone())
                        .or_default()
                        .insert(key.to_owned(), value.to_owned()),
                ),
            }
        }
    }
}
