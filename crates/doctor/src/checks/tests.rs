//! The checks whose faults the lab may not make, since its nodes share this machine's kernel, clock and disk.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::ALL;
use crate::Case;
use crate::case::{Crash, Vitals};
use crate::commands::Commands;
use crate::objects::{Kind, Object};

fn case(objects: &[(Kind, Value)]) -> Case {
    let mut case = Case {
        commands: Commands::Others(Vec::new()),
        version: Some(kw_spec::Version::new(1, 34, 0)),
        ..Case::default()
    };
    for kind in Kind::ALL {
        let own = objects.iter().filter(|(own, _)| *own == kind).map(|(_, body)| Object::new(kind, body.clone()));
        case.objects.put(kind, own.collect(), None);
    }
    case
}

/// Each finding's id, and then its symptoms'.
fn found(case: &Case) -> Vec<String> {
    let ids = |finding: crate::finding::Finding| {
        Vec::from_iter([finding.id].into_iter().chain(finding.symptoms.iter().map(|own| own.id))).join(" ")
    };
    case.report().findings.into_iter().map(ids).collect()
}

fn node(kubelet: &str, pressure: &str) -> (Kind, Value) {
    let conditions = json!([{ "type": "Ready", "status": "True" }, { "type": "DiskPressure", "status": pressure }]);
    (
        Kind::Node,
        json!({ "metadata": { "name": "a" }, "status": { "nodeInfo": { "kubeletVersion": kubelet }, "conditions": conditions } }),
    )
}

#[test]
fn the_manual_lists_every_finding_and_no_other() {
    let rows = include_str!("../../../../docs/doctor.md").split("## The checks").nth(1).unwrap().lines();
    let listed: BTreeSet<&str> = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    assert_eq!(listed, ALL.iter().flat_map(|check| check.ids).copied().collect());
}

#[test]
fn a_node_is_judged_by_its_version_and_its_conditions() {
    for (kubelet, pressure, ids) in [
        ("v1.31.9", "False", &[][..]),
        ("v1.30.1-eks", "False", &["version-skew"]),
        ("v1.35.0", "False", &["version-skew"]),
        ("v1.34.0", "True", &["node-pressure"]),
    ] {
        assert_eq!(found(&case(&[node(kubelet, pressure)])), ids, "{kubelet}");
    }
}

#[test]
fn a_host_is_judged_by_its_vitals() {
    let well = || Vitals {
        free_disk: Some(1 << 30),
        free_memory: Some(1 << 30),
        inotify_limit: Some(128),
        ..Vitals::default()
    };
    for (vitals, ids) in [
        (Vitals { seconds_ahead: 3, inotify_used: 60, ..well() }, &[][..]),
        (Vitals { seconds_ahead: -90, ..well() }, &["clock-skew"]),
        (Vitals { free_disk: Some(1 << 20), ..well() }, &["disk-full"]),
        (Vitals { free_memory: Some(1 << 20), ..well() }, &["memory-low"]),
        (Vitals { inotify_used: 127, ..well() }, &["inotify-limit"]),
    ] {
        let case = Case { vitals: [("a".to_owned(), vitals), ("b".to_owned(), well())].into(), ..case(&[]) };
        assert_eq!(found(&case), ids);
    }
}

#[test]
fn a_volumes_shortcoming_is_proved_only_by_the_log() {
    let status = json!({ "name": "db", "state": { "waiting": { "reason": "CrashLoopBackOff" } }, "lastState": { "terminated": { "exitCode": 1 } } });
    let container = json!({ "name": "db", "volumeMounts": [{ "name": "data", "mountPath": "/data" }] });
    let pod = json!({ "metadata": { "name": "db" }, "spec": { "nodeName": "a", "containers": [container] }, "status": { "containerStatuses": [status] } });
    for (trial, log, verdict) in [
        ("lock", "InnoDB: Unable to lock ./ibdata1, error: 37", "volume-no-locks Proved"),
        ("lock", "bad option", "volume-no-locks Suspected"),
        ("entries", "bad option", "pod-crashing Unexplained"),
    ] {
        let mut case = case(&[(Kind::Pod, pod.clone())]);
        let mounts = [("/data".to_owned(), [(trial.to_owned(), "words".to_owned())].into())].into();
        case.crashes.push(Crash {
            pod: Kind::Pod.subject("default", "db"),
            container: "db".into(),
            log: log.into(),
            mounts,
        });
        let all: Vec<_> =
            case.report().findings.iter().map(|finding| format!("{} {:?}", finding.id, finding.certainty)).collect();
        assert_eq!(all, [verdict]);
    }
}

#[test]
fn a_failed_mount_is_named_from_the_kubelets_words() {
    let volume = json!({ "name": "v", "nfs": { "server": "nas", "path": "/a" } });
    let status =
        json!({ "containerStatuses": [{ "name": "c", "state": { "waiting": { "reason": "ContainerCreating" } } }] });
    let pod = json!({ "metadata": { "name": "p", "uid": "1" }, "spec": { "nodeName": "a", "volumes": [volume], "containers": [{ "name": "c" }] }, "status": status });
    for (output, id) in [
        ("mount.nfs: rpc.statd is not running but is required for remote locking.", "nfs-statd"),
        ("bad option; for several filesystems you might need a /sbin/mount.<type> helper program.", "nfs-no-client"),
        ("mount.nfs: Stale file handle", "nfs-stale"),
        ("mount.nfs: Connection timed out", "nfs-mount"),
    ] {
        let message = format!("MountVolume.SetUp failed for volume \"v\" : mount failed\nOutput: {output}");
        let event = json!({ "reason": "FailedMount", "message": message, "involvedObject": { "uid": "1" } });
        assert_eq!(found(&case(&[(Kind::Pod, pod.clone()), (Kind::Event, event)])), [id]);
    }
}
