//! JSON with a format version.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, FORMAT_VERSION, Result};

pub trait StoredState: Serialize {
    /// The oldest format whose readers would miss nothing of it.
    fn format_version(&self) -> u32;
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Versioned<T> {
    format_version: u32,
    #[serde(flatten)]
    content: T,
}

/// As JSON, with the format version.
pub fn encode<T: Serialize>(content: &T) -> Vec<u8> {
    encode_as(1, content)
}

pub fn encode_state(state: &impl StoredState) -> Vec<u8> {
    encode_as(state.format_version(), state)
}

fn encode_as(format_version: u32, content: &impl Serialize) -> Vec<u8> {
    let versioned = Versioned { format_version, content };
    let mut bytes = serde_json::to_vec_pretty(&versioned).expect("records are maps with text keys");
    bytes.push(b'\n');
    bytes
}

/// `path` is what errors call these bytes.
pub fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Header {
        format_version: u32,
    }

    let damaged = |error: serde_json::Error| Error::Damaged { path: path.to_owned(), reason: error.to_string() };
    let header: Header = serde_json::from_slice(bytes).map_err(damaged)?;
    if header.format_version > FORMAT_VERSION {
        return Err(Error::TooNew { path: path.to_owned(), found: header.format_version });
    }
    serde_json::from_slice(bytes).map_err(damaged)
}
