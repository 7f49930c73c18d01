//! What the projects themselves publish. Which of their releases go together is in `upstream.json`.

mod choice;
mod cni;
pub mod files;
mod kubernetes;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use kw_spec::{Minor, Version, VersionRequest};
use serde::Deserialize;
use time::{Date, OffsetDateTime};

use crate::{Digest, Error, Result};

pub use choice::{Choice, Wish};
pub use cni::{Manifest, Overlay, Project};

static TABLE: OnceLock<Upstream> = OnceLock::new();

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upstream {
    pub default: Minor,
    /// For each minor of etcd, the oldest patch that may go on to the next minor.
    etcd_upgrades_from: Vec<Version>,
    /// By program.
    addons: BTreeMap<String, Version>,
    /// Oldest first, and without gaps.
    lines: Vec<Line>,
    manifests: Vec<Manifest>,
}

/// One minor of Kubernetes, and what goes with it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    /// The newest known patch. Users can name any other.
    pub kubernetes: Version,
    end_of_life: LastMonth,
    pub etcd: Version,
    pub containerd: Version,
    pub coredns: Version,
    pub pause: String,
    pub cni_plugins: Version,
    pub crictl: Version,
    calico: Version,
    /// None before 1.23, whose CRI-O bundles have no published checksum.
    crio: Option<Version>,
}

/// The first day of the month of a minor's last patches, which is written as `2027-06`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct LastMonth(Date);

impl TryFrom<String> for LastMonth {
    type Error = time::error::Parse;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        Date::parse(&format!("{text}-01"), &time::format_description::well_known::Iso8601::DATE).map(Self)
    }
}

impl Upstream {
    pub fn table() -> &'static Self {
        TABLE
            .get_or_init(|| serde_json::from_str(include_str!("../../upstream.json")).expect("a test parses the table"))
    }

    /// Takes the table from a file, in place of the built-in one. It must come before any use of the table.
    pub fn replace_table(path: &Path) -> Result<()> {
        let bytes = kw_state::read_at_most(path, kw_spec::MAX_FILE_BYTES).map_err(Error::io("read", path))?;
        let parsed = kw_spec::yaml::Source::new(&path.display().to_string(), &bytes).and_then(|source| source.parse());
        let table: Self = parsed.map_err(|error| Error::unusable("KUBEWRIGHT_VERSIONS", error))?;
        table.check_lines().map_err(|reason| Error::unusable(path.display(), reason))?;
        TABLE.set(table).expect("the table has not been used yet");
        Ok(())
    }

    fn check_lines(&self) -> std::result::Result<(), String> {
        if !self.lines.is_sorted_by(|one, next| next.kubernetes.minors_past(one.kubernetes) == 1) {
            return Err("its lines must be one for each minor, oldest first".to_owned());
        }
        let is_no_tag = |line: &&Line| format!("pause:{}", line.pause).parse::<kw_spec::ImageName>().is_err();
        if let Some(line) = self.lines.iter().find(is_no_tag) {
            return Err(format!("{:?} is no tag of the pause image", line.pause));
        }
        self.own_line(self.default).map(drop).ok_or(format!("it has no line for its default, {}", self.default))
    }

    /// The newest known patch of each minor, oldest first.
    pub fn kubernetes_versions(&self) -> impl Iterator<Item = Version> {
        self.lines.iter().map(|line| line.kubernetes)
    }

    /// What a request means without asking upstream.
    pub fn newest_known(&self, request: VersionRequest) -> Version {
        match request {
            VersionRequest::Exact(version) => version,
            VersionRequest::NewestOf(minor) => self.own_line(minor).map_or(minor.first_patch(), |line| line.kubernetes),
        }
    }

    fn own_line(&self, minor: Minor) -> Option<&Line> {
        self.lines.iter().find(|line| line.kubernetes.line() == minor)
    }

    /// A minor that is newer than the table gets its last line.
    pub fn line(&self, version: Version) -> Result<&Line> {
        let is_fit = |line: &&Line| line.kubernetes.major == version.major && line.kubernetes.minor <= version.minor;
        self.lines.iter().rfind(is_fit).ok_or_else(|| {
            let [oldest, newest] = [0, self.lines.len() - 1].map(|index| self.lines[index].kubernetes.line());
            Error::UnknownVersion { version, oldest, newest }
        })
    }

    /// Refuses a version that this program cannot set up.
    pub fn check(&self, version: Version) -> Result<()> {
        self.line(version).map(drop)
    }

    /// A warning, for a version that is newer than the table.
    pub fn untried(&self, version: Version) -> Option<String> {
        let (wanted, last) = (version.line(), self.line(version).ok()?.kubernetes.line());
        (wanted != last).then(|| {
            format!(
                "Kubernetes {wanted} is newer than this kubewright, so it is set up as {last} is, which may not work"
            )
        })
    }

    /// A warning, for a version that gets no more fixes.
    pub fn end_of_life(&self, version: Version) -> Option<String> {
        self.end_of_life_on(version, OffsetDateTime::now_utc().date())
    }

    fn end_of_life_on(&self, version: Version, today: Date) -> Option<String> {
        let (line, LastMonth(last)) = (version.line(), &self.own_line(version.line())?.end_of_life);
        let (month, year) = (last.month(), last.year());
        (today.replace_day(1).ok()? > *last)
            .then(|| format!("Kubernetes {line} reached its end of life in {month} {year}, and gets no security fixes"))
    }

    /// The CRI-O that can be fetched for this Kubernetes. Their minors are released together.
    pub fn crio_for(&self, kubernetes: Version) -> Option<Version> {
        self.check(kubernetes).ok()?;
        self.own_line(kubernetes.line()).map_or(Some(kubernetes.line().first_patch()), |line| line.crio)
    }

    /// What etcd must run before it may go from `old` to `new`. `None` if it may go there now.
    pub fn etcd_waypoint(&self, old: Version, new: Version) -> Option<Version> {
        let least = self.etcd_upgrades_from.iter().find(|least| least.line() == old.line());
        match new.minors_past(old) {
            ..=0 => None,
            _ if least.is_some_and(|least| old < *least) => least.copied(),
            1 => None,
            _ => Some(Version::new(old.major, old.minor + 1, 0)),
        }
    }

    pub(crate) fn addon(&self, program: &str) -> Option<Version> {
        self.addons.get(program).copied()
    }

    /// A digest of the component versions that go into a package set of this minor.
    pub(crate) fn choices(&self, version: Version) -> Result<Digest> {
        let Line { etcd, containerd, coredns, pause, cni_plugins, crictl, .. } = self.line(version)?;
        Ok(Digest::of_value(&(etcd, containerd, coredns, pause, cni_plugins, crictl)))
    }
}

