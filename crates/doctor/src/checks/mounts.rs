//! Why a node cannot mount a pod's NFS volume.

use serde_json::{Value, json};

use super::{Check, mentions};
use crate::commands::line;
use crate::fields::Fields;
use crate::finding::{Finding, Fix};
use crate::objects::Kind;
use crate::pods::Pod;
use crate::{Case, Report, Subject};

pub const CHECK: Check =
    Check { ids: &["nfs-service-name", "nfs-no-client", "nfs-statd", "nfs-stale", "nfs-mount"], run };

/// Now, and at each boot. The unit has no `[Install]` on every distribution.
pub const START_STATD: &str = "systemctl add-wants multi-user.target rpc-statd && systemctl start rpc-statd";

pub fn is_a_service(server: &str) -> bool {
    server.ends_with(".svc") || server.contains(".svc.")
}

fn run(case: &Case, report: &mut Report) {
    for pod in case.objects.unready_pods().filter(|pod| pod.is_being_set_up()) {
        for volume in pod.list("spec.volumes") {
            let behind = case.objects.behind(pod, volume).1;
            let (source, name) = behind.map_or((volume, volume.text("name")), |own| (own.at("spec"), own.name()));
            let mut failures = case.objects.warnings(pod.0, &["FailedMount"]);
            let Some(said) = failures.find(|said| said.contains(&format!("failed for volume \"{name}\""))) else {
                continue;
            };
            let finding = explain(case, pod, source, said, behind.map(|own| &own.subject));
            let output = said.rsplit_once("Output: ").map_or(said, |(_, output)| output);
            report.add(finding.map(|finding| pod.with_its_kin(finding.seen(format!("the kubelet: {output}")))));
        }
    }
}

fn explain(case: &Case, pod: Pod, source: &Value, said: &str, volume: Option<&Subject>) -> Option<Finding> {
    let (of_driver, commands, node) = (source.at("csi.volumeAttributes"), &case.commands, pod.node());
    let server = source.at("nfs.server").as_str().or(of_driver["server"].as_str())?;
    let share = format!("{server}:{}", source.at("nfs.path").as_str().unwrap_or(of_driver.text("share")));
    let found = |id, cause: String, fix: Fix| Some(Finding::proved(id, pod.subject(), cause).fix(fix));
    let mut labels = server.split('.');
    let (name, namespace) = (labels.next()?, labels.next().unwrap_or(pod.0.namespace()));
    let service = case.objects.get(Kind::Service, namespace, name);

    if mentions(said, &["resolve"]) && (is_a_service(server) || service.is_some()) {
        let cause = format!(
            "{server} is a Service's name, and mounts are made by the node, which does not use the cluster's DNS"
        );
        let address = service.map(|service| service.text("spec.clusterIP")).filter(|address| *address != "None");
        let fix = match (address, volume) {
            (Some(address), None) => {
                let patch = json!({ "volumes": [{ "name": source["name"], "nfs": { "server": address } }] });
                commands.patch_pod("use the Service's address", pod, patch)
            }
            (Some(address), Some(volume)) => Fix::advice(format!("make {volume} again, with the server {address}")),
            (None, _) => Fix::advice("use an address, or a name that the node resolves"),
        };
        found("nfs-service-name", cause, fix)
    } else if mentions(said, &["kernel has no nfs client", "no such device"]) {
        let fix = Fix::run(
            "load its module; if it has none, that takes another kernel",
            "modprobe nfs && echo nfs >/etc/modules-load.d/nfs.conf",
        );
        let machine = if case.is_local() { "the engine's machine" } else { node };
        found("nfs-no-client", format!("the kernel of {node} has no NFS client"), fix.on(machine))
    } else if mentions(said, &["helper program", "mount program didn't pass remote address"]) {
        let script = "apt-get install -y nfs-common || dnf install -y nfs-utils || zypper -n install nfs-client";
        found("nfs-no-client", format!("{node} has no mount.nfs"), commands.on_node("install it", node, script))
    } else if mentions(said, &["statd"]) {
        let fix = commands.on_node("start it; a driver's container needs NFS 4 instead", node, START_STATD);
        found(
            "nfs-statd",
            format!("{share} is mounted with NFS 3, whose locks need rpc.statd, which is not running"),
            fix,
        )
    } else if mentions(said, &["stale file handle", "stale nfs"]) {
        Some(stale(case, pod))
    } else {
        let fix = Fix::run(format!("ask the server, best from {node}"), line(&["kubewright", "doctor", "nfs", &share]));
        Some(Finding::symptom("nfs-mount", pod.subject(), format!("{node} cannot mount {share}")).fix(fix))
    }
}

pub fn stale(case: &Case, pod: Pod) -> Finding {
    let fix =
        Fix::run("have it mounted afresh, by replacing the pod", case.commands.about("delete", pod.subject(), &[]));
    Finding::proved(
        "nfs-stale",
        pod.subject(),
        "its NFS folder was removed or replaced on the server while it was mounted",
    )
    .fix(fix)
}
