//! NFS 4 (RFC 7530), and the session that it needs from 4.1 (RFC 8881).

use std::io::{Error, ErrorKind, Result};

use kw_agent::rpc::{self, Connection, Words, opaque};

use super::{Access, NO_SUCH_FILE, WRITING};

const ACCESS: u32 = 3;
const LOOKUP: u32 = 15;
const PUT_ROOT: u32 = 24;
const REMOVE: u32 = 28;
const EXCHANGE_ID: u32 = 42;
const CREATE_SESSION: u32 = 43;
const DESTROY_SESSION: u32 = 44;
const SEQUENCE: u32 = 53;
const DESTROY_CLIENT: u32 = 57;
const OTHER_MINOR: u32 = 10021;

/// The status of the first operation that failed, and the operations' results.
fn compound(connection: &mut Connection, minor: u32, operations: &[Vec<u32>]) -> Result<(u32, Words)> {
    let mut reply =
        connection.call(rpc::NFS_4, 1, &[&[0, minor, operations.len() as u32], &operations.concat()[..]].concat())?;
    let (status, _tag, _count) = (reply.number()?, reply.bytes()?, reply.number()?);
    Ok((status, reply))
}

/// The first words of the result of an operation that stands alone.
fn alone<const N: usize>(connection: &mut Connection, minor: u32, operation: Vec<u32>) -> Result<[u32; N]> {
    let (status, mut reply) = compound(connection, minor, &[operation])?;
    if status != 0 {
        return Err(Error::other(format!("NFS status {status}")));
    }
    let words = (0..N + 2).map(|_| reply.number()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| words[index + 2]))
}

/// The minor versions that the server has, the newest first.
pub fn minors(connection: &mut Connection) -> Vec<u32> {
    if connection.call(rpc::NFS_4, 0, &[]).is_err() {
        return Vec::new();
    }
    // A server may reject an unknown client before it looks at the version.
    let mut has = |minor| {
        compound(connection, minor, &[])
            .map_or_else(|error| error.kind() == ErrorKind::PermissionDenied, |reply| reply.0 != OTHER_MINOR)
    };
    (0..=2).rev().filter(|minor| has(*minor)).collect()
}

pub fn access(connection: &mut Connection, minor: u32, path: &str) -> Result<Access> {
    let access = if minor == 0 { walk(connection, minor, None, path) } else { in_session(connection, minor, path) };
    access.or_else(|error| if error.kind() == ErrorKind::PermissionDenied { Ok(Access::Refused) } else { Err(error) })
}

fn in_session(connection: &mut Connection, minor: u32, path: &str) -> Result<Access> {
    let owner = format!("kubewright doctor {}", time::OffsetDateTime::now_utc().unix_timestamp_nanos());
    let [high, low, sequence_id] =
        alone(connection, minor, [vec![EXCHANGE_ID, 0, 1], opaque(owner.as_bytes()), vec![0; 3]].concat())?;
    let channel = [0, 8192, 8192, 1024, 32, 1, 0];
    let request = [&[CREATE_SESSION, high, low, sequence_id, 0][..], &channel, &channel, &[0, 1, 0]].concat();
    let access = alone::<4>(connection, minor, request).and_then(|session| {
        let access = walk(connection, minor, Some(session), path);
        let _ = alone::<0>(connection, minor, [&[DESTROY_SESSION][..], &session].concat());
        access
    });
    let _ = alone::<0>(connection, minor, vec![DESTROY_CLIENT, high, low]);
    access
}

fn walk(connection: &mut Connection, minor: u32, session: Option<[u32; 4]>, path: &str) -> Result<Access> {
    let mut at_share = |sequence_id: u32, last: Vec<u32>| {
        let sequence = session.map(|session| [&[SEQUENCE][..], &session, &[sequence_id, 0, 0, 0]].concat());
        let names = path.split('/').filter(|name| !name.is_empty());
        let lookups = names.map(|name| [vec![LOOKUP], opaque(name.as_bytes())].concat());
        let operations = sequence.into_iter().chain([vec![PUT_ROOT]]).chain(lookups).chain([last]);
        compound(connection, minor, &Vec::from_iter(operations))
    };
    match at_share(1, vec![ACCESS, WRITING])? {
        (0, reply) if reply.last()? & WRITING != 0 => Ok(Access::Writable),
        (0, _) => Ok(Access::of_removal(at_share(2, [vec![REMOVE], opaque(NO_SUCH_FILE)].concat())?.0)),
        (status, _) => Access::of_lookup(status),
    }
}