#[cfg(test)]
mod tests {
    use time::Month;

    use super::*;

    #[test]
    fn every_line_leads_to_the_next() {
        let table = Upstream::table();
        table.check_lines().unwrap();
        for (one, next) in table.lines.iter().zip(&table.lines[1..]) {
            assert_eq!(table.etcd_waypoint(one.etcd, next.etcd), None, "{}", next.kubernetes);
            assert!(one.etcd <= next.etcd && one.containerd <= next.containerd && one.coredns <= next.coredns);
            // From 1.36, kubeadm writes flags that etcd 3.5 lacks.
            assert!(next.kubernetes.minor < 36 || next.etcd.minor > 5);
        }
    }

    #[test]
    fn the_warning_starts_after_the_last_month() {
        let on = |month, day| {
            Upstream::table()
                .end_of_life_on(Version::new(1, 33, 4), Date::from_calendar_date(2026, month, day).unwrap())
        };
        assert_eq!(on(Month::June, 30), None);
        assert!(on(Month::July, 1).unwrap().contains("1.33 reached its end of life in June 2026"));
    }

    #[test]
    fn a_newer_minor_gets_the_last_line_and_a_warning() {
        let (table, newer) = (Upstream::table(), Version::new(1, 99, 2));
        let last = table.kubernetes_versions().last().unwrap();
        assert_eq!(table.line(newer).unwrap().kubernetes, last);
        assert_eq!((table.crio_for(newer), table.end_of_life(newer)), (Some(Version::new(1, 99, 0)), None));
        assert!(table.untried(newer).is_some() && table.untried(last).is_none());
        assert!(table.check(Version::new(1, 20, 15)).is_err() && table.check(Version::new(2, 36, 0)).is_err());
    }
}
