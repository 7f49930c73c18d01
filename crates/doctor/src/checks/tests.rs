//! Whole reports, as the user reads them. The objects are in `tests/`.

use std::collections::BTreeSet;

use insta::assert_snapshot;
use kw_agent::node::NodeHealth;
use serde_json::json;

use super::ALL;
use crate::commands::Commands;
use crate::facts::{Connectivity, Crash};
use crate::k8s::{Kind, Object};
use crate::nfs::{Access, Server, ShareStatus, Unreachable};
use crate::{Facts, Subject};

fn files(texts: &[&str]) -> Facts {
    let files = Vec::from_iter(texts.iter().map(|text| ("FILE".to_owned(), text.as_bytes().to_vec())));
    Facts::of_files(&files, kw_spec::Version::new(1, 34, 0)).unwrap()
}

/// A live cluster that has these objects, and four healthy nodes.
fn cluster(objects: &str) -> Facts {
    let Facts { objects, version, .. } = files(&[include_str!("tests/nodes.yaml"), objects]);
    Facts { objects, version, commands: Commands::Kubectl(Vec::new()), ..Facts::default() }
}

#[test]
fn the_manual_lists_every_finding_and_no_other() {
    let rows =
        include_str!("../../../../docs/reference/doctor-checks.md").split("## The checks").nth(1).unwrap().lines();
    let listed: BTreeSet<&str> = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    assert_eq!(listed, ALL.iter().flat_map(|(_, ids)| ids.split(' ')).collect());
}

#[test]
fn a_healthy_cluster() {
    let mut facts = cluster("");
    facts.health.insert("a".into(), NodeHealth { inotify_used: 60, ..healthy_node() });
    facts.clock_skew.insert("a".into(), 3);
    facts.connectivity.insert("a".into(), Connectivity::default());
    assert_eq!(facts.report().to_string(), "no fault found\n");
}

#[test]
fn scheduling() {
    assert_snapshot!(cluster(include_str!("tests/scheduling.yaml")).report());
}

#[test]
fn storage() {
    assert_snapshot!(cluster(include_str!("tests/storage.yaml")).report());
}

#[test]
fn pods() {
    assert_snapshot!(cluster(include_str!("tests/pods.yaml")).report());
}

#[test]
fn manifests_and_exports() {
    assert_snapshot!(files(&[include_str!("tests/manifests.yaml"), include_str!("tests/exports")]).report());
}

#[test]
fn network() {
    let mut facts = cluster(include_str!("tests/network.yaml"));
    facts.missing_secrets.push(Subject::namespaced("secret", "default", "shop"));
    let refused = ["10.244.0.5:81".parse().unwrap()].into();
    let probes = [
        ("a", Connectivity { unreachable: vec!["gpu".into()], refused, ..Default::default() }),
        ("cordoned", Connectivity { dns_service_fails: true, dns_pod_answers: true, ..Default::default() }),
        ("cp", Connectivity { only_small: vec!["a".into()], ..Default::default() }),
        ("gpu", Connectivity { dns_service_fails: true, ..Default::default() }),
    ];
    facts.connectivity.extend(probes.map(|(node, probe)| (node.to_owned(), probe)));
    assert_snapshot!(facts.report());
}

#[test]
fn node_conditions() {
    let node = |name: &str, kubelet: &str, ready: &str, pressure: &str, message: &str| {
        let conditions = json!([
            { "type": "Ready", "status": ready, "message": message },
            { "type": "DiskPressure", "status": pressure, "message": message },
        ]);
        let metadata = json!({ "name": name, "creationTimestamp": "2020-01-01T00:00:00Z" });
        let status = json!({ "nodeInfo": { "kubeletVersion": kubelet }, "conditions": conditions });
        Object::new(Kind::Node, json!({ "metadata": metadata, "status": status }))
    };
    let nodes = vec![
        node("supported", "v1.31.9", "True", "False", ""),
        node("too-old", "v1.30.1-eks", "True", "False", ""),
        node("too-new", "v1.35.0", "True", "False", ""),
        node("full", "v1.34.0", "True", "True", "kubelet has disk pressure"),
        node("no-cni", "v1.34.0", "False", "False", "reason:NetworkPluginNotReady"),
        node("silent", "v1.34.0", "Unknown", "False", "Kubelet stopped posting node status."),
    ];
    let mut facts = cluster("");
    facts.objects.put(Kind::Node, nodes, None);
    assert_snapshot!(facts.report());
}

fn healthy_node() -> NodeHealth {
    NodeHealth { free_disk: Some(1 << 30), free_memory: Some(1 << 30), inotify_limit: Some(128), ..Default::default() }
}

