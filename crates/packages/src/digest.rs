//! SHA-256, by which the cache names everything.

use std::fmt;
use std::io::{self, Read};
use std::path::Path;

use digest_io::IoWrapper;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest of a value's JSON form.
    pub fn of_value(value: &impl Serialize) -> Self {
        Self::of(serde_json::to_vec(value).expect("maps with text keys always serialize"))
    }

    pub fn of_file(path: &Path) -> io::Result<Self> {
        Self::of_reader(std::fs::File::open(path)?)
    }

    pub(crate) fn of_reader(reader: impl Read) -> io::Result<Self> {
        let mut hasher = IoWrapper(Sha256::new());
        io::copy(&mut io::BufReader::with_capacity(1 << 20, reader), &mut hasher).map(|_| Self::so_far(&hasher.0))
    }

    /// The digest of the bytes that `hasher` has seen.
    pub(crate) fn so_far(hasher: &Sha256) -> Self {
        Self(hasher.clone().finalize().into())
    }

    /// Parses OCI's form, `sha256:…`.
    pub(crate) fn from_oci(text: impl AsRef<str>) -> Option<Self> {
        text.as_ref().strip_prefix("sha256:")?.to_owned().try_into().ok()
    }

    /// The first 12 hexadecimal digits.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl TryFrom<String> for Digest {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}
