//! A stream of messages, each after its length in four bytes. Snapshots' files are such streams.

use std::io::{self, BufRead, Read, Write};

use prost::Message;

/// Far more than etcd takes, so only a damaged stream has such a length.
const LONGEST: u32 = 64 << 20;

pub fn write(to: &mut impl Write, record: &impl Message) -> io::Result<()> {
    let bytes = record.encode_to_vec();
    to.write_all(&(bytes.len() as u32).to_be_bytes()).and_then(|()| to.write_all(&bytes))
}

/// `None` at the end. A record that is cut short is an error.
pub fn read<T: Message + Default>(from: &mut impl BufRead) -> io::Result<Option<T>> {
    if from.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let length = u32::from_be_bytes(read_array(from)?);
    if length > LONGEST {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a record has an impossible length"));
    }
    let mut bytes = vec![0; length as usize];
    from.read_exact(&mut bytes)?;
    Ok(Some(T::decode(bytes.as_slice())?))
}

pub fn read_array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}
