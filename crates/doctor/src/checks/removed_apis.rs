//! API versions in manifests that Kubernetes has removed.

use super::Check;
use crate::fields::Fields;
use crate::finding::{Finding, Fix};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["api-removed"], run };

/// The version, its kinds or all, the minor that dropped them, their successor, and what else has changed. The first match counts.
const REMOVED: [(&str, &str, u16, &str, &str); 29] = [
    ("extensions/v1beta1", "Ingress", 22, "networking.k8s.io/v1", INGRESS),
    ("extensions/v1beta1", "NetworkPolicy", 16, "networking.k8s.io/v1", ""),
    ("extensions/v1beta1", "PodSecurityPolicy", 16, "", ""),
    ("extensions/v1beta1", "", 16, "apps/v1", SELECTOR),
    ("apps/v1beta1", "", 16, "apps/v1", SELECTOR),
    ("apps/v1beta2", "", 16, "apps/v1", ""),
    ("networking.k8s.io/v1beta1", "Ingress", 22, "networking.k8s.io/v1", INGRESS),
    ("networking.k8s.io/v1beta1", "IngressClass", 22, "networking.k8s.io/v1", ""),
    (
        "admissionregistration.k8s.io/v1beta1",
        "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
        22,
        "admissionregistration.k8s.io/v1",
        "give `sideEffects` and `admissionReviewVersions`",
    ),
    ("apiextensions.k8s.io/v1beta1", "", 22, "apiextensions.k8s.io/v1", "give each of `versions` a schema"),
    ("apiregistration.k8s.io/v1beta1", "", 22, "apiregistration.k8s.io/v1", ""),
    ("authentication.k8s.io/v1beta1", "TokenReview", 22, "authentication.k8s.io/v1", ""),
    ("authorization.k8s.io/v1beta1", "", 22, "authorization.k8s.io/v1", "rename `group` to `groups`"),
    (
        "certificates.k8s.io/v1beta1",
        "CertificateSigningRequest",
        22,
        "certificates.k8s.io/v1",
        "give `signerName` and `usages`",
    ),
    ("coordination.k8s.io/v1beta1", "Lease", 22, "coordination.k8s.io/v1", ""),
    ("rbac.authorization.k8s.io/v1beta1", "", 22, "rbac.authorization.k8s.io/v1", ""),
    ("scheduling.k8s.io/v1beta1", "PriorityClass", 22, "scheduling.k8s.io/v1", ""),
    ("storage.k8s.io/v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment", 22, "storage.k8s.io/v1", ""),
    ("storage.k8s.io/v1beta1", "CSIStorageCapacity", 27, "storage.k8s.io/v1", ""),
    ("batch/v1beta1", "", 25, "batch/v1", ""),
    ("discovery.k8s.io/v1beta1", "", 25, "discovery.k8s.io/v1", "use `nodeName` and `zone` for `topology`"),
    ("policy/v1beta1", "PodSecurityPolicy", 25, "", ""),
    ("policy/v1beta1", "PodDisruptionBudget", 25, "policy/v1", "mind that an empty selector now selects every pod"),
    ("node.k8s.io/v1beta1", "", 25, "node.k8s.io/v1", ""),
    ("autoscaling/v2beta1", "", 25, "autoscaling/v2", "write each metric's goal as a `target`"),
    ("autoscaling/v2beta2", "", 26, "autoscaling/v2", ""),
    ("flowcontrol.apiserver.k8s.io/v1beta1", "", 26, "flowcontrol.apiserver.k8s.io/v1", SHARES),
    ("flowcontrol.apiserver.k8s.io/v1beta2", "", 29, "flowcontrol.apiserver.k8s.io/v1", SHARES),
    ("flowcontrol.apiserver.k8s.io/v1beta3", "", 32, "flowcontrol.apiserver.k8s.io/v1", ""),
];
const INGRESS: &str = "write each back end as `service.name` and `service.port`, with a `pathType`";
const SELECTOR: &str = "give `spec.selector`";
const SHARES: &str = "rename `assuredConcurrencyShares` to `nominalConcurrencyShares`";

fn run(case: &Case, report: &mut Report) {
    for (file, object) in &case.manifests {
        let (written, kind) = (object.text("apiVersion"), object.text("kind"));
        let row = REMOVED.iter().find(|(version, kinds, ..)| {
            *version == written && (kinds.is_empty() || kinds.split(' ').any(|own| own == kind))
        });
        let Some((.., minor, successor, change)) =
            row.filter(|row| case.version.is_some_and(|version| version.minor >= row.2))
        else {
            continue;
        };
        let fix = match (*successor, *change) {
            ("", _) => Fix::advice("drop it, and label the namespace for Pod Security admission"),
            (_, "") => super::exports::substitution(&format!("write {successor}"), file, None, written, successor),
            _ => Fix::advice(format!("write {successor}, and {change}")),
        };
        let subject =
            Subject::within(&kind.to_lowercase(), object.text("metadata.namespace"), object.text("metadata.name"));
        let finding = Finding::proved(
            "api-removed",
            &subject,
            format!("Kubernetes has had no {kind} in {written} since 1.{minor}"),
        );
        report.add(finding.seen(format!("it is in {file}")).fix(fix));
    }
}
