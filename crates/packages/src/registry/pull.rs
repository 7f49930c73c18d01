//! Pulling images from a registry into the cache.

use futures::future::try_join_all;
use kw_spec::ImageName;
use oci_spec::image::{Descriptor, ImageIndex, MediaType};
use reqwest::Method;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap};
use serde::{Deserialize, Serialize};

use super::session::Session;
use crate::cache::blocking;
use crate::content::Content;
use crate::download::Download;
use crate::oci::{self, ImageParts};
use crate::{Architecture, Cache, Digest, Error, Fetcher, Result, http};

pub(super) const KINDS: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CachedImage {
    /// The image's original name, which the archive holds too, whichever registry it came from.
    pub name: ImageName,
    pub archive: Digest,
}

impl CachedImage {
    pub(crate) fn key(name: &ImageName, architecture: Architecture) -> Digest {
        Digest::of_value(&("image", name, architecture))
    }
}

impl Cache {
    /// The image's archive, checked, if the cache has it.
    pub async fn image_file(&self, name: &ImageName, architecture: Architecture) -> Result<Option<std::path::PathBuf>> {
        Ok(self.indexed(CachedImage::key(name, architecture)).await?.map(|archive| self.blob(archive)))
    }
}

impl Fetcher {
    /// For a tag that does not move: what the cache has will do.
    pub async fn image(&self, name: &ImageName, architecture: Architecture) -> Result<CachedImage> {
        match self.cache.indexed(CachedImage::key(name, architecture)).await? {
            Some(archive) => Ok(CachedImage { name: name.clone(), archive }),
            None => self.pull(name, architecture).await,
        }
    }

    /// For a tag that may have moved. What the cache has is used only if the registry fails, with a warning.
    pub async fn fresh_image(
        &self,
        name: &ImageName,
        architecture: Architecture,
        warn: impl Fn(String),
    ) -> Result<CachedImage> {
        match self.pull(name, architecture).await {
            Ok(image) => Ok(image),
            Err(error) => match self.cache.indexed(CachedImage::key(name, architecture)).await? {
                Some(archive) => {
                    warn(format!("the cache's copy of {name} is used: {error}"));
                    Ok(CachedImage { name: name.clone(), archive })
                }
                None => Err(error),
            },
        }
    }

    /// The names to try for an image, in the registry that is asked.
    fn candidate_names(&self, name: &ImageName) -> Vec<ImageName> {
        let Some(image_registry) =
            self.registries.image_registry.as_ref().filter(|image_registry| image_registry.host() != name.registry)
        else {
            return vec![name.clone()];
        };
        // Without its own registry's name: as a mirror has it, and as kubeadm and LIMA look for it.
        let short = name.repository.trim_start_matches("library/").replace("coredns/coredns", "coredns");
        let mut candidate_names = vec![
            image_registry.copy_of(name),
            image_registry.holding(&name.repository, name),
            image_registry.holding(&short, name),
        ];
        candidate_names.dedup();
        candidate_names
    }

