//! An archive of an engine's images without the layers that the nodes have, made without reading those.
//!
//! Docker's classic store keeps a layer as its files, and tar-split data to rebuild their archive from. A layer that is
//! put together again counts only if it has the digest that the image names. The containerd store keeps the archive itself.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use digest_io::HashWriter;
use kw_host::docker::{ScratchContainer, StoredBlobs, StoredImage, StoredLayers};
use kw_spec::ImageName;
use oci_spec::image::{ImageIndex, ImageManifest, MediaType};
use serde::Deserialize;

use crate::archive::Archive;
use crate::cache::blocking;
use crate::content::Content;
use crate::oci::{self, ImageParts};
use crate::{Architecture, Builder, Digest, Error, Result};

/// A line of tar-split data: a file's content, or the bytes between two files.
#[derive(Deserialize)]
struct TarSplitEntry {
    #[serde(rename = "type")]
    kind: u8,
    name: Option<String>,
    /// In base64, for a name that is not UTF-8.
    name_raw: Option<String>,
    #[serde(default)]
    size: u64,
    #[serde(rename = "payload")]
    packages: Option<String>,
}

const FILE: u8 = 1;

impl Builder {
    /// Writes the archive to `to`. Returns false where `docker save` must do: the nodes have none of the layers,
    /// or the engine keeps them otherwise. `any_image` is any image that the engine has.
    pub async fn save_new_layers(
        &self,
        images: &[String],
        has: HashSet<Digest>,
        architecture: Architecture,
        any_image: &str,
        to: &Path,
    ) -> Result<bool> {
        let mut parts = Vec::new();
        for image in images {
            let Some((names, stored)) = self.engine.stored_image(image).await? else { return Ok(false) };
            let read = match stored {
                StoredImage::Layers(stored) => self.read_layers(&stored, &has, any_image).await?,
                StoredImage::Blobs(stored) => self.read_blobs(&stored, &has, architecture, any_image).await?,
            };
            let Some((name, read)) = own_name(image, &names).zip(read) else { return Ok(false) };
            parts.push((name.to_string(), read));
        }
        let to = to.to_owned();
        blocking(move || {
            let images = Vec::from_iter(parts.iter().map(|(name, parts)| (name.as_str(), parts)));
            let written = File::create(&to).and_then(|file| oci::write_all(&images, has, BufWriter::new(file)));
            written.map_err(Error::io("write", &to)).map(|()| true)
        })
        .await
    }

    async fn expose(&self, any_image: &str, dirs: &[&str]) -> Result<ScratchContainer> {
        Ok(self.engine.expose(&self.owner, &self.container_name("layers"), any_image, dirs).await?)
    }

    async fn read_layers(
        &self,
        stored: &StoredLayers,
        has: &HashSet<Digest>,
        any_image: &str,
    ) -> Result<Option<ImageParts>> {
        if !stored.layers.iter().any(|(own, _)| Digest::from_oci(own).is_some_and(|own| has.contains(&own))) {
            return Ok(None);
        }
        let dirs = Vec::from_iter(stored.layers.iter().map(|(_, own)| &**own).chain([&*stored.records]));
        let container = self.expose(any_image, &dirs).await?;
        let read = read_image(&container, stored, has).await;
        container.finish(read).await.map(Some)
    }

    async fn read_blobs(
        &self,
        stored: &StoredBlobs,
        has: &HashSet<Digest>,
        architecture: Architecture,
        any_image: &str,
    ) -> Result<Option<ImageParts>> {
        let id = digest(&stored.id)?;
        for dir in &stored.dirs {
            // The engine refuses a directory that it lacks.
            let Ok(container) = self.expose(any_image, &[dir]).await else { continue };
            let read = read_manifest(&container, id, architecture, has).await;
            if let Some(parts) = container.finish(read).await? {
                return Ok(Some(parts));
            }
        }
        Ok(None)
    }
}

/// `None` for an id, and for a name without a tag, by which the engine means all of its tags.
fn own_name(asked: &str, names: &[String]) -> Option<ImageName> {
    let name: ImageName =
        asked.parse().ok().filter(|_| asked.rsplit('/').next().is_some_and(|last| last.contains(':')))?;
    names.iter().any(|own| own.parse::<ImageName>().is_ok_and(|own| own == name)).then_some(name)
}

fn digest(text: &str) -> Result<Digest> {
    Digest::from_oci(text).ok_or_else(|| Error::unusable(text, "it is not a SHA-256"))
}

/// The container has containerd's blobs. `None` if they lack the image, or its build for `architecture`.
async fn read_manifest(
    container: &ScratchContainer,
    id: Digest,
    architecture: Architecture,
    has: &HashSet<Digest>,
) -> Result<Option<ImageParts>> {
    let blob = async |digest: Digest| fetch(container, &format!("/0/{digest}")).await?.content(digest.to_string());
    let mut waiting = vec![id];
    while let Some(next) = waiting.pop() {
        let Ok(manifest) = blob(next).await else { continue };
        let manifest = Content::bytes(&manifest).map_err(|error| Error::unusable(next, error))?;
        if let Ok(index) = serde_json::from_slice::<ImageIndex>(&manifest) {
            let suitable = index
                .manifests()
                .iter()
                .filter(|own| own.platform().is_none() || oci::is_for(architecture, own.platform()));
            waiting.extend(suitable.rev().filter_map(|own| Digest::from_oci(own.digest())));
            continue;
        }
        let mut blobs = Vec::new();
        for (digest, _) in oci::blobs_of(&manifest).map_err(|reason| Error::unusable(next, reason))? {
            // The configuration comes first, and is always there.
            if blobs.is_empty() || !has.contains(&digest) {
                blobs.push((digest, blob(digest).await?));
            }
        }
        let media_type =
            serde_json::from_slice::<ImageManifest>(&manifest).ok().and_then(|own| own.media_type().clone());
        return Ok(Some(ImageParts { media_type: media_type.unwrap_or(MediaType::ImageManifest), manifest, blobs }));
    }
    Ok(None)
}

