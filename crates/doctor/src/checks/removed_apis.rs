//! API versions in manifests that Kubernetes has removed.

use super::manifests::subject;
use crate::commands::sed;
use crate::fields::Fields;
use crate::finding::Finding;
use crate::{Facts, Report};

/// The API version, its kinds (empty for all), the minor that removed them, their successor, and what else must change.
/// The first match counts.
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
        "set `sideEffects` and `admissionReviewVersions`",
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
        "set `signerName` and `usages`",
    ),
    ("coordination.k8s.io/v1beta1", "Lease", 22, "coordination.k8s.io/v1", ""),
    ("rbac.authorization.k8s.io/v1beta1", "", 22, "rbac.authorization.k8s.io/v1", ""),
    ("scheduling.k8s.io/v1beta1", "PriorityClass", 22, "scheduling.k8s.io/v1", ""),
    ("storage.k8s.io/v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment", 22, "storage.k8s.io/v1", ""),
    ("storage.k8s.io/v1beta1", "CSIStorageCapacity", 27, "storage.k8s.io/v1", ""),
    ("batch/v1beta1", "", 25, "batch/v1", ""),
    ("discovery.k8s.io/v1beta1", "", 25, "discovery.k8s.io/v1", "use `nodeName` and `zone` for `topology`"),
    ("policy/v1beta1", "PodSecurityPolicy", 25, "", ""),
    ("policy/v1beta1", "PodDisruptionBudget", 25, "policy/v1", "note that an empty selector now selects every pod"),
    ("node.k8s.io/v1beta1", "", 25, "node.k8s.io/v1", ""),
    ("autoscaling/v2beta1", "", 25, "autoscaling/v2", "write each metric's goal as a `target`"),
    ("autoscaling/v2beta2", "", 26, "autoscaling/v2", ""),
    ("flowcontrol.apiserver.k8s.io/v1beta1", "", 26, "flowcontrol.apiserver.k8s.io/v1", SHARES),
    ("flowcontrol.apiserver.k8s.io/v1beta2", "", 29, "flowcontrol.apiserver.k8s.io/v1", SHARES),
    ("flowcontrol.apiserver.k8s.io/v1beta3", "", 32, "flowcontrol.apiserver.k8s.io/v1", ""),
];
const INGRESS: &str = "write each backend as `service.name` and `service.port`, with a `pathType`";
const SELECTOR: &str = "set `spec.selector`";
const SHARES: &str = "rename `assuredConcurrencyShares` to `nominalConcurrencyShares`";

pub fn check(facts: &Facts, report: &mut Report) {
    for (file, object) in &facts.manifests {
        let (written, kind) = (object.text("apiVersion"), object.text("kind"));
        let has_kind = |kinds: &str| kinds.is_empty() || kinds.split(' ').any(|other| other == kind);
        let row = REMOVED.iter().find(|(version, kinds, ..)| *version == written && has_kind(kinds));
        let row = row.filter(|(_, _, minor, ..)| facts.version.is_some_and(|version| version.minor >= *minor));
        let Some((.., minor, successor, change)) = row else { continue };
        let cause = format!("Kubernetes 1.{minor} removed {kind} from {written}");
        let finding = Finding::proved("api-removed", &subject(object), cause).seen(format!("it is in {file}"));
        report.add(match (*successor, *change) {
            ("", _) => finding.advise("remove it, and label the namespace for Pod Security admission"),
            (_, "") => finding.suggest(format!("use {successor}"), sed(file, None, written, successor)),
            _ => finding.advise(format!("use {successor}, and {change}")),
        });
    }
}