/// The lab may not cause these faults, since its nodes share this machine's kernel, clock and disk.
#[test]
fn node_health() {
    let nodes = [
        ("healthy", healthy_node()),
        ("full", NodeHealth { free_disk: Some(1 << 20), ..healthy_node() }),
        ("crowded", NodeHealth { free_memory: Some(1 << 20), ..healthy_node() }),
        ("legacy", NodeHealth { has_legacy_kube_proxy: true, ..healthy_node() }),
        ("watchful", NodeHealth { inotify_used: 127, ..healthy_node() }),
    ];
    let health = nodes.map(|(name, health)| (name.to_owned(), health)).into();
    let clock_skew = [("healthy".into(), 0), ("late".into(), -90)].into();
    assert_snapshot!(Facts { health, clock_skew, ..cluster("") }.report());
}

#[test]
fn a_volumes_defect_is_proved_only_by_the_log() {
    let state = json!({ "waiting": { "reason": "CrashLoopBackOff" } });
    let status = json!({ "name": "db", "state": state, "lastState": { "terminated": { "exitCode": 1 } } });
    let container =
        json!({ "name": "db", "image": "db:1", "volumeMounts": [{ "name": "data", "mountPath": "/data" }] });
    let (volume, security) = (json!({ "name": "data", "hostPath": { "path": "/srv/db" } }), json!({ "fsGroup": 2000 }));
    let spec = json!({ "nodeName": "a", "containers": [container], "volumes": [volume], "securityContext": security });
    let pod = json!({ "metadata": { "name": "db" }, "spec": spec, "status": { "containerStatuses": [status] } });
    let report = |(test, result, log): (&str, &str, &str)| {
        let results = [("user", "999:999"), ("owner", "0:0, mode 755"), ("system", "ext4"), (test, result)];
        let mounts = [("/data".to_owned(), results.map(|(key, value)| (key.into(), value.into())).into())].into();
        let mut facts = cluster("");
        facts.objects.put(Kind::Pod, vec![Object::new(Kind::Pod, pod.clone())], None);
        facts.crashes.push(Crash {
            pod: Kind::Pod.subject("default", "db"),
            container: "db".into(),
            log: log.into(),
            mounts,
        });
        format!("== {test}: {log}\n{}", facts.report())
    };
    let cases = [
        ("lock", "No locks available", "InnoDB: Unable to lock ./ibdata1, error: 37"),
        ("lock", "No locks available", "bad option"),
        ("entries", "lost+found ", "the data directory has files in it"),
        ("entries", "lost+found ", "bad option"),
        ("chown", "Operation not permitted", "chown: /data: Operation not permitted"),
        ("chown", "Operation not permitted", "exec format error"),
        ("write", "No space left on device", "disk full"),
        ("write", "Read-only file system", "bad option"),
        ("write", "Permission denied", "EACCES"),
        ("direct", "Invalid argument", "cannot open with O_DIRECT"),
        ("list", "Stale file handle", "bad option"),
        ("entries", "pg ", r#"data directory "/data/pg" has invalid permissions"#),
    ];
    assert_snapshot!(cases.map(report).concat());
}

#[test]
fn nfs_servers() {
    let export = |path: &str, client: &str| kw_agent::rpc::Export { path: path.into(), clients: vec![client.into()] };
    let server = |by_v3, by_v4, exports| Server {
        local_address: [192, 0, 2, 7].into(),
        versions: vec!["4.2", "3"],
        exports,
        by_v3,
        by_v4,
        has_statd: false,
        statd_runs_here: true,
        from_reserved_port: true,
    };
    let by_v4 = |access, exports| Ok(server(None, Some(access), exports));
    let report = |server| {
        let nfs = Some(ShareStatus { share: "nas:/srv/a".parse().unwrap(), server, stale_mounts: Vec::new() });
        Facts { nfs, ..Facts::default() }.report().to_string()
    };
    let servers = [
        Err(Unreachable::NoSuchName("no such host".into())),
        Err(Unreachable::Refused(([192, 0, 2, 1], 2049).into())),
        Err(Unreachable::NoAnswer("timed out".into())),
        by_v4(Access::Writable, None),
        by_v4(Access::ReadOnly, Some(vec![export("/srv", "*")])),
        by_v4(Access::RootSquashed, Some(vec![export("/srv", "192.0.2.7")])),
        by_v4(Access::Unwritable, None),
        by_v4(Access::Missing, Some(vec![export("/export/a", "*")])),
        by_v4(Access::Missing, Some(vec![export("/srv", "198.51.100.0/24")])),
        by_v4(Access::Missing, Some(vec![export("/srv", "*")])),
        by_v4(Access::Missing, None),
        by_v4(Access::Refused, None),
        Ok(server(None, None, None)),
        Ok(server(Some(Access::Writable), None, Some(vec![export("/srv", "*")]))),
    ];
    assert_snapshot!(servers.map(report).join("----\n"));
}
