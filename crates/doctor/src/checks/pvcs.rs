//! Why a PVC does not bind to a statically provisioned PV.

use std::collections::HashSet;

use serde_json::json;

use super::provisioning::is_provisioned;
use crate::fields::{Fields, short_list, unquoted};
use crate::finding::Finding;
use crate::k8s::matching::{Mismatch, mismatches, pv_node_terms, terms_text, volume_mode};
use crate::k8s::{Kind, Object, PvIndex, storage};
use crate::{Facts, Report};

pub fn check(facts: &Facts, report: &mut Report) {
    let (objects, mut index) = (&facts.objects, PvIndex::of(&facts.objects));
    for pvc in storage::unbound_pvcs(objects).filter(|pvc| !is_provisioned(facts, pvc)) {
        let best = index.shortlist(pvc).into_iter().min_by_key(|pv| {
            let mismatches = mismatches(pvc, pv);
            (mismatches.contains(&Mismatch::Taken), mismatches.len(), index.has_no_node(pv))
        });
        let Some(pv) = best else { continue };
        let reasons =
            index.candidates(pvc).map(|pv| format!("the PV {} fails on {:?}", pv.name(), mismatches(pvc, pv)));
        match mismatches(pvc, pv).first() {
            Some(mismatch) => report.add(explain(facts, pvc, pv, *mismatch).seen_all(reasons)),
            None => report.add(index.has_no_node(pv).then(|| no_node(facts, pvc, pv))),
        }
    }
    let awaited: HashSet<_> = objects.unready_pods().flat_map(|pod| pod.pvcs()).collect();
    for pvc in objects.all(Kind::Pvc).iter().filter(|pvc| pvc.phase() == "Bound" && awaited.contains(&pvc.subject)) {
        report.add(objects.pv_of(pvc).filter(|pv| index.has_no_node(pv)).map(|pv| no_node(facts, pvc, pv)));
    }
}

fn explain(facts: &Facts, pvc: &Object, pv: &Object, mismatch: Mismatch) -> Finding {
    let name = pv.name();
    let holder = format!("{}/{}", pv.text("spec.claimRef.namespace"), pv.text("spec.claimRef.name"));
    let change_pvc = |advice: &str, spec| facts.commands.recreate(advice, &pvc.subject, spec);
    let change_pv = |advice: &str, patch| facts.commands.patch(advice, &pv.subject, patch).then(&retry(facts, pvc));
    let differ = |asked: &str, offered: &str| format!("the PVC asks for {asked}, but the PV {name} offers {offered}");
    // The cluster may have PVs that the files do not.
    let graded = if facts.is_of_files() { Finding::suspected } else { Finding::proved };
    let found = |id, cause: String| graded(id, &pvc.subject, cause);
    match mismatch {
        Mismatch::Released => {
            let cause = format!("the PV {name} is Released: it still holds the data of the deleted PVC {holder}");
            let fix = change_pv("make the PV available again", json!({ "spec": { "claimRef": null } }));
            found("volume-released", cause).fix(fix.loosens("any PVC that binds to it can read the old PVC's data"))
        }
        Mismatch::Taken => {
            found("volume-taken", format!("every PV that it could use is taken, as {name} is by {holder}"))
                .advise("create another PV, or use a StorageClass that provisions them")
        }
        Mismatch::AccessMode => {
            let [asked, offered] = [pvc, pv].map(|object| short_list(object.strings("spec.accessModes")));
            let fix = change_pvc("ask for the PV's access modes", json!({ "accessModes": pv.at("spec.accessModes") }));
            found("claim-access-mode", differ(&asked, &offered)).fix(fix)
        }
        Mismatch::Size => {
            let (asked, offered) = (pvc.at("spec.resources.requests.storage"), pv.at("spec.capacity.storage"));
            let fix =
                change_pvc("ask for the PV's size", json!({ "resources": { "requests": { "storage": offered } } }));
            found("claim-size", differ(&unquoted(asked), &unquoted(offered))).fix(fix)
        }
        Mismatch::VolumeMode => found("claim-volume-mode", differ(volume_mode(pvc), volume_mode(pv)))
            .fix(change_pvc("ask for the PV's volumeMode", json!({ "volumeMode": volume_mode(pv) }))),
        Mismatch::Selector => {
            let selector = pvc.at("spec.selector");
            let fix = match selector.has("matchExpressions") {
                true => change_pvc("remove the selector", json!({ "selector": null })),
                false => change_pv("label the PV", json!({ "metadata": { "labels": selector["matchLabels"] } })),
            };
            found("claim-selector", format!("its selector {selector} does not match the labels of the PV {name}"))
                .fix(fix)
        }
    }
}

fn no_node(facts: &Facts, pvc: &Object, pv: &Object) -> Finding {
    let cause = format!("the node affinity of the PV {} matches no node: {}", pv.name(), terms_text(pv_node_terms(pv)));
    let finding = Finding::proved("volume-node-affinity", &pvc.subject, cause)
        .seen(format!("the nodes are {}", short_list(facts.objects.names(Kind::Node, ""))));
    let node = facts.objects.all(Kind::Node).iter().min_by_key(|node| node.list("spec.taints").len());
    let Some(node) = node.filter(|_| pvc.phase() != "Bound") else {
        return finding.advise("bring that node back, or give the pod a new PVC");
    };
    let key = "kubernetes.io/hostname";
    let term = json!({ "matchExpressions": [{ "key": key, "operator": "In", "values": [node.labels()[key]] }] });
    let spec = json!({ "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } });
    let advice = format!("pin the PV to {}, or to whichever node has its directory", node.name());
    finding.fix(facts.commands.recreate(&advice, &pv.subject, spec).then(&retry(facts, pvc)))
}

/// The scheduler may not retry a pod for five minutes after its PV changes, but retries at once after its PVC does.
fn retry(facts: &Facts, pvc: &Object) -> String {
    let annotation = format!("kubewright/retried={}", pvc.text("metadata.resourceVersion"));
    format!("sleep 2 && {}", facts.commands.on_object("annotate", &pvc.subject, &["--overwrite", &annotation]))
}
