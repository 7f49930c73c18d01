//! Why a claim's class does not give it a volume, and when that is no fault.

use serde_json::json;

use super::{Check, claims};
use crate::fields::{Fields, nearest, some_of};
use crate::finding::{Finding, Fix};
use crate::objects::{Kind, Object};
use crate::volumes::Volumes;
use crate::{Case, Report};

pub const CHECK: Check = Check { ids: &["claim-class", "claim-no-volume", "claim-refused", "claim-pending"], run };

const BY_HAND: &str = "kubernetes.io/no-provisioner";

/// In files, a class that is not there may be the cluster's.
pub fn is_provisioned(case: &Case, claim: &Object) -> bool {
    let is_unnamed = !claim.has("spec.storageClassName");
    let class = case.objects.get(Kind::Class, "", claim.text("spec.storageClassName"));
    let is_unknown = !case.objects.sees(Kind::Class, "") || case.is_of_files() && is_unnamed;
    claim.text("spec.volumeName").is_empty() && class.map_or(is_unknown, |class| class.text("provisioner") != BY_HAND)
}

fn run(case: &Case, report: &mut Report) {
    let (objects, commands) = (&case.objects, &case.commands);
    let volumes = Volumes::of(case);
    let used: std::collections::HashSet<_> = objects.pods().flat_map(|pod| pod.claims()).collect();
    for claim in claims::unbound(case).filter(|_| !case.is_of_files()) {
        let (subject, name) = (&claim.subject, claim.text("spec.storageClassName"));
        let class = objects.get(Kind::Class, "", name);
        let change = |class: &str| {
            commands.remake(
                &format!("use the class {class}"),
                subject,
                &json!({ "spec": { "storageClassName": class } }),
            )
        };
        let lacks_volumes = !is_provisioned(case, claim)
            && objects.sees(Kind::Volume, "")
            && volumes.candidates(claim).next().is_none();
        let making: Vec<&str> = objects
            .all(Kind::Class)
            .iter()
            .filter(|class| class.text("provisioner") != BY_HAND)
            .map(Object::name)
            .collect();
        let usual = objects.default_of(Kind::Class).map(Object::name).or(making.first().copied());

        if lacks_volumes && class.is_none() && !claim.has("spec.volumeName") && claim.at("spec.storageClassName") != ""
        {
            let cause = if name.is_empty() {
                "it names no class, and none is the default".to_owned()
            } else {
                format!("there is no class {name}")
            };
            let known = objects.all(Kind::Class).iter().map(Object::name);
            let finding = Finding::proved("claim-class", subject, cause)
                .seen(format!("the classes are {}", some_of(known.clone())));
            let fix = nearest(name, known)
                .or(usual)
                .map_or_else(|| Fix::advice("install a provisioner, with its class"), change);
            report.add(finding.fix(fix));
        } else if lacks_volumes {
            let finding =
                Finding::proved("claim-no-volume", subject, "nothing makes its volume, and none has been made by hand");
            let finding = finding.seen(format!(
                "no PersistentVolume has the class {name:?} or the name {:?}",
                claim.text("spec.volumeName")
            ));
            report.add(
                finding
                    .fix(usual.filter(|_| !claim.has("spec.volumeName")).map(change))
                    .fix(Fix::advice("make a PersistentVolume for it")),
            );
        } else if let Some(said) = objects.warnings(claim, &["ProvisioningFailed"]).next().filter(|_| class.is_some()) {
            let advised = making.iter().find(|other| said.contains(&format!("storageClassName: {other}`")));
            let finding =
                Finding::proved("claim-refused", subject, format!("the class {name} cannot make its volume: {said}"));
            report.add(
                finding
                    .seen("the claim's events")
                    .fix(advised.map_or_else(|| commands.describe(subject), |class| change(class)))
                    .may_pass(),
            );
        } else if class.is_some_and(|class| class.text("volumeBindingMode") == "WaitForFirstConsumer")
            && claim.annotation("volume.kubernetes.io/selected-node").is_none()
        {
            if !used.contains(subject) && case.focus.first().is_none_or(|focus| focus == subject) {
                report.note(format!("{subject} is Pending because no pod uses it yet: its class {name} waits for one"));
            }
        } else if case.has_lasted(claim.time("metadata.creationTimestamp")) {
            let seen =
                class.map(|class| format!("{} is to make its volume: see that it runs", class.text("provisioner")));
            report.add(
                Finding::symptom("claim-pending", subject, "it is not bound")
                    .seen_all(seen)
                    .fix(commands.describe(subject)),
            );
        }
    }
}
