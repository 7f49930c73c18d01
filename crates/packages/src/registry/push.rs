//! Pushing images from the cache to a registry.

use std::io::Read;

use kw_spec::{ImageName, RegistryName};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use reqwest::{Body, Method, RequestBuilder};

use super::pull::KINDS;
use super::session::Session;
use crate::content::Content;
use crate::oci::ImageParts;
use crate::{Access, Cache, Digest, Error, Result, http};

/// A registry to put images in.
pub struct RegistryClient(Session);

impl RegistryClient {
    pub async fn open(name: &RegistryName, access: Access) -> Result<Self> {
        Session::open(name, access, |builder| builder).await.map(Self)
    }

    /// Only `name`'s repository and tag count. Without a tag, the image is known by its own platform's digest.
    pub async fn put(&self, cache: &Cache, archive: Digest, name: &ImageName) -> Result<()> {
        let ImageParts { media_type, manifest, blobs } = ImageParts::read(&cache.checked(archive).await?)?;
        for (digest, content) in &blobs {
            self.put_blob(name, *digest, content).await?;
        }
        let reference = name.tag.clone().unwrap_or_else(|| format!("sha256:{}", Digest::of(&manifest)));
        let url = self.0.url(&name.repository, &format!("manifests/{reference}"));
        let fill = |request: RequestBuilder| request.header(CONTENT_TYPE, media_type.as_ref()).body(manifest.clone());
        self.0.accepted(name, self.0.send(Method::PUT, &url, fill).await?).await.map(drop)
    }

    /// Whether `name` is there already, as an image other than this one.
    pub async fn has_another(&self, cache: &Cache, archive: Digest, name: &ImageName) -> Result<bool> {
        let Some(tag) = &name.tag else { return Ok(false) };
        let url = self.0.url(&name.repository, &format!("manifests/{tag}"));
        let response = self.0.send(Method::GET, &url, |request| request.header(ACCEPT, KINDS.join(", "))).await?;
        // Some registries answer 401 or 403 for a repository that has yet to be made.
        if response.status().is_client_error() {
            return Ok(false);
        }
        let there = http::small_body(self.0.accepted(name, response).await?).await?;
        Ok(there != ImageParts::read(&cache.blob(archive))?.manifest)
    }

    /// Sends a GET outside `/v2/`, for a path that starts with `/`.
    pub async fn ask(&self, path: &str) -> Result<()> {
        let url = self.0.url("..", path.trim_start_matches('/'));
        self.0.accepted(path, self.0.send(Method::GET, &url, |request| request).await?).await.map(drop)
    }

    async fn put_blob(&self, name: &ImageName, digest: Digest, content: &Content) -> Result<()> {
        let at = |rest: &str| self.0.url(&name.repository, &format!("blobs/{rest}"));
        if self.0.send(Method::HEAD, &at(&format!("sha256:{digest}")), |request| request).await?.status().is_success() {
            return Ok(());
        }
        let begun = self.0.send(Method::POST, &at("uploads/"), |request| request.header(CONTENT_LENGTH, 0)).await?;
        let begun = self.0.accepted(name, begun).await?;
        let url = begun.headers().get(LOCATION).and_then(|place| begun.url().join(place.to_str().ok()?).ok());
        let mut url = url.ok_or_else(|| Error::unusable(&name.registry, "it names no place to upload to"))?;
        url.query_pairs_mut().append_pair("digest", &format!("sha256:{digest}"));
        let fill = |request: RequestBuilder| {
            let request = request.header(CONTENT_TYPE, "application/octet-stream");
            request.header(CONTENT_LENGTH, content.size()).body(stream(content.clone()))
        };
        self.0.accepted(name, self.0.send(Method::PUT, url.as_str(), fill).await?).await.map(drop)
    }
}

fn stream(mut content: Content) -> Body {
    let chunks = std::iter::from_fn(move || {
        let mut chunk = vec![0; 256 << 10];
        content.read(&mut chunk).map(|count| (count > 0).then(|| chunk[..count].to_vec())).transpose()
    });
    Body::wrap_stream(futures::stream::iter(chunks))
}
