//! A gRPC server on a Unix socket, for calls of one message each way.

use std::convert::Infallible;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::{AsciiSet, CONTROLS};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixListener;

const MAX_MESSAGE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    AlreadyExists = 6,
    Aborted = 10,
    Unimplemented = 12,
    /// Nomad and the kubelet show this one's words, and add no guess of their own.
    Unknown = 2,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status(pub Code, pub String);

pub type Answer<T> = std::result::Result<T, Status>;

impl Status {
    pub fn invalid(words: impl Into<String>) -> Self {
        Self(Code::InvalidArgument, words.into())
    }
}

impl From<anyhow::Error> for Status {
    fn from(error: anyhow::Error) -> Self {
        Self(Code::Unknown, format!("{error:#}"))
    }
}

pub fn listen(socket: &Path) -> Result<UnixListener> {
    if socket.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
        std::fs::remove_file(socket)?;
    }
    UnixListener::bind(socket).with_context(|| format!("could not listen on {}", socket.display()))
}

/// `handle` gets a method's path and its message.
pub async fn serve<F>(
    listener: UnixListener,
    handle: impl Fn(String, Bytes) -> F + Clone + Send + Sync + 'static,
) -> Result<()>
where
    F: Future<Output = Answer<Vec<u8>>> + Send + 'static,
{
    loop {
        let ((from_client, to_client), (near, far)) =
            (listener.accept().await?.0.into_split(), tokio::io::duplex(64 << 10));
        tokio::spawn(async move {
            let mut far = far;
            let _ = mend_authorities(from_client, &mut far).await;
            far.shutdown().await
        });
        let handle = handle.clone();
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let handle = handle.clone();
            async move {
                let method = request.uri().path().to_owned();
                let answer = match Limited::new(request.into_body(), MAX_MESSAGE_BYTES).collect().await {
                    Ok(body) => match body.to_bytes() {
                        framed if framed.len() >= 5 && framed[0] == 0 => {
                            handle(method.clone(), framed.slice(5..)).await
                        }
                        _ => Err(Status(Code::Unimplemented, "the message is missing, or compressed".to_owned())),
                    },
                    Err(error) => Err(Status::invalid(error.to_string())),
                };
                Ok::<_, Infallible>(respond(answer.inspect_err(|Status(_, words)| tracing::warn!("{method}: {words}"))))
            }
        });
        let connection = TokioIo::new(tokio::io::join(near, to_client));
        tokio::spawn(
            hyper::server::conn::http2::Builder::new(TokioExecutor::new()).serve_connection(connection, service),
        );
    }
}

fn respond(answer: Answer<Vec<u8>>) -> Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let (data, code, words) = match answer {
        Ok(message) => (Some([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()), 0, String::new()),
        Err(Status(code, words)) => (None, code as u32, words),
    };
    let words = percent_encoding::utf8_percent_encode(words.trim(), ESCAPED).to_string();
    let mut outcome = HeaderMap::new();
    outcome.insert("grpc-status", code.into());
    outcome.insert("grpc-message", words.try_into().expect("it is printable ASCII now"));
    let frames = data.map(|data| Frame::data(data.into())).into_iter().chain([Frame::trailers(outcome)]);
    let mut response = Response::new(StreamBody::new(futures::stream::iter(frames.map(Ok))));
    response.headers_mut().insert("content-type", HeaderValue::from_static("application/grpc"));
    response
}

/// Copies HTTP/2, without its requests' `:authority`. Kubelets before 1.27, among others, put the socket's path there,
/// and hyper refuses such a request.
async fn mend_authorities(mut from: impl AsyncRead + Unpin, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    let [headers, continuation] = [1, 9];
    let [end_stream, end_headers, padded, priority] = [1, 4, 8, 32];
    let malformed = || io::Error::from(io::ErrorKind::InvalidData);
    let (mut decoder, mut block, mut ends_stream) = (loona_hpack::Decoder::new(), Vec::new(), 0);
    let mut preface = [0; 24];
    from.read_exact(&mut preface).await?;
    to.write_all(&preface).await?;
    loop {
        let mut head = [0; 9];
        from.read_exact(&mut head).await?;
        let (size, kind, flags) = (u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize, head[3], head[4]);
        let mut payload =
            vec![0; Some(size).filter(|size| size + block.len() <= MAX_MESSAGE_BYTES).ok_or_else(malformed)?];
        from.read_exact(&mut payload).await?;
        if kind == headers {
            let padding = payload.first().filter(|_| flags & padded != 0).map(|length| usize::from(*length));
            let start = padding.map_or(0, |_| 1) + if flags & priority != 0 { 5 } else { 0 };
            block = payload.get(start..size.saturating_sub(padding.unwrap_or(0))).ok_or_else(malformed)?.to_vec();
            ends_stream = flags & end_stream;
        } else if kind == continuation {
            block.append(&mut payload);
        }
        if kind == headers || kind == continuation {
            if flags & end_headers == 0 {
                continue;
            }
            let fields = decoder.decode(&std::mem::take(&mut block)).map_err(|_| malformed())?;
            payload.clear();
            // Each as a literal that enters no table.
            for (name, value) in fields {
                let value = if name == b":authority" { b"localhost".to_vec() } else { value };
                payload.push(0);
                for text in [name, value] {
                    payload.extend(loona_hpack::encoder::encode_integer(text.len(), 7).into_iter().chain(text));
                }
            }
            head[..3].copy_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
            (head[3], head[4]) = (headers, ends_stream | end_headers);
        }
        to.write_all(&[&head[..], &payload].concat()).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_sockets_path_is_taken_as_an_authority() {
        let folder = tempfile::tempdir().unwrap();
        let (socket, (heard, mut calls)) = (folder.path().join("s"), tokio::sync::mpsc::unbounded_channel());
        tokio::spawn(serve(listen(&socket).unwrap(), move |method, message| {
            heard.send((method, message)).unwrap();
            std::future::ready(Ok(Vec::new()))
        }));
        let frame = |kind, flags, stream, payload: &[u8]| {
            [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
        };
        let fields = [
            (":method", "POST"),
            (":scheme", "http"),
            (":path", "/a.B/C"),
            (":authority", "/csi/csi.sock"),
            ("te", "trailers"),
        ];
        let (mut encoder, mut client) =
            (loona_hpack::Encoder::new(), tokio::net::UnixStream::connect(socket).await.unwrap());
        client.write_all(&[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(4, 0, 0, b"")].concat()).await.unwrap();
        // The second request refers to what the first has put in the table.
        for stream in [1, 3] {
            let block = encoder.encode(fields.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
            let frames = [
                frame(1, 0, stream, &block[..3]),
                frame(9, 4, stream, &block[3..]),
                frame(0, 1, stream, b"\0\0\0\0\x01x"),
            ];
            client.write_all(&frames.concat()).await.unwrap();
            assert_eq!(calls.recv().await.unwrap(), ("/a.B/C".to_owned(), Bytes::from("x")));
        }
    }
}