/// The container has the layers' directories in their order, and then the engine's metadata.
async fn read_image(container: &ScratchContainer, stored: &StoredLayers, has: &HashSet<Digest>) -> Result<ImageParts> {
    let (records, id) = (stored.layers.len(), digest(&stored.id)?);
    let failed = || Error::io("read", Path::new(&stored.records));
    let config = fetch(container, &format!("/{records}/imagedb/content/sha256/{id}")).await?.content(id.to_string())?;
    let config = Content::bytes(&config).map_err(failed())?;
    let (mut layers, mut chain) = (Vec::new(), None);
    for (index, (own, _)) in stored.layers.iter().enumerate() {
        let own = digest(own)?;
        // The engine files a layer under OCI's digest of it and all beneath it.
        let key = *chain.insert(chain.map_or(own, |below| Digest::of(format!("sha256:{below} sha256:{own}"))));
        let tar_split = fetch(container, &format!("/{records}/layerdb/sha256/{key}/tar-split.json.gz")).await?;
        let tar_split = flate2::read::GzDecoder::new(tar_split.content("tar-split.json.gz")?);
        let files = if has.contains(&own) { None } else { Some(fetch(container, &format!("/{index}")).await?) };
        let content = blocking(move || match files {
            None => size(tar_split).map(Content::zeros),
            Some(files) => assemble(tar_split, own, |name| files.content(Path::new(&format!("/{index}")).join(name))),
        });
        layers.push((own, content.await.map_err(failed())?));
    }
    if Digest::of(&config) != id {
        return Err(Error::unusable(&stored.id, "its configuration has another digest"));
    }
    Ok(ImageParts::new(&config, MediaType::ImageLayer, layers))
}

async fn fetch(container: &ScratchContainer, path: &str) -> Result<Archive> {
    let scratch = tempfile::NamedTempFile::new().map_err(Error::io("create a file in", &std::env::temp_dir()))?;
    let file = scratch.reopen().map_err(Error::io("open", scratch.path()))?;
    container.read(path, &mut tokio::fs::File::from_std(file)).await?;
    blocking(move || Archive::open(scratch.path())).await
}

fn entries(tar_split: impl Read) -> impl Iterator<Item = io::Result<TarSplitEntry>> {
    serde_json::Deserializer::from_reader(BufReader::new(tar_split)).into_iter().map(|entry| Ok(entry?))
}

fn decoded(text: Option<String>) -> io::Result<Vec<u8>> {
    STANDARD.decode(text.unwrap_or_default()).map_err(io::Error::other)
}

fn size(tar_split: impl Read) -> io::Result<u64> {
    let own =
        |entry: TarSplitEntry| Ok(if entry.kind == FILE { entry.size } else { decoded(entry.packages)?.len() as u64 });
    entries(tar_split).map(|entry| entry.and_then(own)).sum()
}

fn assemble(tar_split: impl Read, wanted: Digest, file: impl Fn(&Path) -> Result<Content>) -> io::Result<Content> {
    let mut out = HashWriter::new(BufWriter::with_capacity(1 << 20, tempfile::tempfile()?));
    for entry in entries(tar_split) {
        let entry = entry?;
        if entry.kind != FILE {
            out.write_all(&decoded(entry.packages)?)?;
        } else if entry.size > 0 {
            let name = entry.name.map_or_else(|| decoded(entry.name_raw), |name| Ok(name.into_bytes()))?;
            let name = PathBuf::from(std::ffi::OsString::from_vec(name));
            let content = file(name.strip_prefix("/").unwrap_or(&name)).map_err(io::Error::other)?;
            io::copy(&mut BufReader::with_capacity(entry.size.min(1 << 20) as usize, content), &mut out)?;
        }
    }
    if Digest::so_far(out.get_hasher()) != wanted {
        return Err(io::Error::other(format!("its files no longer make the layer {wanted}")));
    }
    Content::of_file(out.into_inner_writer().into_inner()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TAR_SPLIT: &[u8] = br#"{"type":2,"payload":"PA==","position":0}
        {"type":1,"name":"/a","size":2,"payload":"AAAA","position":1}
        {"type":1,"name":"directory/","payload":null,"position":2}
        {"type":1,"name_raw":"/w==","size":1,"payload":"AAAA","position":3}
        {"type":2,"payload":"Pg==","position":4}"#;

    #[test]
    fn a_layer_is_its_recipe_and_its_files_or_is_refused() {
        let file = |name: &Path| Ok(Content::from(name.to_str().map_or("?", |_| "ab").as_bytes()));
        assert_eq!(Content::bytes(&assemble(TAR_SPLIT, Digest::of("<ab?>"), file).unwrap()).unwrap(), b"<ab?>");
        assert_eq!(size(TAR_SPLIT).unwrap(), 5);
        assert!(assemble(TAR_SPLIT, Digest::of("<cd?>"), file).is_err());
    }

    #[test]
    fn only_a_name_with_its_tag_means_one_image() {
        let names = ["app:latest".to_owned(), "localhost:5000/app:latest".to_owned()];
        let found = |asked| own_name(asked, &names).map(|name| name.to_string());
        assert_eq!(found("app:latest").as_deref(), Some("docker.io/library/app:latest"));
        assert_eq!([found("app"), found("localhost:5000/app"), found("sha256:1f")], [None, None, None]);
    }
}
