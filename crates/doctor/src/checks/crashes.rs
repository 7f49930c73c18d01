//! A container that keeps ending, against what a probe found on its volumes.
//!
//! A volume's shortcoming is the proved cause when the container's own log complains of it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Check, mentions, mounts};
use crate::commands::{line, piped};
use crate::fields::Fields;
use crate::finding::{Certainty, Finding, Fix};
use crate::objects::{Kind, Object};
use crate::pods::{Container, Pod};
use crate::{Case, Report};

pub const CHECK: Check = Check {
    ids: &[
        "nfs-stale",
        "volume-full",
        "volume-read-only",
        "volume-not-writable",
        "volume-chown",
        "volume-no-direct-io",
        "volume-no-locks",
        "volume-not-empty",
    ],
    run,
};

struct Trial<'a> {
    case: &'a Case,
    pod: Pod<'a>,
    container: Container<'a>,
    mount: &'a Value,
    seen: &'a BTreeMap<String, String>,
    log: &'a str,
}

fn run(case: &Case, report: &mut Report) {
    for crash in &case.crashes {
        let Some((pod, container)) = crash.among(&case.objects) else { continue };
        let trials = container.spec.list("volumeMounts").iter().filter_map(|mount| {
            Some(Trial {
                case,
                pod,
                container,
                mount,
                seen: crash.mounts.get(mount.text("mountPath"))?,
                log: &crash.log,
            })
        });
        let best = trials.flat_map(|trial| trial.findings()).min_by_key(|finding| finding.certainty);
        report.add(best.map(|finding| pod.with_its_kin(finding)));
    }
}

