//! Users' archives, from `docker save` or in the OCI layout, taken apart so that a node gets only what it lacks.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use kw_agent::node::images::{ListManifests, LoadImages, PlaceBlob};
use kw_spec::ImageName;
use oci_spec::image::{ANNOTATION_REF_NAME, Descriptor, ImageIndex, MediaType};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::archive::Archive;
use crate::cache::blocking;
use crate::content::Content;
use crate::oci::{self, ImageParts};
use crate::{Architecture, Digest, Error, NodeAgent, PackageSet, Result};

const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
/// From this size up, sending a blob by itself is quicker than importing it through containerd's API.
const LARGE_BLOB_BYTES: u64 = 16 << 20;
/// The limit for indexes within indexes.
const MAX_DEPTH: usize = 3;

/// The named images of an archive, each for one platform.
#[derive(Clone)]
pub struct SavedImages(Arc<Vec<(String, ImageParts)>>);

/// An entry of `manifest.json`, which is all that engines before Docker 25 write.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerEntry {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

struct Reader {
    archive: Archive,
    architecture: Architecture,
}

impl SavedImages {
    /// `None` for what only a runtime can make sense of, such as an archive that is compressed.
    pub async fn read(path: &Path, architecture: Architecture) -> Result<Option<Self>> {
        let path = path.to_owned();
        blocking(move || {
            let Ok(archive) = Archive::open(&path) else { return Ok(None) };
            let reader = Reader { archive, architecture };
            let Some(mut found) = reader.by_index().or_else(|| reader.by_list()) else { return Ok(None) };
            // An image may be listed once for each of its platforms.
            found.sort_by_key(|(name, parts)| (name.to_string(), parts.as_ref().err().copied()));
            found.dedup_by(|later, first| later.0 == first.0);
            let whole = |(name, parts): (ImageName, Resolved)| match parts {
                Ok(parts) => Ok((name.to_string(), parts)),
                Err(Missing::Platform) => Err(Error::WrongPlatform { image: name.to_string(), architecture }),
                Err(Missing::Document) => Err(Error::unusable(
                    path.display(),
                    format!("the manifest or the configuration of {name} is missing or damaged"),
                )),
            };
            Ok(Some(Self(Arc::new(found.into_iter().map(whole).collect::<Result<_>>()?))))
        })
        .await
    }

    /// For a node that runs containerd. Returns whether it lacked any of them.
    pub async fn send(&self, set: &PackageSet, agent: &NodeAgent) -> Result<bool> {
        let list = ListManifests(set.image_runtime());
        let (manifests, mut has) = futures::try_join!(agent.call(&list), set.blobs(agent))?;
        // One image has different manifests in different kinds of archive. The runtime also names it by its ID.
        let is_there = |(name, parts): &(String, ImageParts)| {
            manifests.get(name.as_str()).is_some_and(|manifest| {
                Digest::from_oci(manifest) == Some(Digest::of(&parts.manifest))
                    || manifests.get(&*format!("sha256:{}", parts.config())) == Some(manifest)
            })
        };
        if self.0.iter().all(is_there) {
            return Ok(false);
        }
        for (digest, content) in self.0.iter().flat_map(|(_, parts)| &parts.blobs) {
            if content.size() >= LARGE_BLOB_BYTES && has.insert(*digest) {
                let (request, mut content) =
                    (PlaceBlob { runtime: set.image_runtime(), sha256: digest.to_string() }, content.clone());
                agent.feed_with(&request, move |out| std::io::copy(&mut content, out).map(drop)).await?;
            }
        }
        // The node may have collected a layer since it was listed or placed.
        if self.stream(set, agent, has).await.is_err() {
            self.stream(set, agent, HashSet::new()).await?;
        }
        Ok(true)
    }

    async fn stream(&self, set: &PackageSet, agent: &NodeAgent, has: HashSet<Digest>) -> Result<()> {
        let images = self.0.clone();
        agent
            .feed_with(&LoadImages(set.image_runtime()), move |out| {
                let images: Vec<_> = images.iter().map(|(name, parts)| (name.as_str(), parts)).collect();
                oci::write_all(&images, has, out)
            })
            .await
    }
}

/// What an archive lacks of an image that it names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Missing {
    Document,
    Platform,
}

type Resolved = std::result::Result<ImageParts, Missing>;
type Found = Vec<(ImageName, Resolved)>;

impl Reader {
    fn bytes(&self, path: &str) -> Option<Vec<u8>> {
        Content::bytes(&self.archive.content(path).ok().filter(|content| content.size() <= MAX_DOCUMENT_BYTES)?).ok()
    }

