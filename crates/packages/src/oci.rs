//! One image for one platform, as an OCI archive. The cache keeps every image in this form.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use digest_io::HashWriter;
use oci_spec::image::{Descriptor, ImageIndex, ImageIndexBuilder, ImageManifest, ImageManifestBuilder, MediaType};
use serde_json::{Value, json};

use crate::archive::{Archive, append};
use crate::content::Content;
use crate::tree::Tree;
use crate::{Architecture, Digest, Error, Result};

/// The fastest level: a third of the size, at about the speed of a disk.
const COMPRESSION: i32 = 1;
/// The annotation that holds an image's whole name.
pub const NAME: &str = "io.containerd.image.name";

pub struct ImageParts {
    pub media_type: MediaType,
    /// Byte for byte, so that the image keeps its digest.
    pub manifest: Vec<u8>,
    /// Its configuration, and then its layers.
    pub blobs: Vec<(Digest, Content)>,
}

fn descriptor(media_type: MediaType, digest: Digest, size: u64) -> Descriptor {
    Descriptor::new(
        media_type,
        size,
        digest.to_string().parse::<oci_spec::image::Sha256Digest>().expect("it is a SHA-256"),
    )
}

/// The digest and size of a manifest's configuration, and then of each layer. A layer that is listed twice comes once.
pub fn blobs_of(manifest: &[u8]) -> std::result::Result<Vec<(Digest, u64)>, String> {
    let manifest: ImageManifest = serde_json::from_slice(manifest).map_err(|error| error.to_string())?;
    let mut seen = HashSet::new();
    let distinct = [manifest.config()].into_iter().chain(manifest.layers()).filter(|blob| seen.insert(blob.digest()));
    let parse = |digest| Digest::from_oci(digest).ok_or_else(|| format!("{digest} is not a SHA-256"));
    distinct.map(|blob| Ok((parse(blob.digest())?, blob.size()))).collect()
}

/// Whether an image's configuration, or the `platform` of an index's entry, is for Linux on `architecture`.
pub fn is_for(architecture: Architecture, platform: &impl serde::Serialize) -> bool {
    let platform = json!(platform);
    platform["os"] == "linux" && platform["architecture"] == json!(architecture)
}