impl Trial<'_> {
    fn said(&self, trial: &str) -> &str {
        self.seen.get(trial).map_or("", String::as_str)
    }

    fn claim(&self) -> Option<&Object> {
        self.case.objects.behind(self.pod, self.pod.volume(self.mount.text("name"))).0
    }

    fn findings(&self) -> Vec<Finding> {
        let (path, user, write) = (self.mount.text("mountPath"), self.said("user"), self.said("write"));
        if mentions(self.said("list"), &["stale"]) {
            return vec![mounts::stale(self.case, self.pod).seen(self.said("list"))];
        }
        let is_full = mentions(write, &["no space", "quota"]);
        let is_read_only = mentions(write, &["read-only"]);
        let fails = |trial: &str| self.seen.contains_key(trial);
        let patch =
            |advice: &str, fields: Value| self.case.commands.patch_pod(advice, self.pod, self.container.patch(fields));
        let below = format!("{}/data", self.mount.text("subPath"));
        let fresh = json!({ "volumeMounts": [{ "mountPath": path, "subPath": below.trim_start_matches('/') }] });
        // Each has what a log says of it, and whether it is worth suspecting when the log says nothing.
        let all: [(_, _, &[&str], _, _, _); 7] = [
            (
                "volume-full",
                is_full.then_some("write"),
                &["no space", "disk full", "is full", "quota"],
                true,
                format!("{path} is full"),
                self.larger(),
            ),
            (
                "volume-read-only",
                is_read_only.then_some("write"),
                &["read-only", "read only"],
                true,
                format!("{path} is read-only"),
                self.elsewhere(),
            ),
            (
                "volume-not-writable",
                (fails("write") && !is_full && !is_read_only).then_some("write"),
                &["permission denied", "not writable", "errno: 13", "access denied", "eacces"],
                true,
                format!("its user {user} may not write to {path}"),
                self.opened(),
            ),
            (
                "volume-chown",
                fails("chown").then_some("chown"),
                &["chown", "changing ownership"],
                user.starts_with("0:") && !self.lacks_chown(),
                format!("it may not change the owner of files in {path}"),
                self.owned(),
            ),
            (
                "volume-no-direct-io",
                fails("direct").then_some("direct"),
                &["o_direct", "invalid argument", "error 22", "error number 22", "aio write"],
                true,
                format!("the file system at {path} has no O_DIRECT, which databases use"),
                self.elsewhere(),
            ),
            (
                "volume-no-locks",
                fails("lock").then_some("lock"),
                &["no locks", "to lock", "enolck", "flock"],
                true,
                format!("files in {path} cannot be locked"),
                self.elsewhere(),
            ),
            (
                "volume-not-empty",
                (!self.said("entries").trim().is_empty()).then_some("entries"),
                &["not empty", "has files in it"],
                false,
                format!("it wants an empty folder, and {path} has {}", self.said("entries").trim()),
                patch("mount a new folder within the volume", fresh)
                    .costs("it starts empty; the files that are there stay in the volume, out of its sight"),
            ),
        ];
        let finding = |(id, trial, words, is_likely, cause, fix): (_, Option<&str>, &[&str], bool, String, Fix)| {
            let (trial, complaint) = (trial?, self.log.lines().find(|line| mentions(line, words)));
            let certainty = complaint.map(|_| Certainty::Proved).or(is_likely.then_some(Certainty::Suspected))?;
            let finding = Finding::new(certainty, id, self.pod.subject(), cause)
                .seen_all(complaint.map(|line| format!("its log: {line}")))
                .seen(format!("a probe as {user}: {}", self.said(trial)))
                .seen(format!("{path} is on {}, with the owner {}", self.said("system"), self.said("owner")))
                .seen_all(self.claim().map(|claim| {
                    format!("{} is bound, so its class and access modes are not the cause", claim.subject)
                }));
            Some(finding.fix(fix))
        };
        all.into_iter().filter_map(finding).collect()
    }

    fn lacks_chown(&self) -> bool {
        let has = |list| {
            self.container
                .spec
                .at("securityContext.capabilities")
                .words(list)
                .iter()
                .any(|name| ["ALL", "CHOWN"].contains(name))
        };
        has("drop") && !has("add")
    }

    fn owned(&self) -> Fix {
        let patch = |advice: &str, context: Value| {
            self.case.commands.patch_pod(advice, self.pod, self.container.patch(json!({ "securityContext": context })))
        };
        let owner = self.said("owner").split(':').next().and_then(|id| id.parse::<u32>().ok()).filter(|id| *id != 0);
        match owner {
            _ if !self.said("user").starts_with("0:") => {
                Fix::advice("only root may: have it skip that step, and give the folder to its user")
            }
            Some(id) => patch("run it as the folder's owner, so that it has no need to", json!({ "runAsUser": id })),
            None if self.lacks_chown() => {
                let added = [self.container.spec.words("securityContext.capabilities.add"), vec!["CHOWN"]].concat();
                patch("let it", json!({ "capabilities": { "add": added } }))
                    .loosens("it may give away any file that it sees")
            }
            None => self.elsewhere(),
        }
    }

    fn opened(&self) -> Fix {
        let (commands, volume, user) =
            (&self.case.commands, self.pod.volume(self.mount.text("name")), self.said("user"));
        let source = self.case.objects.behind(self.pod, volume).1.map_or(volume, |behind| behind.at("spec"));
        let chown =
            |root: &str| line(&["chown", user, format!("{root}/{}", self.mount.text("subPath")).trim_end_matches('/')]);
        let (advice, cost) = ("give the folder to that user", "whoever has that id can replace what is in it");
        // The kubelet heeds fsGroup for a local volume only while no other pod has it.
        if let Some(root) = self.pod.path_of(volume, &self.case.objects) {
            commands.on_node(advice, self.pod.node(), &chown(root)).loosens(cost)
        } else if source.has("nfs") {
            Fix::run(advice, chown(source.text("nfs.path"))).on(source.text("nfs.server")).loosens(cost)
        } else {
            let group = user.split(':').next_back().and_then(|id| id.parse::<u32>().ok());
            commands.patch_pod(
                "have the kubelet give the volume to its group",
                self.pod,
                json!({ "securityContext": { "fsGroup": group } }),
            )
        }
    }

    fn larger(&self) -> Fix {
        let class = |claim: &Object| self.case.objects.get(Kind::Class, "", claim.text("spec.storageClassName"));
        match self.claim().filter(|claim| class(claim).is_some_and(|class| *class.at("allowVolumeExpansion") == true)) {
            Some(claim) => {
                let size = format!("{}Mi", (claim.quantity("spec.resources.requests.storage") as u64 >> 19).max(1));
                self.case.commands.patch(
                    "double it",
                    &claim.subject,
                    &json!({ "spec": { "resources": { "requests": { "storage": size } } } }),
                )
            }
            None => self.elsewhere(),
        }
    }

    fn elsewhere(&self) -> Fix {
        let usual = self.case.objects.default_of(Kind::Class).map(Object::name);
        let is_generated = self.pod.owner().kind == "statefulset";
        let claim = self
            .claim()
            .filter(|claim| !is_generated && usual.is_some_and(|class| class != claim.text("spec.storageClassName")));
        let Some(claim) = claim else {
            return Fix::advice("repair that file system, or give the pod a volume on another");
        };
        let name = format!("{}-2", claim.name());
        let new = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": { "name": name, "namespace": claim.namespace() },
            "spec": { "accessModes": ["ReadWriteOnce"], "resources": claim.at("spec.resources") },
        });
        let patch =
            json!({ "volumes": [{ "name": self.mount["name"], "persistentVolumeClaim": { "claimName": name } }] });
        let fix = self.case.commands.patch_pod("give it a claim of the default class", self.pod, patch);
        fix.after(&piped(&new, &self.case.commands.kubectl(&["create", "-f", "-"])))
            .costs("it starts empty; the old claim keeps its data")
    }
}
