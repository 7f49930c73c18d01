//! Versions, and the ways to ask for one.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;
use crate::names::text_form;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub major: u16,
    pub minor: u16,
    pub patch: u16,
    stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Stage {
    Alpha(u16),
    Beta(u16),
    Candidate(u16),
    Release,
}

/// A version without its patch, such as 1.36.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Minor {
    major: u16,
    minor: u16,
}

/// A Kubernetes version as a user names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VersionRequest {
    Exact(Version),
    NewestOf(Minor),
}

/// How much of a cluster's version its file or its flags have said.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Precision {
    #[default]
    Exact,
    Minor,
    Unnamed,
}

impl Version {
    pub const fn new(major: u16, minor: u16, patch: u16) -> Self {
        Self { major, minor, patch, stage: Stage::Release }
    }

    /// How many minors this is past `earlier`.
    pub fn minors_past(self, earlier: Self) -> i32 {
        (i32::from(self.major) - i32::from(earlier.major)) * 1000 + i32::from(self.minor) - i32::from(earlier.minor)
    }

    pub fn line(self) -> Minor {
        Minor { major: self.major, minor: self.minor }
    }

    pub fn is_pre_release(self) -> bool {
        self.stage != Stage::Release
    }
}

impl Minor {
    pub fn first_patch(self) -> Version {
        Version::new(self.major, self.minor, 0)
    }
}

fn number(text: &str) -> Option<u16> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

fn numbers<const N: usize>(text: &str) -> Option<[u16; N]> {
    text.strip_prefix('v').unwrap_or(text).split('.').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn stage(text: &str) -> Option<Stage> {
    match text.split_once('.')? {
        ("alpha", count) => number(count).map(Stage::Alpha),
        ("beta", count) => number(count).map(Stage::Beta),
        ("rc", count) => number(count).map(Stage::Candidate),
        _ => None,
    }
}

impl FromStr for Version {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (release, stage) =
            text.split_once('-').map_or((text, Some(Stage::Release)), |(release, rest)| (release, stage(rest)));
        match (numbers(release), stage) {
            (Some([major, minor, patch]), Some(stage)) => Ok(Self { major, minor, patch, stage }),
            _ => Err(Invalid::new("Kubernetes version", text, "write three numbers, such as 1.36.5")),
        }
    }
}

impl FromStr for Minor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid::new("minor version", text, "write two numbers, such as 1.36");
        numbers(text).map(|[major, minor]| Self { major, minor }).ok_or_else(invalid)
    }
}

impl FromStr for VersionRequest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let rule = "write a minor version, such as 1.36, or a release, such as 1.36.5 or 1.37.0-rc.1";
        let parsed = text.parse().map(Self::Exact).or_else(|_| text.parse().map(Self::NewestOf));
        parsed.map_err(|_| Invalid::new("Kubernetes version", text, rule))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.line(), self.patch)?;
        match self.stage {
            Stage::Alpha(count) => write!(f, "-alpha.{count}"),
            Stage::Beta(count) => write!(f, "-beta.{count}"),
            Stage::Candidate(count) => write!(f, "-rc.{count}"),
            Stage::Release => Ok(()),
        }
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl fmt::Display for VersionRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(version) => version.fmt(f),
            Self::NewestOf(minor) => minor.fmt(f),
        }
    }
}

impl From<Version> for VersionRequest {
    fn from(version: Version) -> Self {
        Self::Exact(version)
    }
}

impl VersionRequest {
    pub fn line(self) -> Minor {
        match self {
            Self::Exact(version) => version.line(),
            Self::NewestOf(minor) => minor,
        }
    }
}

text_form!(Version);
text_form!(Minor);
text_form!(VersionRequest);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn pre_releases_come_before_their_release() {
        let texts = ["1.36.10", "1.37.0-alpha.2", "1.37.0-alpha.10", "1.37.0-beta.0", "1.37.0-rc.1", "1.37.0"];
        assert!(texts.map(|text| text.parse::<Version>().unwrap()).is_sorted_by(|one, next| one < next));
    }

    #[test]
    fn what_is_no_version_is_refused() {
        for text in ["", "1", "1.", "1.36.", "1.36-rc.1", "1.36.0-rc", "1.36.0-gke.1", "1.36.x", "+1.36", "latest"] {
            assert!(text.parse::<VersionRequest>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_request_is_written_as_it_was_read(
            text in r"v?[1-9]\.[1-9][0-9]?(\.[0-9](-(alpha|beta|rc)\.[0-9])?)?",
        ) {
            prop_assert_eq!(text.parse::<VersionRequest>().unwrap().to_string(), text.trim_start_matches('v'));
        }
    }
}
