//! Asking an NFS server what a mount would find, without mounting. These calls block.

mod v3;
mod v4;

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use kw_agent::Share;
use kw_agent::rpc::{self, Connection, Export};

const PORT: u16 = 2049;
/// The rights to modify and to extend, in both versions.
const WRITING: u32 = 0x4 | 0x8;
/// Removing a file that does not exist changes nothing, and the error tells a read-only export from a squashed root.
const NO_SUCH_FILE: &[u8] = b".kubewright-doctor-no-such-file-5f0c1e";

#[derive(Debug)]
pub struct ShareStatus {
    pub share: Share,
    pub server: Result<Server, Unreachable>,
    /// Where this machine has it mounted, with a handle that the server no longer knows.
    pub stale_mounts: Vec<String>,
}

#[derive(Debug)]
pub enum Unreachable {
    NoSuchName(String),
    Refused(SocketAddr),
    NoAnswer(String),
}

#[derive(Debug)]
pub struct Server {
    /// This machine's address, as the server sees it.
    pub local_address: IpAddr,
    pub versions: Vec<&'static str>,
    /// Only NFS 3 lists them.
    pub exports: Option<Vec<Export>>,
    pub by_v3: Option<Access>,
    pub by_v4: Option<Access>,
    pub has_statd: bool,
    pub statd_runs_here: bool,
    /// Most exports take only calls from a port below 1024.
    pub from_reserved_port: bool,
}

/// What root finds at the share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Missing,
    Refused,
    Writable,
    ReadOnly,
    /// The export takes writes, but not root's.
    RootSquashed,
    /// Read-only or root-squashed: the server does not say which.
    Unwritable,
}

impl Access {
    pub fn is_mountable(self) -> bool {
        !matches!(self, Self::Missing | Self::Refused)
    }

    /// The statuses that matter have the same numbers in both versions.
    fn of_lookup(status: u32) -> std::io::Result<Self> {
        match status {
            2 | 20 => Ok(Self::Missing),
            1 | 13 | 10016 => Ok(Self::Refused),
            _ => Err(std::io::Error::other(format!("NFS status {status}"))),
        }
    }

    fn of_removal(status: u32) -> Self {
        match status {
            30 => Self::ReadOnly,
            1 | 2 | 13 => Self::RootSquashed,
            _ => Self::Unwritable,
        }
    }
}

pub fn inspect(share: Share) -> ShareStatus {
    ShareStatus { server: ask(&share), stale_mounts: stale_mounts(&share), share }
}

fn ask(share: &Share) -> Result<Server, Unreachable> {
    let found =
        (share.server.as_str(), PORT).to_socket_addrs().map_err(|error| Unreachable::NoSuchName(error.to_string()))?;
    let address =
        found.min_by_key(SocketAddr::is_ipv6).ok_or(Unreachable::NoSuchName("it has no address".to_owned()))?;
    let unreachable = |error: std::io::Error| match error.kind() {
        ErrorKind::ConnectionRefused => Unreachable::Refused(address),
        _ => Unreachable::NoAnswer(format!("{address}: {error}")),
    };
    let local_address = rpc::ping(address, rpc::NFS).map_err(unreachable)?;
    let mut connection = Connection::as_root(address).map_err(unreachable)?;
    let (has_v3, minors) = (connection.call(rpc::NFS, 0, &[]).is_ok(), v4::minors(&mut connection));
    let exports = has_v3.then(|| rpc::exports(address.ip())).flatten();
    let versions = minors.iter().map(|minor| ["4.0", "4.1", "4.2"][*minor as usize]);
    Ok(Server {
        local_address,
        versions: versions.chain(has_v3.then_some("3")).collect(),
        by_v3: exports.as_ref().and_then(|_| v3::access(&mut connection, address.ip(), &share.path).ok()),
        by_v4: minors.last().and_then(|minor| v4::access(&mut connection, *minor, &share.path).ok()),
        has_statd: exports.is_some() && rpc::has_statd(address.ip()),
        statd_runs_here: rpc::has_statd(Ipv4Addr::LOCALHOST.into()),
        from_reserved_port: connection.is_reserved(),
        exports,
    })
}

fn stale_mounts(share: &Share) -> Vec<String> {
    let table = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let is_stale = |path: &String| {
        // A hard mount of a server that is down never answers.
        let ((sender, answer), path) = (std::sync::mpsc::channel(), path.clone());
        std::thread::spawn(move || sender.send(std::fs::read_dir(path).map(drop)));
        let answer = answer.recv_timeout(Duration::from_secs(2));
        answer.is_ok_and(|listed| listed.is_err_and(|error| error.kind() == ErrorKind::StaleNetworkFileHandle))
    };
    let target = |line: &str| {
        let mut words = line.split(' ').map(|word| word.replace("\\040", " "));
        words.next()?.parse::<Share>().ok().filter(|source| source == share).and(words.next())
    };
    table.lines().filter_map(target).filter(is_stale).collect()
}
