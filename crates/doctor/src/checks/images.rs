//! Why a container's image cannot be had, or cannot run.

use serde_json::json;

use super::{Check, mentions};
use crate::commands::line;
use crate::fields::Fields;
use crate::finding::{Finding, Fix, Remedy};
use crate::objects::Kind;
use crate::pods::{Container, Pod};
use crate::{Case, Report};

pub const CHECK: Check = Check {
    ids: &[
        "image-not-loaded",
        "image-architecture",
        "registry-authority",
        "registry-login",
        "image-missing",
        "image-pull",
    ],
    run,
};

pub fn unpulled(case: &Case) -> impl Iterator<Item = (Pod<'_>, Container<'_>)> {
    let fails = |container: &Container| {
        ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"].contains(&container.waiting())
    };
    case.objects.unready_pods().filter_map(move |pod| Some((pod, pod.containers().find(fails)?)))
}

fn run(case: &Case, report: &mut Report) {
    for (pod, container) in unpulled(case) {
        let (image, commands, subject) = (container.spec.text("image"), &case.commands, pod.subject());
        // While the kubelet backs off, only the events have the registry's answer.
        let event =
            case.objects.warnings(pod.0, &["Failed"]).find(|said| said.contains("pull image") && said.contains(image));
        let said = event.unwrap_or(container.status.text("state.waiting.message"));
        let finding = if mentions(said, &["no match for platform", "no matching manifest", "no image found in"]) {
            architecture(case, pod, image)
        } else if case.machine.images.contains(image) {
            let load = commands.remedy("load it", Remedy::LoadImage(image.to_owned()));
            let finding = Finding::proved(
                "image-not-loaded",
                subject,
                format!("{image} is on this machine's engine, which the nodes do not pull from"),
            );
            if container.spec["imagePullPolicy"] == "Always" {
                let patch = container.patch(json!({ "imagePullPolicy": "IfNotPresent" }));
                let fix = commands
                    .patch_pod("load it, and let the pod use what is loaded", pod, patch)
                    .after(&load.command.unwrap_or_default());
                finding.seen("its imagePullPolicy is Always, as it is by default for the tag `latest`").fix(fix)
            } else {
                finding.fix(load)
            }
        } else if mentions(said, &["unknown authority"]) {
            let cause =
                format!("the nodes do not trust the authority behind the certificate that they are shown for {image}");
            let advice = match case.own {
                Some(_) => {
                    "name its PEM file in the cluster file's `caFiles` or the registry's `caFile`, and apply that"
                }
                None => "add it to the nodes' trusted authorities, and restart their runtime",
            };
            Finding::proved("registry-authority", subject, cause)
                .fix(Fix::advice(advice).loosens("whoever has that authority's key can pose as a registry"))
        } else if mentions(
            said,
            &["unauthorized", "authorization failed", "access denied", "no basic auth", "403 forbidden"],
        ) {
            let finding = Finding::suspected(
                "registry-login",
                subject,
                format!("the registry wants a login for {image}, or hides that it has no such image"),
            );
            finding.fix(Fix::advice("check the name; then give the pod `imagePullSecrets`"))
        } else if mentions(
            said,
            &[": not found", "manifest unknown", "invalid reference", "is not present with pull policy"],
        ) {
            Finding::proved("image-missing", subject, format!("there is no image {image} for it"))
                .fix(Fix::advice("correct its name or its tag, or push it"))
        } else {
            Finding::symptom("image-pull", subject, format!("{image} cannot be pulled")).fix(commands.describe(subject))
        };
        report.add(pod.with_its_kin(finding.seen(format!("the kubelet: {said}"))));
    }
    for crash in &case.crashes {
        let Some((pod, container)) = crash.among(&case.objects) else { continue };
        let mut said = crash.log.lines().chain(container.crash(pod).map(|end| end.text("message")));
        let finding = said
            .find(|line| mentions(line, &["exec format error"]))
            .map(|line| architecture(case, pod, container.spec.text("image")).seen(line));
        // A script with no `#!` gets the same error.
        report.add(
            finding.map(|finding| {
                pod.with_its_kin(Finding { certainty: crate::finding::Certainty::Suspected, ..finding })
            }),
        );
    }
}

fn architecture(case: &Case, pod: Pod, image: &str) -> Finding {
    let own = case
        .objects
        .get(Kind::Node, "", pod.node())
        .map_or("ARCHITECTURE", |node| node.text("status.nodeInfo.architecture"));
    let build = line(&["docker", "build", "--platform", &format!("linux/{own}"), "-t", image, "."]);
    let finding = Finding::proved(
        "image-architecture",
        pod.subject(),
        format!("{image} is not built for {own}, which {} is", pod.node()),
    );
    finding.fix(Fix::run("in its source's folder, build it for that; then push or load it", build))
}
