//! ONC RPC (RFC 5531), and the calls that show whether an NFS server is there, and what it exports.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::{Duration, UNIX_EPOCH};

use ipnet::IpNet;
use socket2::{Domain, Socket, Type};

const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_REPLY_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Program {
    number: u32,
    version: u32,
}

const PORTMAP: Program = Program { number: 100_000, version: 2 };
pub const MOUNT: Program = Program { number: 100_005, version: 3 };
pub const NFS: Program = Program { number: 100_003, version: 3 };
pub const NFS_4: Program = Program { version: 4, ..NFS };
pub const STATD: Program = Program { number: 100_024, version: 1 };

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Export {
    pub path: String,
    /// None stands for everyone.
    pub clients: Vec<String>,
}

impl Export {
    pub fn is_closed_to(&self, own: IpAddr) -> bool {
        !self.clients.is_empty() && self.clients.iter().all(|client| excludes(client, own))
    }
}

/// Whether an entry of an export's list surely leaves `own` out. Names and netgroups are the server's to resolve.
fn excludes(client: &str, own: IpAddr) -> bool {
    let (address, mask) = client.split_once('/').unwrap_or((client, ""));
    let masked = || IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok();
    let single = || client.parse::<IpAddr>().ok().map(IpNet::from);
    client.parse::<IpNet>().ok().or_else(masked).or_else(single).is_some_and(|network| !network.contains(&own))
}

/// Bytes as an argument.
pub fn opaque(bytes: &[u8]) -> Vec<u32> {
    let word = |part: &[u8]| u32::from_be_bytes(std::array::from_fn(|index| part.get(index).copied().unwrap_or(0)));
    [bytes.len() as u32].into_iter().chain(bytes.chunks(4).map(word)).collect()
}

/// What is left of a reply.
pub struct Words(io::Cursor<Vec<u8>>);

impl Words {
    pub fn number(&mut self) -> io::Result<u32> {
        let mut bytes = [0; 4];
        self.0.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
    }

    pub fn last(&self) -> io::Result<u32> {
        self.0.get_ref().last_chunk().map(|bytes| u32::from_be_bytes(*bytes)).ok_or(ErrorKind::UnexpectedEof.into())
    }

