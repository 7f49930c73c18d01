//! An image of one layer, as an OCI archive.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::tree::{Tree, append};
use crate::{Architecture, Digest};

/// The fastest level: a third of the size, at about the speed of a disk.
const COMPRESSION: i32 = 1;

pub fn write(
    tree: &Tree,
    reference: &str,
    architecture: Architecture,
    config: Value,
    out: impl Write,
) -> io::Result<()> {
    let mut layer = Vec::new();
    tree.write(&mut layer)?;

    let mut archive = tar::Builder::new(out);
    let mut blob = |kind: &str, content: &[u8]| {
        let digest = Digest::of(content);
        append(&mut archive, &format!("blobs/sha256/{digest}"), content)?;
        let media_type = format!("application/vnd.oci.image.{kind}");
        io::Result::Ok(json!({ "mediaType": media_type, "digest": format!("sha256:{digest}"), "size": content.len() }))
    };
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "config": config,
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", Digest::of(&layer))] },
    });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": blob("config.v1+json", config.to_string().as_bytes())?,
        "layers": [blob("layer.v1.tar+zstd", &zstd::bulk::compress(&layer, COMPRESSION)?)?],
    });
    let mut entry = blob("manifest.v1+json", manifest.to_string().as_bytes())?;
    entry["annotations"] = json!({ "io.containerd.image.name": reference });

    append(&mut archive, "index.json", json!({ "schemaVersion": 2, "manifests": [entry] }).to_string().as_bytes())?;
    append(&mut archive, "oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    archive.into_inner()?.flush()
}
