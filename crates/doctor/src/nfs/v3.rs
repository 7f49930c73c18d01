//! NFS 3 and its MOUNT protocol (RFC 1813).

use std::io::{ErrorKind, Result};
use std::net::IpAddr;

use kw_agent::rpc::{self, Connection, opaque};

use super::{Access, NO_SUCH_FILE, WRITING};

const MNT: u32 = 1;
const ACCESS: u32 = 4;
const REMOVE: u32 = 12;

pub fn access(nfs: &mut Connection, server: IpAddr, path: &str) -> Result<Access> {
    let mountd = rpc::find(server, rpc::MOUNT)?.ok_or(ErrorKind::NotFound)?;
    let mut mounted = Connection::as_root(mountd)?.call(rpc::MOUNT, MNT, &opaque(path.as_bytes()))?;
    let handle = match mounted.number()? {
        0 => opaque(&mounted.bytes()?),
        status => return Access::of_lookup(status),
    };
    let mut access = nfs.call(rpc::NFS, ACCESS, &[&handle[..], &[WRITING]].concat())?;
    match access.number()? {
        0 if access.last()? & WRITING != 0 => Ok(Access::Writable),
        0 => Ok(Access::of_removal(nfs.call(rpc::NFS, REMOVE, &[handle, opaque(NO_SUCH_FILE)].concat())?.number()?)),
        status => Access::of_lookup(status),
    }
}