    pub fn bytes(&mut self) -> io::Result<Vec<u8>> {
        let (size, mut bytes) = (u64::from(self.number()?), Vec::new());
        if (&mut self.0).take(size.next_multiple_of(4)).read_to_end(&mut bytes)? < size as usize {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        bytes.truncate(size as usize);
        Ok(bytes)
    }

    fn text(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    fn list<T>(&mut self, entry: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        let mut all = Vec::new();
        while self.number()? != 0 {
            all.push(entry(self)?);
        }
        Ok(all)
    }

    /// Passes over the header of a reply, which must say that the call was carried out.
    fn results(mut self) -> io::Result<Self> {
        let [_id, _kind, denied, _flavour] = [self.number()?, self.number()?, self.number()?, self.number()?];
        if denied != 0 {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let (_verifier, status) = (self.bytes()?, self.number()?);
        if status == 0 { Ok(self) } else { Err(ErrorKind::Unsupported.into()) }
    }

    fn exports(mut self) -> io::Result<Vec<Export>> {
        self.list(|words| Ok(Export { path: words.text()?, clients: words.list(Self::text)? }))
    }
}

pub struct Connection {
    stream: TcpStream,
    credential: &'static [u32],
    /// Of the last call. A server answers one that it has seen before from memory.
    id: u32,
}

impl Connection {
    fn new(stream: TcpStream, credential: &'static [u32]) -> io::Result<Self> {
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(Self { stream, credential, id: UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u32 })
    }

    fn as_nobody(to: SocketAddr) -> io::Result<Self> {
        Self::new(TcpStream::connect_timeout(&to, TIMEOUT)?, &[0, 0])
    }

    /// As the kernel's client calls for root: as user 0, and from a port below 1024 if this process may have one.
    pub fn as_root(to: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
        let any: IpAddr = if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        (665..1024).any(|port| socket.bind(&SocketAddr::new(any, port).into()).is_ok());
        socket.connect_timeout(&to.into(), TIMEOUT)?;
        Self::new(socket.into(), &[1, 20, 0, 0, 0, 0, 0])
    }

    pub fn is_reserved(&self) -> bool {
        self.stream.local_addr().is_ok_and(|own| own.port() < 1024)
    }

    pub fn call(&mut self, program: Program, procedure: u32, arguments: &[u32]) -> io::Result<Words> {
        self.exchange(program, procedure, arguments)?.results()
    }

    /// Returns the whole reply.
    fn exchange(&mut self, program: Program, procedure: u32, arguments: &[u32]) -> io::Result<Words> {
        const LAST: u32 = 1 << 31;
        self.id = self.id.wrapping_add(1);
        let words = [&[self.id, 0, 2, program.number, program.version, procedure], self.credential, &[0, 0], arguments]
            .concat();
        let framed = [LAST | (4 * words.len() as u32)].into_iter().chain(words);
        self.stream.write_all(&framed.flat_map(u32::to_be_bytes).collect::<Vec<_>>())?;
        let (mut reply, mut mark) = (Vec::new(), [0; 4]);
        while u32::from_be_bytes(mark) & LAST == 0 {
            self.stream.read_exact(&mut mark).map_err(|error| match error.kind() {
                ErrorKind::WouldBlock => {
                    io::Error::new(ErrorKind::TimedOut, "it takes the connection, and never answers")
                }
                _ => error,
            })?;
            let (start, size) = (reply.len(), (u32::from_be_bytes(mark) & !LAST) as usize);
            if start + size > MAX_REPLY_BYTES || mark == [0; 4] {
                return Err(io::Error::other("what answers there does not speak RPC"));
            }
            reply.resize(start + size, 0);
            self.stream.read_exact(&mut reply[start..])?;
        }
        if !reply.starts_with(&self.id.to_be_bytes()) {
            return Err(io::Error::other("it answers another call"));
        }
        Ok(Words(io::Cursor::new(reply)))
    }
}

/// Any reply will do, even one that wants another version. Returns this client's address, as the server sees it.
pub fn ping(to: SocketAddr, program: Program) -> io::Result<IpAddr> {
    let mut connection = Connection::as_nobody(to)?;
    connection.exchange(program, 0, &[])?;
    Ok(connection.stream.local_addr()?.ip())
}

pub fn has_statd(host: IpAddr) -> bool {
    find(host, STATD).ok().flatten().is_some_and(|at| ping(at, STATD).is_ok())
}

/// By asking rpcbind. `None` if it knows of no such program.
pub fn find(host: IpAddr, program: Program) -> io::Result<Option<SocketAddr>> {
    const GET_PORT: u32 = 3;
    const TCP: u32 = 6;
    let mut rpcbind = Connection::as_nobody((host, 111).into())?;
    let mut reply = rpcbind.call(PORTMAP, GET_PORT, &[program.number, program.version, TCP, 0])?;
    Ok(u16::try_from(reply.number()?).ok().filter(|port| *port != 0).map(|port| (host, port).into()))
}

/// `None` from a server that does not tell, as one with only NFS 4 does not.
pub fn exports(host: IpAddr) -> Option<Vec<Export>> {
    const EXPORT: u32 = 5;
    Connection::as_nobody(find(host, MOUNT).ok()??).ok()?.call(MOUNT, EXPORT, &[]).and_then(Words::exports).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_exports_is_read_whole_or_not_at_all() {
        let reply = b"\0\0\0\x01\0\0\0\x05/data\0\0\0\0\0\0\x01\0\0\0\x01*\0\0\0\0\0\0\0\0\0\0\0";
        let read = |bytes: &[u8]| Words(io::Cursor::new(bytes.to_vec())).exports().ok();
        assert_eq!(read(reply), Some(vec![Export { path: "/data".into(), clients: vec!["*".into()] }]));
        assert!((0..reply.len()).all(|end| read(&reply[..end]).is_none()));
        assert_eq!(read(b"\0\0\0\x01\xff\xff\xff\xff"), None);
    }
}
