//! Fetching one pinned file into the store, picking up where an earlier attempt stopped.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::{Client, StatusCode};
use tokio::io::AsyncWriteExt;

use crate::store::blocking;
use crate::{Digest, Error, Result, Store};

const ATTEMPTS: u32 = 4;

pub struct Download {
    pub url: String,
    pub size: u64,
    pub sha256: Digest,
}

enum Setback {
    /// Worth another attempt.
    Passing(String),
    Final(Error),
}

impl Download {
    /// `progress` hears how many bytes are there so far.
    pub async fn fetch(&self, store: &Store, progress: &(dyn Fn(u64) + Sync)) -> Result<PathBuf> {
        let workspace = store.workspace(self.sha256).await?;
        if let Some(path) = store.find(self.sha256).await? {
            return Ok(path);
        }
        let partial = workspace.folder.join("partial");
        let mut inherited = partial.exists();
        loop {
            self.complete(&partial, progress).await?;
            let path = partial.clone();
            let found = blocking(move || Digest::of_file(&path)).await.map_err(Error::io("read", &partial))?;
            if found == self.sha256 {
                return store.keep_as(&partial, found);
            }
            std::fs::remove_file(&partial).map_err(Error::io("remove", &partial))?;
            // The fault may lie in what an earlier run left, so the server gets one clean chance.
            if !std::mem::take(&mut inherited) {
                return Err(Error::CorruptDownload { url: self.shown_url(), expected: self.sha256, found });
            }
        }
    }

    async fn complete(&self, partial: &Path, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        // Proxies and the system's certificate roots are the client's defaults.
        let client = Client::builder()
            .user_agent(concat!("kubewright/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(20))
            .read_timeout(Duration::from_secs(120))
            .build()
            .map_err(|error| self.failure(deepest(&error)))?;
        let mut attempt = 1;
        loop {
            match self.attempt(&client, partial, progress).await {
                Ok(()) => return Ok(()),
                Err(Setback::Final(error)) => return Err(error),
                Err(Setback::Passing(reason)) if attempt == ATTEMPTS => return Err(self.failure(reason)),
                Err(Setback::Passing(_)) => tokio::time::sleep(Duration::from_millis(250) * attempt).await,
            }
            attempt += 1;
        }
    }

    async fn attempt(
        &self,
        client: &Client,
        partial: &Path,
        progress: &(dyn Fn(u64) + Sync),
    ) -> std::result::Result<(), Setback> {
        let disk = |error| Setback::Final(Error::io("write", partial)(error));
        let network = |error: reqwest::Error| match error.is_connect() || error.is_builder() {
            true => Setback::Final(self.failure(deepest(&error))),
            false => Setback::Passing(deepest(&error)),
        };
        let mut have = partial.metadata().map_or(0, |file| file.len());
        if have >= self.size {
            return Ok(());
        }
        let mut request = client.get(&self.url);
        if have > 0 {
            request = request.header(RANGE, format!("bytes={have}-"));
        }
        let mut response = request.send().await.map_err(network)?;
        let status = response.status();
        let answered = || format!("the server answered {status}");
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            return Err(Setback::Passing(answered()));
        } else if !status.is_success() {
            return Err(Setback::Final(self.failure(answered())));
        }

        let mut file = tokio::fs::File::options().create(true).append(true).open(partial).await.map_err(disk)?;
        let range = response.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok());
        if !range.is_some_and(|range| range.starts_with(&format!("bytes {have}-"))) {
            have = 0;
            file.set_len(0).await.map_err(disk)?;
        }
        // A server that sends too much is cut off, and the digest then refuses its file.
        while have <= self.size
            && let Some(chunk) = response.chunk().await.map_err(network)?
        {
            file.write_all(&chunk).await.map_err(disk)?;
            file.flush().await.map_err(disk)?;
            have += chunk.len() as u64;
            progress(have);
        }
        Ok(())
    }

    fn failure(&self, reason: String) -> Error {
        Error::Download { url: self.shown_url(), reason }
    }

    /// Without a mirror's password.
    fn shown_url(&self) -> String {
        let Ok(mut url) = reqwest::Url::parse(&self.url) else { return self.url.clone() };
        let _ = url.set_password(None);
        url.into()
    }
}

fn deepest(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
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
        (Download { url, size: 10, sha256: Digest::of(CONTENT) }, server)
    }

    async fn fetch(download: &Download) -> Result<String> {
        let root = tempfile::tempdir().unwrap();
        let path = download.fetch(&Store::new(root.path().to_owned()), &|_| ()).await?;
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
        assert!(matches!(fetch(&download).await, Err(Error::CorruptDownload { .. })));
    }
}
