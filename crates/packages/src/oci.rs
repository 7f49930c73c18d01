//! One image for one platform, as an OCI archive. The store keeps every image in this form.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::archive::{Archive, append};
use crate::assemble::tree::Tree;
use crate::content::Content;
use crate::digest::Hashing;
use crate::{Architecture, Digest, Error, Result};

/// The fastest level: a third of the size, at about the speed of a disk.
const COMPRESSION: i32 = 1;
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// The annotation that holds an image's whole name.
pub const NAME: &str = "io.containerd.image.name";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    #[serde(with = "crate::digest::prefixed")]
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub platform: Value,
    #[serde(default, skip_serializing)]
    pub annotations: Value,
}

#[derive(Deserialize)]
pub struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub struct Index {
    pub manifests: Vec<Descriptor>,
}

pub struct Parts {
    pub media_type: String,
    /// Byte for byte, so that the image keeps its digest.
    pub manifest: Vec<u8>,
    /// Its configuration, and then its layers.
    pub blobs: Vec<(Digest, Content)>,
}

impl Manifest {
    /// A layer may be listed twice.
    pub fn blobs(self) -> Vec<Descriptor> {
        let mut seen = HashSet::new();
        [self.config].into_iter().chain(self.layers).filter(|blob| seen.insert(blob.digest)).collect()
    }
}

impl Parts {
    /// An image whose one layer is `tree`. It is compressed into a file in `scratch`.
    pub fn of_tree(tree: &Tree, architecture: Architecture, config: Value, scratch: &Path) -> io::Result<Self> {
        let mut plain = Hashing::new(zstd::Encoder::new(Hashing::new(tempfile::tempfile_in(scratch)?), COMPRESSION)?);
        tree.write(&mut plain)?;
        let (unpacked, packed) = (plain.digest(), plain.inner.finish()?);
        let layer = (packed.digest(), Content::of_file(packed.inner)?);

        let rootfs = json!({ "type": "layers", "diff_ids": [format!("sha256:{unpacked}")] });
        let config =
            json!({ "architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs }).to_string();
        Ok(Self::new(config.as_bytes(), "layer.v1.tar+zstd", vec![layer]))
    }

    /// `kind` is the end of the layers' media type.
    pub fn new(config: &[u8], kind: &str, layers: Vec<(Digest, Content)>) -> Self {
        let config = (Digest::of(config), Content::from(config));
        let describe = |kind: &str, (digest, content): &(Digest, Content)| json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{digest}"), "size": content.size() });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": describe("config.v1+json", &config),
            "layers": Vec::from_iter(layers.iter().map(|layer| describe(kind, layer))),
        });
        let blobs = [config].into_iter().chain(layers).collect();
        Self { media_type: MANIFEST.to_owned(), manifest: manifest.to_string().into(), blobs }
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
        let blob = |digest: Digest| archive.content(format!("/blobs/sha256/{digest}"));
        let bytes = |content: Content| content.bytes().map_err(Error::io("read", path));
        let index: Index =
            serde_json::from_slice(&bytes(archive.content("/index.json")?)?).map_err(|e| unusable(&e))?;
        let entry = index.manifests.into_iter().next().ok_or_else(|| unusable(&"it holds no image"))?;
        let manifest = bytes(blob(entry.digest)?)?;
        let blobs = serde_json::from_slice::<Manifest>(&manifest).map_err(|error| unusable(&error))?.blobs();
        let blobs = blobs.iter().map(|own| Ok((own.digest, blob(own.digest)?))).collect::<Result<_>>()?;
        Ok(Self { media_type: entry.media_type, manifest, blobs })
    }
}

/// Each blob once, and no layer that the reader `has`. Manifests and configurations are always there, so that the
/// archive says what it holds.
pub fn write_all(images: &[(&str, &Parts)], mut has: HashSet<Digest>, out: impl Write) -> io::Result<()> {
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
        entries.push(json!({
            "mediaType": parts.media_type,
            "digest": format!("sha256:{digest}"),
            "size": parts.manifest.len(),
            "annotations": { NAME: name },
        }));
    }
    let index = json!({ "schemaVersion": 2, "manifests": entries }).to_string();
    for (path, text) in [("index.json", index.as_str()), ("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)] {
        append(&mut archive, path, &text.as_bytes().into())?;
    }
    archive.into_inner()?.flush()
}