    async fn pull(&self, name: &ImageName, architecture: Architecture) -> Result<CachedImage> {
        let (key, candidate_names) = (CachedImage::key(name, architecture), self.candidate_names(name));
        let workspace = self.cache.workspace(key).await?;
        let session = Session::for_pulling(&candidate_names[0].registry, &self.registries).await?;
        let (mut place, mut found) =
            (&candidate_names[0], session.manifest_for(&candidate_names[0], architecture).await);
        for other in &candidate_names[1..] {
            if let Err(Error::Registry { .. }) = &found
                && let Ok(there) = session.manifest_for(other, architecture).await
            {
                (place, found) = (other, Ok(there));
            }
        }
        let (media_type, manifest) = found?;
        if let Some(archive) = self.cache.indexed(key).await?
            && ImageParts::read(&self.cache.blob(archive))?.manifest == manifest
        {
            return Ok(CachedImage { name: name.clone(), archive });
        }

        let listed = oci::blobs_of(&manifest).map_err(|error| Error::unusable(place, error))?;
        let blobs = try_join_all(listed.iter().map(async |&(digest, size)| {
            let url = session.url(&place.repository, &format!("blobs/sha256:{digest}"));
            let get = async |range: HeaderMap| {
                session.send(Method::GET, &url, |request| request.headers(range.clone())).await
            };
            let path = workspace.dir.join(digest.to_string());
            Download { url: url.clone(), size: Some(size), sha256: digest }.fetch_to(&path, get, &self.meter).await?;
            Ok::<_, Error>((digest, Content::open(&path)?))
        }))
        .await?;
        let config: serde_json::Value =
            serde_json::from_reader(std::io::BufReader::new(blobs[0].1.clone())).unwrap_or_default();
        if let Some(other) = config["architecture"].as_str().filter(|built| *built != architecture.to_string()) {
            return Err(Error::unusable(place, format!("it is for {other}, and the nodes are {architecture}")));
        }

        let (cache, name) = (self.cache.clone(), name.clone());
        blocking(move || {
            let parts = ImageParts { media_type, manifest, blobs };
            // Given both, a runtime looks for the digest alone.
            let known_as = ImageName { tag: name.tag.clone().filter(|_| name.digest.is_none()), ..name.clone() };
            let archive = cache.write(&workspace.dir, |out| parts.write(&known_as.to_string(), out))?;
            workspace.scratch()?;
            cache.write_index(key, &archive).map(|()| CachedImage { name, archive })
        })
        .await
    }
}

impl Session {
    /// The media type and the bytes of the manifest for one platform.
    async fn manifest_for(&self, name: &ImageName, architecture: Architecture) -> Result<(MediaType, Vec<u8>)> {
        let (kind, bytes) = self.manifest(name, name.digest.as_deref().and_then(Digest::from_oci)).await?;
        let Ok(index) = serde_json::from_slice::<ImageIndex>(&bytes) else { return Ok((kind, bytes)) };
        let builds = index.manifests().iter().filter(|entry| oci::is_for(architecture, entry.platform()));
        // Of amd64's variants, the plain one runs everywhere.
        let variant = |entry: &&Descriptor| entry.platform().as_ref()?.variant().clone();
        let digest = builds.min_by_key(variant).and_then(|entry| Digest::from_oci(entry.digest()));
        let digest =
            digest.ok_or_else(|| Error::unusable(name, format!("it has no build for linux/{architecture}")))?;
        if name.digest.is_some() {
            let instead = ImageName { digest: Some(format!("sha256:{digest}")), ..name.clone() };
            return Err(Error::IndexDigest { name: name.to_string(), instead: instead.to_string() });
        }
        self.manifest(name, Some(digest)).await
    }

    async fn manifest(&self, name: &ImageName, digest: Option<Digest>) -> Result<(MediaType, Vec<u8>)> {
        let reference = digest.map(|digest| format!("sha256:{digest}")).or(name.tag.clone()).unwrap_or_default();
        let url = self.url(&name.repository, &format!("manifests/{reference}"));
        let response = self.send(Method::GET, &url, |request| request.header(ACCEPT, KINDS.join(", "))).await?;
        let response = self.accepted(name, response).await?;
        let header =
            |name: &str| Some(response.headers().get(name)?.to_str().ok()?.split(';').next()?.trim().to_owned());
        let kind = header(CONTENT_TYPE.as_str()).filter(|kind| KINDS.contains(&kind.as_str()));
        let kind = kind.ok_or_else(|| Error::unusable(name, "the registry has no OCI or Docker 2 manifest of it"))?;
        let expected = digest.or_else(|| Digest::from_oci(&header("docker-content-digest")?));
        let bytes = http::small_body(response).await?;
        match (expected, Digest::of(&bytes)) {
            (Some(expected), found) if expected != found => {
                Err(Error::CorruptDownload { url: http::redacted(&url), expected, found })
            }
            _ => Ok((kind.as_str().into(), bytes)),
        }
    }
}
