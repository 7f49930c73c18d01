//! What manifests contradict among themselves. Their claims are tried by `claims.rs`, as a cluster's are.

use serde_json::Value;

use super::{Check, mounts};
use crate::fields::{Fields, amount, bare, labels_text, some_of};
use crate::finding::{Finding, Fix};
use crate::matching::{has_labels, nodes_of_volume, selects, terms_text};
use crate::objects::{Kind, Object};
use crate::volumes::Volumes;
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check {
    ids: &[
        "volume-node-affinity",
        "nfs-service-name",
        "workload-selector",
        "mount-without-volume",
        "resources",
        "claim-shared",
        "node-selector",
    ],
    run,
};

fn run(case: &Case, report: &mut Report) {
    let volumes = Volumes::of(case);
    for (file, object) in &case.manifests {
        let object = &**object;
        let subject = Subject::within(
            &object.text("kind").to_lowercase(),
            object.text("metadata.namespace"),
            object.text("metadata.name"),
        );
        let mut found = |id, cause: String, advice: &str| {
            report.add(Finding::proved(id, &subject, cause).seen(format!("it is in {file}")).fix(Fix::advice(advice)));
        };
        if object["kind"] == "PersistentVolume" && object.has("spec.local") && !object.has("spec.nodeAffinity.required")
        {
            found("volume-node-affinity", "a local volume must say which node has it".into(), "give it `nodeAffinity`");
        }
        let template = [object.at("spec.template"), object.at("spec.jobTemplate.spec.template"), object]
            .into_iter()
            .find(|own| own.has("spec.containers"));
        let spec = template.map_or(&Value::Null, |template| &template["spec"]);
        let mut servers = spec.list("volumes").iter().chain([&object["spec"]]).map(|source| source.text("nfs.server"));
        if let Some(server) = servers.find(|server| mounts::is_a_service(server)) {
            let cause = format!(
                "{server} is a Service's name, and mounts are made by the node, which does not use the cluster's DNS"
            );
            found("nfs-service-name", cause, "give the Service a fixed `clusterIP`, and write that");
        }
        let Some(labels) = template.map(|template| template.at("metadata.labels")) else { continue };
        if object.has("spec.selector.matchLabels") && !selects(object.at("spec.selector"), labels) {
            let cause = format!(
                "its selector {} does not match its pods' labels {}",
                labels_text(object.at("spec.selector.matchLabels")),
                labels_text(labels)
            );
            found("workload-selector", cause, "make the two the same");
        }
        let names = spec.list("volumes").iter().map(|own| own.text("name"));
        let names: Vec<&str> =
            names.chain(object.list("spec.volumeClaimTemplates").iter().map(|own| own.text("metadata.name"))).collect();
        for container in spec.list("containers").iter().chain(spec.list("initContainers")) {
            for mount in container.list("volumeMounts").iter().filter(|mount| !names.contains(&mount.text("name"))) {
                let cause = format!(
                    "{} mounts {}, and the volumes are {}",
                    container.text("name"),
                    mount.text("name"),
                    some_of(&names)
                );
                found("mount-without-volume", cause, "correct the name, or add that volume");
            }
            for (resource, limit) in container.pairs("resources.limits") {
                let request = &container["resources"]["requests"][resource];
                if amount(request) > amount(limit) {
                    let cause = format!(
                        "{} requests {} of {resource}, more than its limit of {}",
                        container.text("name"),
                        bare(request),
                        bare(limit)
                    );
                    found("resources", cause, "lower the request, or raise the limit");
                }
            }
        }
        let namespace = object.at("metadata.namespace").as_str().unwrap_or("default");
        let claims = spec
            .list("volumes")
            .iter()
            .filter_map(|own| case.objects.get(Kind::Claim, namespace, own.text("persistentVolumeClaim.claimName")));
        for claim in claims {
            if object.number("spec.replicas") > Some(1) && cannot_be_shared(claim, spec, labels) {
                let cause = format!(
                    "its replicas must be apart, and all mount {}, which is {}",
                    claim.name(),
                    some_of(claim.words("spec.accessModes"))
                );
                found("claim-shared", cause, "use a ReadWriteMany claim, or a StatefulSet with a claim for each");
            }
            if let [volume] = Vec::from_iter(volumes.candidates(claim).take(2))[..]
                && is_elsewhere(volume, &spec["nodeSelector"])
            {
                let cause = format!(
                    "it selects {}, and its volume {} needs {}",
                    labels_text(&spec["nodeSelector"]),
                    volume.name(),
                    terms_text(nodes_of_volume(volume))
                );
                found("node-selector", cause, "select the volume's node");
            }
        }
    }
}

fn cannot_be_shared(claim: &Object, spec: &Value, labels: &Value) -> bool {
    let mut rules = spec.list("affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution").iter();
    let must_part = rules.any(|rule| rule.has("labelSelector") && selects(&rule["labelSelector"], labels));
    let modes = claim.words("spec.accessModes");
    modes == ["ReadWriteOncePod"] || modes == ["ReadWriteOnce"] && must_part
}

/// Whether no node that has these labels can have the volume.
fn is_elsewhere(volume: &Object, selector: &Value) -> bool {
    let rules_out = |expression: &Value| {
        let (key, values) = (expression.text("key"), expression.list("values"));
        let allows = |value: &Value| has_labels(selector, &serde_json::json!({ key: value }));
        expression["operator"] == "In" && selector.get(key).is_some() && !values.iter().any(allows)
    };
    let terms = nodes_of_volume(volume);
    !terms.is_empty() && terms.iter().all(|term| term.list("matchExpressions").iter().any(rules_out))
}
