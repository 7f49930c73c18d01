//! The few ONC RPC calls (RFC 5531) that show whether a server is there, and what it exports.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(8);
const MAX_REPLY_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Program {
    number: u32,
    version: u32,
}

const PORTMAP: Program = Program { number: 100_000, version: 2 };
const MOUNT: Program = Program { number: 100_005, version: 3 };
pub const NFS: Program = Program { number: 100_003, version: 3 };
pub const STATD: Program = Program { number: 100_024, version: 1 };

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Export {
    pub path: String,
    /// None stands for everyone.
    pub clients: Vec<String>,
}

/// What is left of a reply.
struct Words(io::Cursor<Vec<u8>>);

impl Words {
    fn number(&mut self) -> io::Result<u32> {
        let mut bytes = [0; 4];
        self.0.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
    }

    fn text(&mut self) -> io::Result<String> {
        let (size, mut bytes) = (u64::from(self.number()?), Vec::new());
        if (&mut self.0).take(size.next_multiple_of(4)).read_to_end(&mut bytes)? < size as usize {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(String::from_utf8_lossy(&bytes[..size as usize]).into_owned())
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
        if denied != 0 || self.text().and_then(|_verifier| self.number())? != 0 {
            return Err(ErrorKind::Unsupported.into());
        }
        Ok(self)
    }

    fn exports(mut self) -> io::Result<Vec<Export>> {
        self.list(|words| Ok(Export { path: words.text()?, clients: words.list(Self::text)? }))
    }
}

/// Returns our own address on that connection, and the whole reply.
fn call(to: SocketAddr, program: Program, procedure: u32, arguments: &[u32]) -> io::Result<(IpAddr, Words)> {
    const LAST: u32 = 1 << 31;
    let mut stream = TcpStream::connect_timeout(&to, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let words = [&[1, 0, 2, program.number, program.version, procedure, 0, 0, 0, 0], arguments].concat();
    let framed = [LAST | (4 * words.len() as u32)].into_iter().chain(words);
    stream.write_all(&framed.flat_map(u32::to_be_bytes).collect::<Vec<_>>())?;
    let (mut reply, mut mark) = (Vec::new(), [0; 4]);
    while u32::from_be_bytes(mark) & LAST == 0 {
        stream.read_exact(&mut mark).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "it takes the connection, and never answers"),
            _ => error,
        })?;
        let (start, size) = (reply.len(), (u32::from_be_bytes(mark) & !LAST) as usize);
        if start + size > MAX_REPLY_BYTES {
            return Err(io::Error::other("what answers there does not speak RPC"));
        }
        reply.resize(start + size, 0);
        stream.read_exact(&mut reply[start..])?;
    }
    Ok((stream.local_addr()?.ip(), Words(io::Cursor::new(reply))))
}

/// Any reply will do, even one that wants another version. Returns our own address, as the server sees it.
pub fn ping(to: SocketAddr, program: Program) -> io::Result<IpAddr> {
    call(to, program, 0, &[]).map(|(own, _)| own)
}

/// By asking rpcbind. `None` if it knows of no such program.
pub fn find(host: IpAddr, program: Program) -> io::Result<Option<SocketAddr>> {
    const GET_PORT: u32 = 3;
    const TCP: u32 = 6;
    let (_, reply) = call((host, 111).into(), PORTMAP, GET_PORT, &[program.number, program.version, TCP, 0])?;
    Ok(u16::try_from(reply.results()?.number()?).ok().filter(|port| *port != 0).map(|port| (host, port).into()))
}

/// `None` from a server that does not tell, as one with only NFS 4 does not.
pub fn exports(host: IpAddr) -> Option<Vec<Export>> {
    const EXPORT: u32 = 5;
    call(find(host, MOUNT).ok()??, MOUNT, EXPORT, &[]).ok()?.1.results().and_then(Words::exports).ok()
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
