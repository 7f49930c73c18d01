//! The layers that the nodes of all clusters on one engine have pulled.
//!
//! containerd has this as a mirror of every registry. It serves only blobs that it has, and redirects every other request
//! to the registry. So the registry authorises each pull when it is asked for the manifest, and a pod's events show the
//! registry's own refusal. No credential is ever sent here.

use std::io::{self, Seek};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use digest_io::HashReader;
use fs_err as fs;
use http::header::{CONTENT_LENGTH, LOCATION};
use http::{HeaderValue, Request, StatusCode, Uri};
use hyper::body::Incoming;
use sha2::Sha256;

use crate::node::images::CONTAINERD_BLOBS;
use crate::server::{self, Handler, Response, respond};

/// Past this, the layers that were used longest ago go.
const MOST_BYTES: u64 = 20 << 30;
/// How long containerd may take to download a layer.
const DOWNLOAD: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, clap::Args)]
pub struct Settings {
    #[arg(long)]
    listen: SocketAddr,
    /// The directory that all nodes have. Each file is named by its SHA-256.
    #[arg(long)]
    cache: PathBuf,
}

pub async fn run(settings: Settings) -> Result<()> {
    server::serve(server::listen(settings.listen).await?, None, Arc::new(settings)).await
}

impl Handler for Settings {
    async fn answer(&self, request: Request<Incoming>) -> Response {
        if let Some(sha256) = blob_of(request.uri()) {
            let (cached, downloaded) = (self.cache.join(sha256), Path::new(CONTAINERD_BLOBS).join(sha256));
            let path = cached.clone();
            if let Ok(Ok((file, size))) = tokio::task::spawn_blocking(move || open_whole(&path)).await {
                let mut response = respond(StatusCode::OK, "application/octet-stream", tokio::fs::File::from_std(file));
                response.headers_mut().insert(CONTENT_LENGTH, size.into());
                return response;
            }
            tokio::spawn(keep(downloaded, cached));
        }
        let Some(location) = at_registry(request.uri()) else {
            return respond(StatusCode::NOT_FOUND, "text/plain", "");
        };
        let mut response = respond(StatusCode::TEMPORARY_REDIRECT, "text/plain", "");
        response.headers_mut().insert(LOCATION, location);
        response
    }
}

fn blob_of(uri: &Uri) -> Option<&str> {
    let (_, sha256) = uri.path().rsplit_once("/blobs/sha256:")?;
    (sha256.len() == 64 && sha256.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(sha256)
}

/// containerd tells a mirror which registry it means.
fn at_registry(uri: &Uri) -> Option<HeaderValue> {
    let url = reqwest::Url::parse(&format!("http://mirror{}", uri.path_and_query()?)).ok()?;
    let (_, registry) = url.query_pairs().find(|(key, _)| key == "ns")?;
    let host = if registry == "docker.io" { "registry-1.docker.io" } else { &registry };
    format!("https://{host}{}", uri.path()).try_into().ok()
}

/// containerd would refuse a damaged layer at every try, and never ask the registry.
fn open_whole(path: &Path) -> io::Result<(std::fs::File, u64)> {
    let mut file = std::fs::File::open(path)?;
    let mut reader = HashReader::<Sha256, _>::new(io::BufReader::with_capacity(1 << 20, &file));
    let size = io::copy(&mut reader, &mut io::sink())?;
    if !path.ends_with(hex::encode(reader.finalize())) {
        fs::remove_file(path)?;
        return Err(io::ErrorKind::InvalidData.into());
    }
    file.set_modified(SystemTime::now())?;
    file.rewind().map(|()| (file, size))
}

/// Copies a layer once containerd has downloaded and checked it.
async fn keep(downloaded: PathBuf, cached: PathBuf) {
    let start = Instant::now();
    while !downloaded.exists() {
        if start.elapsed() > DOWNLOAD || cached.exists() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100) + start.elapsed() / 50).await;
    }
    let copy = move || {
        let mut staged = crate::files::stage(&cached)?;
        io::copy(&mut std::fs::File::open(downloaded)?, staged.as_file_mut())?;
        // Every use checks the digest, so this needs no sync.
        staged.persist(&cached)?;
        trim(cached.parent().expect("it was joined to the cache"), MOST_BYTES)
    };
    if let Ok(Err(error)) = tokio::task::spawn_blocking(copy).await {
        tracing::warn!("keeping a layer: {error}");
    }
}

/// Other nodes may be doing the same.
fn trim(cache: &Path, most: u64) -> io::Result<()> {
    let described = |entry: fs::DirEntry| {
        let found = entry.metadata().ok()?;
        Some((found.modified().ok()?, found.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(cache)?.flatten().filter_map(described).collect();
    files.sort();
    let mut bytes = 0;
    for (_, size, path) in files.into_iter().rev() {
        bytes += size;
        if bytes > most {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use sha2::Digest;

    use super::*;

    #[test]
    fn only_a_blob_is_served_and_all_else_is_the_registrys() {
        let sha256 = "a".repeat(64);
        let seen = |path: &str| {
            let uri: Uri = path.replace("SUM", &sha256).parse().unwrap();
            (blob_of(&uri).is_some(), at_registry(&uri).map(|own| own.to_str().unwrap().replace(&sha256, "SUM")))
        };
        let at = |url: &str| Some(url.to_owned());
        assert_eq!(
            seen("/v2/a/blobs/sha256:SUM?ns=docker.io"),
            (true, at("https://registry-1.docker.io/v2/a/blobs/sha256:SUM"))
        );
        assert_eq!(
            seen("/v2/blobs/manifests/sha256:SUM?ns=r%3A5000"),
            (false, at("https://r:5000/v2/blobs/manifests/sha256:SUM"))
        );
        assert_eq!(seen("/v2/a/blobs/sha256:../SUM"), (false, None));
    }

    #[test]
    fn a_damaged_layer_goes_and_then_the_one_that_was_used_longest_ago() {
        let cache = tempfile::tempdir().unwrap();
        let paths = ["one", "two", "six"].map(|content| {
            let path = cache.path().join(hex::encode(Sha256::digest(content)));
            crate::files::replace(&path, content.as_bytes(), Some(SystemTime::UNIX_EPOCH)).map(|()| path).unwrap()
        });
        fs::write(&paths[2], "ten").unwrap();
        assert!(open_whole(&paths[2]).is_err());
        assert_eq!(io::read_to_string(open_whole(&paths[1]).unwrap().0).unwrap(), "two");
        trim(cache.path(), 5).unwrap();
        assert_eq!(paths.map(|path| path.exists()), [false, true, false]);
    }
}
