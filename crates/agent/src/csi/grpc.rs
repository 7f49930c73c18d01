//! Serving gRPC on a Unix socket.

use std::convert::Infallible;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result};
use futures::{FutureExt, TryFutureExt};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixListener;
use tonic::Status;
use tonic_prost::ProstCodec;

const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<tonic::body::Body>;

/// Any error but a `Status` gets the code Unknown, whose message Nomad and the kubelet show as it is.
pub fn status(error: anyhow::Error) -> Status {
    error.downcast().unwrap_or_else(|error| Status::unknown(format!("{error:#}").trim()))
}

/// Answers a call that has one message each way.
pub async fn unary<In, Out, F>(request: Request, answer: impl Fn(In) -> F) -> Response
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = Result<Out>>,
{
    let method = request.uri().path().to_owned();
    let log = |status: &Status| tracing::warn!("{method}: {}", status.message());
    let call = |call: tonic::Request<In>| answer(call.into_inner()).map_ok(Into::into).map_err(status).inspect_err(log);
    let mut server =
        tonic::server::Grpc::new(ProstCodec::<Out, In>::new()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    server.unary(tower::service_fn(call), request).await
}

pub fn listen(socket: &Path) -> Result<UnixListener> {
    if socket.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
        std::fs::remove_file(socket)?;
    }
    UnixListener::bind(socket).with_context(|| format!("could not listen on {}", socket.display()))
}

pub async fn serve<F>(listener: UnixListener, handle: impl Fn(Request) -> F + Clone + Send + 'static) -> Result<()>
where
    F: Future<Output = Response> + Send + 'static,
{
    loop {
        let (from_client, to_client) = listener.accept().await?.0.into_split();
        let (near, mut far) = tokio::io::duplex(64 << 10);
        tokio::spawn(async move {
            let _ = replace_authority(from_client, &mut far).await;
            far.shutdown().await
        });
        let (handle, connection) = (handle.clone(), TokioIo::new(tokio::io::join(near, to_client)));
        let service = hyper::service::service_fn(move |request| handle(request).map(Ok::<_, Infallible>));
        tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(connection, service));
    }
}

/// Copies HTTP/2, with `localhost` as each request's `:authority`. Kubelets before 1.27, among others, put the socket's
/// path there. The h2 crate, which is under both hyper and tonic, refuses such a request.
async fn replace_authority(mut from: impl AsyncRead + Unpin, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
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
        let dir = tempfile::tempdir().unwrap();
        let (socket, (heard, mut calls)) = (dir.path().join("s"), tokio::sync::mpsc::unbounded_channel());
        tokio::spawn(serve(listen(&socket).unwrap(), move |request| {
            let (method, heard) = (request.uri().path().to_owned(), heard.clone());
            unary(request, move |text: String| {
                std::future::ready(heard.send((method.clone(), text)).map_err(Into::into))
            })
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
                frame(0, 1, stream, b"\0\0\0\0\x03\x0a\x01x"),
            ];
            client.write_all(&frames.concat()).await.unwrap();
            assert_eq!(calls.recv().await.unwrap(), ("/a.B/C".to_owned(), "x".to_owned()));
        }
    }
}
