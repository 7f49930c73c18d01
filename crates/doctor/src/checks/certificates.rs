//! Certificates that are damaged, have ended or soon will, and kubeconfigs that have lost their rights.

use kw_lifecycle::DamagedFile;

use super::Check;
use crate::commands::line;
use crate::finding::{Finding, Fix, Remedy};
use crate::{Case, Report, Subject};

pub const CHECK: Check =
    Check { ids: &["file-damaged", "admins-revoked", "certificate-expired", "certificate-expiring"], run };

fn run(case: &Case, report: &mut Report) {
    if let Some(own) = &case.own {
        damaged(case, &own.certificates.damaged, report);
        if own.admins_are_revoked {
            let subject = Subject::new("clusterrolebinding", "kubeadm:cluster-admins");
            let fix = Fix::run(
                "make it again",
                line(&["kubewright", "renew", "cert", "--name", own.record.spec.name.as_str(), "--yes"]),
            );
            let finding =
                Finding::proved("admins-revoked", &subject, "it was deleted or emptied, so no admin kubeconfig works");
            let cost = "every admin kubeconfig of this cluster works again, any that has leaked included";
            report.add(
                finding.seen("the API has no such binding for the group kubeadm:cluster-admins").fix(fix.loosens(cost)),
            );
        }
    }
    expiry(case, report);
}

fn damaged(case: &Case, files: &[DamagedFile], report: &mut Report) {
    let Some(first) = files.first().filter(|_| !case.is_overdue) else { return };
    let cause = format!("{} on {} is {}", first.path, first.node, first.state);
    let finding = Finding::proved("file-damaged", &Subject::part("certificates and manifests"), cause).seen_all(files);
    let nodes = files.iter().map(|file| Subject::node(&file.node));
    report.add(finding.fix(case.commands.remedy("make them again", Remedy::Start)).breaks(nodes));
}

fn expiry(case: &Case, report: &mut Report) {
    let all = case.own.iter().flat_map(|own| &own.certificates.certificates);
    let (expired, due): (Vec<_>, Vec<_>) = all.filter(|found| found.is_due()).partition(|found| found.has_expired());
    for (id, verb, found) in [("certificate-expired", "expired", &expired), ("certificate-expiring", "expires", &due)] {
        let Some(first) = found.iter().min_by_key(|found| found.expires) else { continue };
        let cause = format!("the certificate {} {verb} on {}", first.title(), first.expires.date());
        let fix = match found.iter().any(|found| found.authority) {
            true => Fix::advice("one is an authority, which only a new cluster replaces"),
            false => case.commands.remedy("renew them", Remedy::RenewCertificates),
        };
        let holders =
            found.iter().filter(|found| found.has_expired()).filter_map(|found| found.node.as_ref()).map(Subject::node);
        let finding = Finding::proved(id, &Subject::part("certificates"), cause).fix(fix).breaks(holders);
        report.add(finding.seen_all(found.iter().map(|found| format!("{}: until {}", found.title(), found.expires))));
    }
}
