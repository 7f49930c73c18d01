//! Certificates that have ended, or soon will.

use super::Check;
use crate::finding::{Finding, Fix, Remedy};
use crate::{Case, Report, Subject};

pub const CHECK: Check = Check { ids: &["certificate-expired", "certificate-expiring"], run };

fn run(case: &Case, report: &mut Report) {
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
