//! A Kubernetes version.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;
use crate::names::text_form;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub major: u16,
    pub minor: u16,
    pub patch: u16,
}

impl Version {
    pub const fn new(major: u16, minor: u16, patch: u16) -> Self {
        Self { major, minor, patch }
    }

    /// How many minors this is past `earlier`.
    pub fn minors_past(self, earlier: Self) -> i32 {
        (i32::from(self.major) - i32::from(earlier.major)) * 1000 + i32::from(self.minor) - i32::from(earlier.minor)
    }

    /// `1.34`.
    pub fn line(self) -> String {
        format!("{}.{}", self.major, self.minor)
    }
}

impl FromStr for Version {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = |part: &str| part.bytes().all(|b| b.is_ascii_digit()).then(|| part.parse().ok())?;
        let bare = text.strip_prefix('v').unwrap_or(text);
        match bare.split('.').map(number).collect::<Vec<_>>()[..] {
            [Some(major), Some(minor), Some(patch)] => Ok(Self::new(major, minor, patch)),
            _ => Err(Invalid::new("Kubernetes version", text, "write three numbers, such as 1.34.3")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

text_form!(Version);
