//! Why a node cannot mount a pod's NFS volume.

use serde_json::json;

use crate::commands::shell;
use crate::fields::{Fields, mentions};
use crate::finding::{Finding, Fix};
use crate::k8s::storage::Volume;
use crate::k8s::{Kind, Pod};
use crate::{Facts, Report};

/// Starts it now and at each boot. Its unit does not have `[Install]` on every distribution.
pub const START_STATD: &str = "systemctl add-wants multi-user.target rpc-statd && systemctl start rpc-statd";

pub fn is_service_name(server: &str) -> bool {
    server.ends_with(".svc") || server.contains(".svc.")
}

pub fn service_name_cause(server: &str) -> String {
    format!("{server} is a Service's name, but the node mounts the share, and nodes do not use the cluster's DNS")
}

pub fn check(facts: &Facts, report: &mut Report) {
    for pod in facts.objects.unready_pods().filter(|pod| pod.is_being_set_up()) {
        for volume in pod.volumes().map(|volume| Volume::of(&facts.objects, pod, volume)) {
            let phrase =
                format!("failed for volume \"{}\"", volume.pv.map_or(volume.source.text("name"), |pv| pv.name()));
            let mut errors = facts.objects.warnings(pod.0, &["FailedMount"]);
            let Some(error) = errors.find(|error| error.contains(&phrase)) else { continue };
            let Some(finding) = explain(facts, pod, &volume, error) else { continue };
            let output = error.rsplit_once("Output: ").map_or(error, |(_, output)| output);
            report.add(finding.seen(format!("the kubelet: {output}")).for_workload(pod));
        }
    }
}

fn explain(facts: &Facts, pod: Pod, Volume { source, pv, .. }: &Volume, error: &str) -> Option<Finding> {
    let (csi, commands, node) = (source.at("csi.volumeAttributes"), &facts.commands, pod.node());
    let server = source.at("nfs.server").as_str().or(csi["server"].as_str())?;
    let share = format!("{server}:{}", source.at("nfs.path").as_str().unwrap_or(csi.text("share")));
    let found = |id, cause: String, fix: Fix| Some(Finding::proved(id, pod.subject(), cause).fix(fix));
    let mut labels = server.split('.');
    let (name, namespace) = (labels.next()?, labels.next().unwrap_or(pod.0.namespace()));
    let service = facts.objects.get(Kind::Service, namespace, name);

    if mentions(error, &["resolve"]) && (is_service_name(server) || service.is_some()) {
        let fix = match (service.map(|service| service.text("spec.clusterIP")), pv) {
            (None | Some("None"), _) => Fix::advice("use an address, or a name that the node can resolve"),
            (Some(address), Some(pv)) => Fix::advice(format!("recreate {} with the server {address}", pv.subject)),
            (Some(address), None) => {
                let patch = json!({ "volumes": [{ "name": source["name"], "nfs": { "server": address } }] });
                commands.patch_pod("use the Service's address", pod, patch)
            }
        };
        found("nfs-service-name", service_name_cause(server), fix)
    } else if mentions(error, &["kernel has no nfs client", "no such device"]) {
        let advice = "load the nfs module; if the kernel has none, use another kernel";
        let fix = Fix::run(advice, "modprobe nfs && echo nfs >/etc/modules-load.d/nfs.conf");
        let machine = if facts.is_local() { "the container engine's machine" } else { node };
        found("nfs-no-client", format!("the kernel of {node} has no NFS client"), fix.on(machine))
    } else if mentions(error, &["helper program", "mount program didn't pass remote address"]) {
        let script = "apt-get install -y nfs-common || dnf install -y nfs-utils || zypper -n install nfs-client";
        found("nfs-no-client", format!("{node} has no mount.nfs"), commands.on_node("install it", node, script))
    } else if mentions(error, &["statd"]) {
        let cause = format!("{share} is mounted with NFS 3, whose locks need rpc.statd, which is not running");
        let advice = "start rpc.statd; a CSI driver's container needs NFS 4 instead";
        found("nfs-statd", cause, commands.on_node(advice, node, START_STATD))
    } else if mentions(error, &["stale file handle", "stale nfs"]) {
        Some(stale(facts, pod))
    } else {
        let fix =
            Fix::run(format!("check the server, ideally from {node}"), shell(&["kubewright", "doctor", "nfs", &share]));
        Some(Finding::symptom("nfs-mount", pod.subject(), format!("{node} cannot mount {share}")).fix(fix))
    }
}

pub fn stale(facts: &Facts, pod: Pod) -> Finding {
    let cause = "the pod's NFS directory was removed or replaced on the server while it was mounted";
    Finding::proved("nfs-stale", pod.subject(), cause).suggest(
        "replace the pod, which mounts the share again",
        facts.commands.on_object("delete", pod.subject(), &[]),
    )
}
