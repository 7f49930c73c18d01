//! Fetching one pinned file into the cache, picking up where an earlier attempt stopped.

use std::path::{Path, PathBuf};

use reqwest::header::{CONTENT_RANGE, HeaderMap, RANGE};
use reqwest::{Response, StatusCode};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

use crate::cache::blocking;
use crate::{Cache, Digest, Error, Meter, Result, http};

/// The limit for a file whose size is not known beforehand.
const MAX_BYTES: u64 = 2 << 30;
/// So many transfers run at once, in the whole program.
static TURNS: Semaphore = Semaphore::const_new(6);

pub struct Download {
    pub url: String,
    pub size: Option<u64>,
    pub sha256: Digest,
}

impl Download {
    pub async fn fetch(&self, cache: &Cache, meter: &Meter) -> Result<PathBuf> {
        let workspace = cache.workspace(self.sha256).await?;
        if let Some(path) = cache.find(self.sha256).await? {
            return Ok(path);
        }
        let (partial, client) = (workspace.dir.join("partial"), http::client(&self.url, http::with_read_timeout)?);
        let get =
            async |range: HeaderMap| http::send(&self.url, |at| client.get(at.clone()).headers(range.clone())).await;
        self.fetch_to(&partial, get, meter).await?;
        cache.keep_as(&partial, self.sha256)
    }

    /// Completes and verifies the file `partial`. `get` sends the request, with the given extra headers.
    pub async fn fetch_to(
        &self,
        partial: &Path,
        get: impl AsyncFn(HeaderMap) -> Result<Response>,
        meter: &Meter,
    ) -> Result<()> {
        meter.expect(partial, self.size.unwrap_or_default());
        let _turn = TURNS.acquire().await.expect("it is never closed");
        let mut inherited = partial.exists();
        loop {
            let mut attempt = 1;
            while let Some(broken) = self.attempt(partial, &get, meter).await? {
                if attempt == http::ATTEMPTS {
                    return Err(http::unreachable(&self.url, &broken));
                }
                attempt += 1;
            }
            let path = partial.to_owned();
            let found = blocking(move || Digest::of_file(&path)).await.map_err(Error::io("read", partial))?;
            if found == self.sha256 {
                return Ok(());
            }
            std::fs::remove_file(partial).map_err(Error::io("remove", partial))?;
            // The fault may lie in what an earlier run left, so the server gets one clean chance.
            if !std::mem::take(&mut inherited) {
                return Err(Error::CorruptDownload { url: http::redacted(&self.url), expected: self.sha256, found });
            }
        }
    }

    /// Returns the error that interrupted the transfer, if any.
    async fn attempt(
        &self,
        partial: &Path,
        get: &impl AsyncFn(HeaderMap) -> Result<Response>,
        meter: &Meter,
    ) -> Result<Option<reqwest::Error>> {
        let (disk, limit) = (|error| Error::io("write", partial)(error), self.size.unwrap_or(MAX_BYTES));
        let mut have = partial.metadata().map_or(0, |file| file.len());
        if have >= limit.max(1) {
            return Ok(None);
        }
        let range = (have > 0).then(|| (RANGE, format!("bytes={have}-").try_into().expect("it is plain text")));
        let response = get(HeaderMap::from_iter(range)).await?;
        if have > 0 && response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
            return Ok(None);
        }
        let mut response = http::successful(&self.url, response)?;

        let mut file = tokio::fs::File::options().create(true).append(true).open(partial).await.map_err(disk)?;
        let range = response.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok());
        if !range.is_some_and(|range| range.starts_with(&format!("bytes {have}-"))) {
            have = 0;
            file.set_len(0).await.map_err(disk)?;
        }
        let size = self.size.unwrap_or(have + response.content_length().unwrap_or_default());
        // A server that sends too much is cut off, and the digest then refuses its file.
        while have <= limit {
            let chunk = match http::next_chunk(&mut response).await? {
                Ok(Some(chunk)) => chunk,
                ended => return Ok(ended.err()),
            };
            file.write_all(chunk.as_ref()).await.map_err(disk)?;
            file.flush().await.map_err(disk)?;
            have += chunk.as_ref().len() as u64;
            meter.count(partial, have, size);
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    const CONTENT: &str = "0123456789";

    /// Gives each answer to one request, and returns the `Range` headers that it saw.
    fn serve(answers: &'static [&'static str]) -> (Download, std::thread::JoinHandle<Vec<String>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/file", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let mut ranges = Vec::new();
            for answer in answers {
                let (mut stream, _) = listener.accept().unwrap();
                let head =
                    BufReader::new(&stream).lines().map(|line| line.unwrap()).take_while(|line| !line.is_empty());
                ranges.extend(head.filter(|line| line.starts_with("range")));
                write!(stream, "HTTP/1.1 {}", answer.replace('\n', "\r\n")).unwrap();
            }
            ranges
        });
        (Download { url, size: Some(10), sha256: Digest::of(CONTENT) }, server)
    }

    async fn fetch(download: &Download) -> Result<String> {
        let root = tempfile::tempdir().unwrap();
        let path = download.fetch(&Cache::new(root.path().to_owned()), &Meter::default()).await?;
        Ok(std::fs::read_to_string(path).unwrap())
    }

    #[tokio::test]
    async fn a_broken_transfer_goes_on_from_where_it_stopped() {
        let (download, server) = serve(&[
            "200 OK\ncontent-length: 10\n\n0123",
            "503 Busy\nconnection: close\ncontent-length: 0\n\n",
            "206 Partial\ncontent-range: bytes 4-9/10\ncontent-length: 6\n\n456789",
        ]);
        assert_eq!(fetch(&download).await.unwrap(), CONTENT);
        assert_eq!(server.join().unwrap(), ["range: bytes=4-", "range: bytes=4-"]);
    }

    #[tokio::test]
    async fn a_server_that_ignores_ranges_starts_the_file_again() {
        let (download, _) = serve(&["200 OK\ncontent-length: 10\n\n0123", "200 OK\ncontent-length: 10\n\n0123456789"]);
        assert_eq!(fetch(&download).await.unwrap(), CONTENT);
    }

    #[tokio::test]
    async fn other_content_is_refused() {
        let (download, _) = serve(&["200 OK\ncontent-length: 10\n\n0123456780"]);
        let message = fetch(&download).await.unwrap_err().to_string();
        insta::assert_snapshot!(message.replace(&download.url, "URL"), @"the download of URL is corrupt: its SHA-256 is 387861473bdec7ee98095a4a03910b86a8a442c2f6f3f251fee1c865a74b44aa, and should be 84d89877f0d4041efb6bf91a16f0248f2fd573e6af05c19f96bedb9f882f7882");
    }
}
