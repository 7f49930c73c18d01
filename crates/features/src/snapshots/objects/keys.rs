//! Streams of etcd's keys.

use std::cmp::Ordering;
use std::fs::File;
use std::io::BufReader;

use itertools::Itertools;
use kw_agent::node::Stored;
use kw_agent::records;

use crate::prelude::*;
use crate::snapshots::reader::FromStart;

pub const PREFIX: &str = "/registry/";

pub fn unreadable(error: std::io::Error) -> Error {
    Error::Api { action: "compare the objects".to_owned(), said: error.to_string() }
}

/// Kubernetes' keys, without their prefix.
pub fn all(file: &File) -> impl Iterator<Item = Result<Stored>> {
    let mut reader = BufReader::with_capacity(64 << 10, FromStart::new(file));
    let all = std::iter::from_fn(move || records::read::<Stored>(&mut reader).map_err(unreadable).transpose());
    all.filter_map_ok(|stored| Some(Stored { key: stored.key.strip_prefix(PREFIX)?.to_owned(), ..stored }))
}

/// One key, with its value in the snapshot and in the cluster.
pub struct Pair {
    pub key: String,
    pub wanted: Option<Vec<u8>>,
    pub live: Option<Vec<u8>>,
    pub is_leased: bool,
}

pub fn pairs(wanted: &File, live: &File) -> impl Iterator<Item = Result<Pair>> {
    let both = all(wanted).merge_join_by(all(live), |wanted, live| match (wanted, live) {
        (Ok(wanted), Ok(live)) => wanted.key.cmp(&live.key),
        _ => Ordering::Equal,
    });
    both.map(|both| {
        let (wanted, live) = both.left_and_right();
        let both = [wanted.transpose()?, live.transpose()?];
        let key = both.iter().flatten().next().expect("one of the two has it").key.clone();
        let is_leased = both.iter().flatten().any(|own| own.lease != 0);
        let [wanted, live] = both.map(|own| own.map(|own| own.value));
        Ok(Pair { key, wanted, live, is_leased })
    })
}

/// The first part of a key, such as `pods`.
pub fn resource(key: &str) -> &str {
    key.split('/').next().unwrap_or_default()
}

/// What becomes of a key.
pub enum Fate {
    Stays,
    Goes,
    Holds(Vec<u8>),
    /// Watchers see the old object go first.
    StartsOver(Vec<u8>),
}