    fn document<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        serde_json::from_slice(&self.bytes(path)?).ok()
    }

    fn by_index(&self) -> Option<Found> {
        let named = |entry: &Descriptor| {
            let annotations = entry.annotations().as_ref()?;
            // The standard annotation is often only a tag.
            let standard = annotations.get(ANNOTATION_REF_NAME).filter(|name| name.contains([':', '/']));
            let name = annotations.get(oci::NAME).or(standard)?;
            Some((name.parse().ok()?, self.resolve(entry, 0)))
        };
        let found: Found = self.document::<ImageIndex>("index.json")?.manifests().iter().filter_map(named).collect();
        (!found.is_empty()).then_some(found)
    }

    /// An engine saves an index whole, but only the platforms that it has pulled.
    fn resolve(&self, entry: &Descriptor, depth: usize) -> Resolved {
        let path = |digest: Digest| format!("blobs/sha256/{digest}");
        let digest = Digest::from_oci(entry.digest()).filter(|_| depth <= MAX_DEPTH);
        let manifest = digest.and_then(|digest| self.bytes(&path(digest))).ok_or(Missing::Document)?;
        if let Ok(index) = serde_json::from_slice::<ImageIndex>(&manifest) {
            let suitable =
                |inner: &&Descriptor| inner.platform().is_none() || oci::is_for(self.architecture, inner.platform());
            let mut candidates = index.manifests().iter().filter(suitable).take(8);
            return candidates.find_map(|inner| self.resolve(inner, depth + 1).ok()).ok_or(Missing::Platform);
        }
        let blobs = oci::blobs_of(&manifest).map_err(|_| Missing::Document)?;
        if !oci::is_for(self.architecture, &self.document::<Value>(&path(blobs[0].0)).ok_or(Missing::Document)?) {
            return Err(Missing::Platform);
        }
        // A node may have the layers that are left out.
        let blobs =
            blobs.into_iter().filter_map(|(digest, _)| Some((digest, self.archive.content(path(digest)).ok()?)));
        Ok(ImageParts { media_type: entry.media_type().clone(), blobs: blobs.collect(), manifest })
    }

    fn by_list(&self) -> Option<Found> {
        let mut found = Found::new();
        for listed in self.document::<Vec<DockerEntry>>("manifest.json")? {
            let config: Value = self.document(&listed.config)?;
            for name in listed.repo_tags.iter().flatten() {
                let suits = oci::is_for(self.architecture, &config);
                let parts = if suits { Ok(self.describe(&listed, &config)?) } else { Err(Missing::Platform) };
                found.push((name.parse().ok()?, parts));
            }
        }
        (!found.is_empty()).then_some(found)
    }

    /// Only for layers that are not compressed, whose digests the configuration gives.
    fn describe(&self, listed: &DockerEntry, config: &Value) -> Option<ImageParts> {
        let layer = |(index, path): (usize, &String)| {
            let (content, mut start) = (self.archive.content(path).ok()?, [0; 2]);
            content.clone().read_exact(&mut start).ok().filter(|()| ![[0x1f, 0x8b], [0x28, 0xb5]].contains(&start))?;
            Some((Digest::from_oci(config["rootfs"]["diff_ids"][index].as_str()?)?, content))
        };
        let layers: Vec<(Digest, Content)> = listed.layers.iter().enumerate().map(layer).collect::<Option<_>>()?;
        Some(ImageParts::new(&self.bytes(&listed.config)?, MediaType::ImageLayer, layers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "docker.io/library/app:1";

    fn image(architecture: &str) -> ImageParts {
        let config = serde_json::json!({ "os": "linux", "architecture": architecture }).to_string();
        ImageParts::new(config.as_bytes(), MediaType::ImageLayer, vec![(Digest::of("layer"), b"layer"[..].into())])
    }

    async fn saved(parts: &ImageParts, has: HashSet<Digest>) -> Result<SavedImages> {
        let file = tempfile::NamedTempFile::new().unwrap();
        oci::write_all(&[(NAME, parts)], has, file.as_file()).unwrap();
        Ok(SavedImages::read(file.path(), Architecture::Amd64).await?.expect("it is an OCI archive"))
    }

    #[tokio::test]
    async fn an_archive_for_nodes_that_have_every_blob_still_holds_its_image() {
        let parts = image("amd64");
        let all = [Digest::of(&parts.manifest), parts.config(), Digest::of("layer")];
        let images = saved(&parts, all.into()).await.unwrap();
        let [(name, found)] = &images.0[..] else { panic!("it holds one image") };
        assert_eq!((name.as_str(), &found.manifest, found.blobs.len()), (NAME, &parts.manifest, 1));
    }

    #[tokio::test]
    async fn only_another_platform_is_blamed_on_the_platform() {
        insta::assert_snapshot!(saved(&image("arm64"), HashSet::new()).await.err().unwrap(), @"docker.io/library/app:1 was saved without a build for linux/amd64, which the nodes are");
        let mut parts = image("amd64");
        parts.blobs.remove(0);
        let Err(Error::Unusable { reason, .. }) = saved(&parts, HashSet::new()).await else { panic!("it is unusable") };
        insta::assert_snapshot!(reason, @"the manifest or the configuration of docker.io/library/app:1 is missing or damaged");
    }
}
