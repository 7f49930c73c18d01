//! The API server's audit log.

use kw_host::File;
use kw_packages::Digest;
use serde_json::{Value, json};

use crate::ClusterState;

const POLICIES: &str = "/etc/kubernetes/audit";
pub const POLICY_STEM: &str = "/etc/kubernetes/audit/kubewright-";
const LOGS: &str = "/var/log/kubernetes/audit";

/// Named by its content, so that a new policy changes the manifest, and the old manifest brings back the old one.
pub fn policy(record: &ClusterState) -> Option<File> {
    let text = record.audit_policy.as_deref().unwrap_or(include_str!("templates/audit-policy.yaml"));
    record.spec.api.audit_log.then(|| File::private(format!("{POLICY_STEM}{}.yaml", Digest::of(text).short()), text))
}

pub fn flags(record: &ClusterState) -> Vec<(&'static str, String)> {
    let flags = |policy: File| {
        let rotation = [("audit-log-maxage", "30"), ("audit-log-maxbackup", "10"), ("audit-log-maxsize", "100")];
        let places = [("audit-policy-file", policy.path), ("audit-log-path", format!("{LOGS}/audit.log"))];
        places.into_iter().chain(rotation.map(|(name, value)| (name, value.to_owned()))).collect()
    };
    policy(record).map(flags).unwrap_or_default()
}

pub fn volumes() -> Value {
    let volume = |name, path, read_only| json!({ "name": name, "hostPath": path, "mountPath": path, "readOnly": read_only, "pathType": "DirectoryOrCreate" });
    json!([volume("audit-policy", POLICIES, true), volume("audit-log", LOGS, false)])
}
