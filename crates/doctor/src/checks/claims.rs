//! Why a claim does not bind to a volume that someone made by hand.

use std::collections::HashSet;

use serde_json::json;

use super::{Check, provisioning};
use crate::fields::{Fields, bare, some_of};
use crate::finding::{Finding, Fix};
use crate::matching::{Misfit, misfits, nodes_of_volume, terms_text, volume_mode};
use crate::objects::{Kind, Object};
use crate::volumes::{Volumes, is_nowhere};
use crate::{Case, Report};

pub const CHECK: Check = Check {
    ids: &[
        "volume-released",
        "volume-taken",
        "claim-access-mode",
        "claim-size",
        "claim-volume-mode",
        "claim-selector",
        "volume-node-affinity",
    ],
    run,
};

pub fn unbound(case: &Case) -> impl Iterator<Item = &Object> {
    case.objects
        .all(Kind::Claim)
        .iter()
        .filter(|claim| ["", "Pending"].contains(&claim.text("status.phase")) && !claim.is_leaving())
}

fn run(case: &Case, report: &mut Report) {
    let mut volumes = Volumes::of(case);
    for claim in unbound(case).filter(|claim| !provisioning::is_provisioned(case, claim)) {
        let distance = |volume: &&Object| {
            let misfits = misfits(claim, volume);
            (misfits.contains(&Misfit::Taken), misfits.len(), is_nowhere(case, volume))
        };
        let Some(volume) = volumes.shortlist(claim).into_iter().min_by_key(distance) else { continue };
        let faults = |other: &Object| format!("volume {} fails on {:?}", other.name(), misfits(claim, other));
        match misfits(claim, volume).first() {
            Some(misfit) => {
                report.add(explain(case, claim, volume, *misfit).seen_all(volumes.candidates(claim).map(faults)))
            }
            None if is_nowhere(case, volume) => report.add(nowhere(case, claim, volume)),
            None => {}
        }
    }
    let awaited: HashSet<_> = case.objects.unready_pods().flat_map(|pod| pod.claims()).collect();
    let is_held_up = |claim: &&Object| claim.text("status.phase") == "Bound" && awaited.contains(&claim.subject);
    for claim in case.objects.all(Kind::Claim).iter().filter(is_held_up) {
        let volume = case.objects.get(Kind::Volume, "", claim.text("spec.volumeName"));
        report.add(volume.filter(|volume| is_nowhere(case, volume)).map(|volume| nowhere(case, claim, volume)));
    }
}

fn explain(case: &Case, claim: &Object, volume: &Object, misfit: Misfit) -> Finding {
    let (commands, name, own) = (&case.commands, volume.name(), &claim.subject);
    let ask = |advice: &str, spec| commands.remake(advice, own, &json!({ "spec": spec }));
    let holder = format!("{}/{}", volume.text("spec.claimRef.namespace"), volume.text("spec.claimRef.name"));
    let (id, cause, fix) = match misfit {
        Misfit::Released => (
            "volume-released",
            format!("the volume {name} is Released: it is kept for the data of a deleted claim {holder}"),
            commands
                .patch("free it", &volume.subject, &json!({ "spec": { "claimRef": null } }))
                .loosens("whichever claim binds to it can read the old claim's data"),
        ),
        Misfit::Taken => (
            "volume-taken",
            format!("every volume that it could have is another claim's, as {name} is {holder}'s"),
            Fix::advice("make another PersistentVolume, or use a class that makes them"),
        ),
        Misfit::AccessMode => (
            "claim-access-mode",
            format!(
                "it asks for {}, and the volume {name} offers {}",
                some_of(claim.words("spec.accessModes")),
                some_of(volume.words("spec.accessModes"))
            ),
            ask("ask for what it offers", json!({ "accessModes": volume.at("spec.accessModes") })),
        ),
        Misfit::Size => {
            let [asked, offered] = [claim.at("spec.resources.requests.storage"), volume.at("spec.capacity.storage")];
            let fix = ask("ask for no more", json!({ "resources": { "requests": { "storage": offered } } }));
            ("claim-size", format!("it asks for {}, and the volume {name} has {}", bare(asked), bare(offered)), fix)
        }
        Misfit::VolumeMode => (
            "claim-volume-mode",
            format!("it asks for the mode {}, and the volume {name} has {}", volume_mode(claim), volume_mode(volume)),
            ask("ask for that", json!({ "volumeMode": volume_mode(volume) })),
        ),
        Misfit::Selector => (
            "claim-selector",
            format!("its selector {} does not match the labels of the volume {name}", claim.at("spec.selector")),
            match claim.has("spec.selector.matchExpressions") {
                true => ask("drop the selector", json!({ "selector": null })),
                false => commands.patch(
                    "label the volume",
                    &volume.subject,
                    &json!({ "metadata": { "labels": claim.at("spec.selector.matchLabels") } }),
                ),
            },
        ),
    };
    // The cluster may have volumes that the files do not.
    let make = if case.is_of_files() { Finding::suspected } else { Finding::proved };
    let is_of_the_volume =
        misfit == Misfit::Released || misfit == Misfit::Selector && !claim.has("spec.selector.matchExpressions");
    make(id, own, cause).fix(if is_of_the_volume { fix.then(&wake(case, claim)) } else { fix })
}

fn nowhere(case: &Case, claim: &Object, volume: &Object) -> Finding {
    let (nodes, wanted) = (case.objects.all(Kind::Node), terms_text(nodes_of_volume(volume)));
    let cause = format!("the volume {} is tied to a node that does not exist: {wanted}", volume.name());
    let node =
        nodes.iter().min_by_key(|node| node.list("spec.taints").len()).expect("there are nodes, since none matched");
    let term = json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": [node.labels()["kubernetes.io/hostname"]] }] });
    let patch = json!({ "spec": { "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } } });
    let fix = match claim.text("status.phase") {
        "Bound" => Fix::advice("bring that node back, or give the pod a new claim"),
        _ => case
            .commands
            .remake(&format!("tie it to {}, or to whichever node has its folder", node.name()), &volume.subject, &patch)
            .then(&wake(case, claim)),
    };
    let finding = Finding::proved("volume-node-affinity", &claim.subject, cause);
    finding.seen(format!("the nodes are {}", some_of(nodes.iter().map(Object::name)))).fix(fix)
}

/// The scheduler may not try a pod again for five minutes after a change of a volume, but does after one of its claim.
fn wake(case: &Case, claim: &Object) -> String {
    let mark = format!("kubewright/retried={}", claim.text("metadata.resourceVersion"));
    format!("sleep 2 && {}", case.commands.about("annotate", &claim.subject, &["--overwrite", &mark]))
}
