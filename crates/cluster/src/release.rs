//! How Kubernetes' minors differ. Nothing else compares a version with a number.

use kw_spec::Version;
use time::{Date, Month, OffsetDateTime};

#[derive(Debug, Clone, Copy)]
pub struct Release {
    minor: u16,
    pub kubeadm_api: KubeadmApi,
    /// What marks a control plane, after `node-role.kubernetes.io/`.
    pub labels: &'static [&'static str],
    pub taints: &'static [&'static str],
    /// Whether `kubeadm init` has the phase `show-join-command`.
    pub has_join_phase: bool,
    /// The flag with which a stopping API server ends its watches. Without one it lingers until it is killed.
    pub quick_stop: Option<(&'static str, &'static str)>,
    /// The year and month of its last patches.
    ends: (i32, u8),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KubeadmApi {
    V1beta2,
    V1beta3,
    /// Flags are a list and no longer a map. Keys can be ECDSA, and CoreDNS can be left out.
    V1beta4,
}

use KubeadmApi::{V1beta2, V1beta3, V1beta4};

const OLD: &[&str] = &["master"];
const BOTH: &[&str] = &["master", "control-plane"];
const NEW: &[&str] = &["control-plane"];
const RETRY: Option<(&str, &str)> = Some(("shutdown-send-retry-after", "true"));
const GRACE: Option<(&str, &str)> = Some(("shutdown-watch-termination-grace-period", "1s"));

#[rustfmt::skip]
const TABLE: [Release; 14] = [
    //  minor, kubeadm, labels, taints, join phase, quick stop, end of life
    row(21, V1beta2, BOTH, OLD,  false, None,  (2022, 6)),
    row(22, V1beta3, BOTH, OLD,  false, None,  (2022, 10)),
    row(23, V1beta3, BOTH, OLD,  false, RETRY, (2023, 2)),
    row(24, V1beta3, NEW,  BOTH, false, RETRY, (2023, 7)),
    row(25, V1beta3, NEW,  NEW,  false, RETRY, (2023, 10)),
    row(26, V1beta3, NEW,  NEW,  true,  RETRY, (2024, 2)),
    row(27, V1beta3, NEW,  NEW,  true,  GRACE, (2024, 7)),
    row(28, V1beta3, NEW,  NEW,  true,  GRACE, (2024, 10)),
    row(29, V1beta3, NEW,  NEW,  true,  GRACE, (2025, 2)),
    row(30, V1beta3, NEW,  NEW,  true,  GRACE, (2025, 7)),
    row(31, V1beta4, NEW,  NEW,  true,  GRACE, (2025, 11)),
    row(32, V1beta4, NEW,  NEW,  true,  GRACE, (2026, 2)),
    row(33, V1beta4, NEW,  NEW,  true,  GRACE, (2026, 6)),
    row(34, V1beta4, NEW,  NEW,  true,  GRACE, (2026, 10)),
];

const fn row(
    minor: u16,
    kubeadm_api: KubeadmApi,
    labels: &'static [&'static str],
    taints: &'static [&'static str],
    has_join_phase: bool,
    quick_stop: Option<(&'static str, &'static str)>,
    ends: (i32, u8),
) -> Release {
    Release { minor, kubeadm_api, labels, taints, has_join_phase, quick_stop, ends }
}

impl Release {
    /// A minor that is newer than the table gets its last row.
    pub fn of(version: Version) -> Self {
        *TABLE.iter().rfind(|release| release.minor <= version.minor).unwrap_or(&TABLE[0])
    }
}

impl KubeadmApi {
    pub fn name(self) -> String {
        format!("kubeadm.k8s.io/{self:?}").to_lowercase()
    }
}

/// Before this, CRI-O cannot do without the file by which it notices an upgrade.
pub const CRIO_WITHOUT_VERSION_FILE: Version = Version::new(1, 24, 5);

/// A warning, for a version that gets no more fixes.
pub fn end_of_life(version: Version) -> Option<String> {
    end_of_life_on(version, OffsetDateTime::now_utc().date())
}

fn end_of_life_on(version: Version, today: Date) -> Option<String> {
    let Release { minor, ends: (year, month), .. } = Release::of(version);
    let name = Month::try_from(month).ok()?;
    (minor == version.minor && (today.year(), today.month().into()) > (year, month)).then(|| {
        format!("Kubernetes {} reached its end of life in {name} {year}, and gets no security fixes", version.line())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_has_every_minor_that_can_be_had() {
        for version in kw_packages::Upstream::builtin().kubernetes_versions() {
            assert_eq!(Release::of(version).minor, version.minor);
        }
    }

    #[test]
    fn the_warning_starts_after_the_last_month() {
        let on =
            |month, day| end_of_life_on(Version::new(1, 33, 4), Date::from_calendar_date(2026, month, day).unwrap());
        assert_eq!(on(Month::June, 30), None);
        assert!(on(Month::July, 1).unwrap().contains("1.33 reached its end of life in June 2026"));
    }
}
