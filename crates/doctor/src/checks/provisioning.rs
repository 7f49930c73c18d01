//! Why a PVC's StorageClass does not provision a volume for it, and when that is not a fault.

use std::collections::HashSet;

use serde_json::json;

use crate::fields::{Fields, nearest, short_list};
use crate::finding::{Finding, Fix};
use crate::k8s::{Kind, Object, PvIndex, storage};
use crate::{Facts, Report};

fn provisions(class: &Object) -> bool {
    class.text("provisioner") != "kubernetes.io/no-provisioner"
}

/// A StorageClass that cannot be seen gets the benefit of the doubt. For files, that is the cluster's default.
pub fn is_provisioned(facts: &Facts, pvc: &Object) -> bool {
    let is_default_unknown = facts.is_of_files() && !pvc.has("spec.storageClassName");
    let is_unknown = is_default_unknown || !facts.objects.is_listed(Kind::StorageClass, "");
    pvc.text("spec.volumeName").is_empty() && facts.objects.storage_class_of(pvc).map_or(is_unknown, provisions)
}

pub fn check(facts: &Facts, report: &mut Report) {
    let (objects, commands, index) = (&facts.objects, &facts.commands, PvIndex::of(&facts.objects));
    let used: HashSet<_> = objects.pods().flat_map(|pod| pod.pvcs()).collect();
    let dynamic = || objects.all(Kind::StorageClass).iter().filter(|class| provisions(class)).map(Object::name);
    let default = objects.default_storage_class().or(dynamic().next());
    for pvc in storage::unbound_pvcs(objects).filter(|_| !facts.is_of_files()) {
        let (subject, name, class) = (&pvc.subject, pvc.storage_class(), objects.storage_class_of(pvc));
        let change = |class: &str| {
            commands.recreate(&format!("use the StorageClass {class}"), subject, json!({ "storageClassName": class }))
        };
        let has_no_pv = objects.is_listed(Kind::Pv, "") && index.candidates(pvc).next().is_none();
        let (is_stranded, names_pv) = (has_no_pv && !is_provisioned(facts, pvc), pvc.has("spec.volumeName"));

        if is_stranded && class.is_none() && !names_pv && pvc.at("spec.storageClassName") != "" {
            let cause = match name {
                "" => "the PVC names no StorageClass, and there is no default".to_owned(),
                _ => format!("there is no StorageClass {name}"),
            };
            let known = objects.names(Kind::StorageClass, "");
            let finding = Finding::proved("claim-class", subject, cause)
                .seen(format!("the StorageClasses are {}", short_list(&known)));
            let install = Fix::advice("install a provisioner, with its StorageClass");
            report.add(finding.fix(nearest(name, known).or(default).map_or(install, change)));
        } else if is_stranded {
            let finding =
                Finding::proved("claim-no-volume", subject, "nothing provisions a PV for it, and none exists")
                    .seen(format!("no PV has the StorageClass {name:?} or the name {:?}", pvc.text("spec.volumeName")));
            report.add(finding.fix(default.filter(|_| !names_pv).map(change)).advise("create a PV for it"));
        } else if let Some(error) = objects.warnings(pvc, &["ProvisioningFailed"]).next().filter(|_| class.is_some()) {
            let advised = dynamic().find(|other| error.contains(&format!("storageClassName: {other}`")));
            let cause = format!("the StorageClass {name} cannot provision its volume: {error}");
            let finding = Finding::proved("claim-refused", subject, cause).seen("the PVC's events");
            report.add(finding.fix(advised.map_or(commands.describe(subject), change)).transient());
        } else if class.is_some_and(|class| class.text("volumeBindingMode") == "WaitForFirstConsumer")
            && pvc.annotation("volume.kubernetes.io/selected-node").is_none()
        {
            if !used.contains(subject) && facts.focus.first().is_none_or(|focus| focus == subject) {
                report.note(format!(
                    "{subject} is Pending because no pod uses it yet: the StorageClass {name} waits for one"
                ));
            }
        } else if !facts.is_new(pvc) {
            let seen =
                class.map(|class| format!("its provisioner is {}: check that it runs", class.text("provisioner")));
            let finding = Finding::symptom("claim-pending", subject, "the PVC is not bound");
            report.add(finding.seen_all(seen).fix(commands.describe(subject)));
        }
    }
}