/// The configuration of an image of one layer. oci-spec's type would order the keys differently, and so change digests.
pub fn configuration(architecture: Architecture, config: Value, layer: Digest) -> String {
    let rootfs = json!({ "type": "layers", "diff_ids": [format!("sha256:{layer}")] });
    json!({ "architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs }).to_string()
}

impl ImageParts {
    /// An image whose one layer is `tree`. It is compressed into a file in `scratch`.
    pub fn of_tree(tree: &Tree, architecture: Architecture, config: Value, scratch: &Path) -> io::Result<Self> {
        let mut plain =
            HashWriter::new(zstd::Encoder::new(HashWriter::new(tempfile::tempfile_in(scratch)?), COMPRESSION)?);
        tree.write(&mut plain)?;
        let config = configuration(architecture, config, Digest::so_far(plain.get_hasher()));
        let (hasher, file) = plain.into_inner_writer().finish()?.into_parts();
        let layer = (Digest::so_far(&hasher), Content::of_file(file)?);
        Ok(Self::new(config.as_bytes(), MediaType::ImageLayerZstd, vec![layer]))
    }

    pub fn new(config: &[u8], layer_type: MediaType, layers: Vec<(Digest, Content)>) -> Self {
        let config = (Digest::of(config), Content::from(config));
        let describe = |kind, (digest, content): &(Digest, Content)| descriptor(kind, *digest, content.size());
        let manifest = ImageManifestBuilder::default()
            .schema_version(2u32)
            .media_type(MediaType::ImageManifest)
            .config(describe(MediaType::ImageConfig, &config))
            .layers(Vec::from_iter(layers.iter().map(|layer| describe(layer_type.clone(), layer))));
        let manifest = manifest.build().and_then(|manifest| manifest.to_string()).expect("it has every required field");
        let blobs = [config].into_iter().chain(layers).collect();
        Self { media_type: MediaType::ImageManifest, manifest: manifest.into(), blobs }
    }

    /// The digest of its configuration, which is the image's ID.
    pub fn config(&self) -> Digest {
        self.blobs[0].0
    }

    pub fn write(&self, name: &str, out: impl Write) -> io::Result<()> {
        write_all(&[(name, self)], HashSet::new(), out)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let archive = Archive::open(path)?;
        let unusable = |reason: &dyn ToString| Error::unusable(path.display(), reason.to_string());
        let blob = |digest: &dyn std::fmt::Display| archive.content(format!("/blobs/sha256/{digest}"));
        let bytes = |content: Content| content.bytes().map_err(Error::io("read", path));
        let index: ImageIndex =
            serde_json::from_slice(&bytes(archive.content("/index.json")?)?).map_err(|e| unusable(&e))?;
        let entry = index.manifests().first().ok_or_else(|| unusable(&"it holds no image"))?;
        let manifest = bytes(blob(&entry.digest().digest())?)?;
        let blobs = blobs_of(&manifest).map_err(|error| unusable(&error))?;
        let blobs = blobs.into_iter().map(|(digest, _)| Ok((digest, blob(&digest)?))).collect::<Result<_>>()?;
        Ok(Self { media_type: entry.media_type().clone(), manifest, blobs })
    }
}

/// Each blob once, and no layer that the reader `has`. Manifests and configurations are always there, so that the
/// archive says what it holds.
pub fn write_all(images: &[(&str, &ImageParts)], mut has: HashSet<Digest>, out: impl Write) -> io::Result<()> {
    for (_, parts) in images {
        has.remove(&Digest::of(&parts.manifest));
        has.remove(&parts.config());
    }
    let (mut archive, mut entries) = (tar::Builder::new(out), Vec::new());
    for (name, parts) in images {
        let digest = Digest::of(&parts.manifest);
        for (digest, content) in parts.blobs.iter().chain([&(digest, parts.manifest.as_slice().into())]) {
            if has.insert(*digest) {
                append(&mut archive, &format!("blobs/sha256/{digest}"), content)?;
            }
        }
        let entry = entries.push_mut(descriptor(parts.media_type.clone(), digest, parts.manifest.len() as u64));
        entry.set_annotations(Some([(NAME.to_owned(), name.to_string())].into()));
    }
    let index = ImageIndexBuilder::default().schema_version(2u32).manifests(entries).build();
    let index = index.and_then(|index| index.to_string()).map_err(io::Error::other)?;
    for (path, text) in [("index.json", index.as_str()), ("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)] {
        append(&mut archive, path, &text.as_bytes().into())?;
    }
    archive.into_inner()?.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Archives are named by their digests in clusters' state and in bundles.
    #[test]
    fn the_documents_in_an_archive_keep_their_bytes() {
        let config = configuration(Architecture::Amd64, json!({ "Cmd": ["sh"], "Env": [] }), Digest::of("layer"));
        let layers = vec![(Digest::of("layer"), b"layer"[..].into())];
        let parts = ImageParts::new(config.as_bytes(), MediaType::ImageLayerZstd, layers);
        let file = tempfile::NamedTempFile::new().unwrap();
        parts.write("kubewright.internal/busybox:1", file.as_file()).unwrap();

        let index = Archive::open(file.path()).unwrap().content("/index.json").unwrap().bytes().unwrap();
        let manifest = ImageParts::read(file.path()).unwrap().manifest;
        let documents = [config.into_bytes(), manifest, index].join(&b'\n');
        insta::assert_snapshot!(String::from_utf8(documents).unwrap(), @r#"
        {"architecture":"amd64","os":"linux","config":{"Cmd":["sh"],"Env":[]},"rootfs":{"type":"layers","diff_ids":["sha256:dac1d7cfa95021764849fd102524e141488c5e3a90f861dbb5a12d9ac8584f85"]}}
        {"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":{"mediaType":"application/vnd.oci.image.config.v1+json","digest":"sha256:cdc965baa3b6dae13b5cdb4320c7c96b8e8d24af3a805bbcf36e1da75b66c695","size":184},"layers":[{"mediaType":"application/vnd.oci.image.layer.v1.tar+zstd","digest":"sha256:dac1d7cfa95021764849fd102524e141488c5e3a90f861dbb5a12d9ac8584f85","size":5}]}
        {"schemaVersion":2,"manifests":[{"mediaType":"application/vnd.oci.image.manifest.v1+json","digest":"sha256:08d571b5452389d5e3ec2e8ec19d4c8457f2e9def2d3080e78e61f105334c561","size":399,"annotations":{"io.containerd.image.name":"kubewright.internal/busybox:1"}}]}
        "#);
    }
}
