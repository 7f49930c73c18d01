//! CRI-O, from a bundle that the user gives us. The store keeps one for each minor and architecture.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read};
use std::path::Path;

use kw_spec::Version;
use serde::{Deserialize, Serialize};

use crate::assemble::tree::{Layout, Tree};
use crate::assemble::{self, elf};
use crate::debian::{self, Root};
use crate::store::blocking;
use crate::{Architecture, Digest, Error, Payload, Result, Store, Supply};

const MAX_PROGRAM_BYTES: u64 = 512 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crio {
    pub id: String,
    pub version: Version,
    pub architecture: Architecture,
    /// A tar archive of `bin` and `lib`.
    pub programs: Digest,
}

impl Crio {
    pub fn folder(&self) -> String {
        Payload::folder_of(&self.id)
    }
}

fn key(version: Version, architecture: Architecture) -> Digest {
    Digest::of_value(&("cri-o", version.line(), architecture))
}

impl Store {
    /// The CRI-O that goes with this Kubernetes.
    pub fn crio(&self, kubernetes: Version, architecture: Architecture) -> Result<Crio> {
        let found = self.recall(key(kubernetes, architecture)).filter(|crio: &Crio| self.blob(crio.programs).exists());
        found.ok_or_else(|| Error::NoCrio { line: kubernetes.line(), architecture })
    }
}

/// A bundle that has been read. Nothing in it is run here: a node checks that CRI-O is the version that the name says.
pub struct CrioBundle {
    pub version: Version,
    pub architecture: Architecture,
    crio: Vec<u8>,
    pinns: Vec<u8>,
    conmon: Option<Vec<u8>>,
}

impl CrioBundle {
    pub fn open(path: &Path) -> Result<Self> {
        let refuse = |reason: String| Error::NotCrio { path: path.to_owned(), reason };
        let file = File::open(path).map_err(Error::io("open", path))?;
        let mut programs = programs_in(file).map_err(|error| refuse(error.to_string()))?;
        let [crio, pinns] = ["crio", "pinns"].map(|name| programs.remove(name).ok_or(format!("it has no bin/{name}")));
        let (crio, pinns) = (crio.map_err(refuse)?, pinns.map_err(refuse)?);
        let version = version_in(path).ok_or_else(|| refuse("its name holds no version".to_owned()))?;
        let architecture = elf::needs(&crio).map_err(refuse)?.architecture;
        let architecture = architecture.ok_or_else(|| refuse("it is for neither amd64 nor arm64".to_owned()))?;
        Ok(Self { version, architecture, crio, pinns, conmon: programs.remove("conmon") })
    }
}

impl Supply {
    pub async fn import_crio(
        &self,
        CrioBundle { version, architecture, crio, pinns, conmon }: CrioBundle,
    ) -> Result<Crio> {
        let tools = self.debian(debian::CRIO_TOOLS, architecture).await?;
        let (store, workspace) = (self.store.clone(), self.store.workspace(key(version, architecture)).await?);
        blocking(move || {
            let debian = Root::open(&store.blob(tools))?;
            let conmon = conmon.map_or_else(|| debian.read("/usr/bin/conmon"), Ok)?;
            let programs =
                [("crio", crio), ("pinns", pinns), ("conmon", conmon), ("skopeo", debian.read("/usr/bin/skopeo")?)];
            let digests = programs.each_ref().map(|(_, content)| Digest::of(content));
            let id = format!("crio-v{version}-{}", Digest::of_value(&(assemble::RECIPE, tools, digests)).short());

            let mut tree = Tree::new(&debian, architecture, Layout::Private(Payload::folder_of(&id)));
            programs.into_iter().try_for_each(|(name, content)| tree.program(&format!("bin/{name}"), content))?;
            tree.file("whole", Vec::new());
            let scratch = workspace.scratch()?;
            let path = scratch.path().join("archive");
            File::create(&path).and_then(|file| tree.write(BufWriter::new(file))).map_err(Error::io("write", &path))?;

            let crio = Crio { id, version, architecture, programs: store.keep(&path)? };
            store.remember(key(version, architecture), &crio).map(|()| crio)
        })
        .await
    }
}

/// Entries are only read, so no path in an archive is ever written to.
fn programs_in(bundle: File) -> io::Result<HashMap<&'static str, Vec<u8>>> {
    let mut programs = HashMap::new();
    let mut archive = tar::Archive::new(flate2::read::MultiGzDecoder::new(BufReader::new(bundle)));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let is_named =
            |name: &&str| [format!("bin/{name}"), format!("bin/crio-{name}")].iter().any(|end| path.ends_with(end));
        let Some(name) = ["crio", "pinns", "conmon"].into_iter().find(is_named) else { continue };
        if entry.size() > MAX_PROGRAM_BYTES {
            return Err(io::Error::other(format!("its {name} is larger than {} MiB", MAX_PROGRAM_BYTES >> 20)));
        }
        entry.read_to_end(programs.entry(name).insert_entry(Vec::new()).into_mut())?;
    }
    // The checksum is at the very end.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(programs)
}

fn version_in(bundle: &Path) -> Option<Version> {
    let name = bundle.file_name()?.to_str()?;
    name.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|part| part.trim_matches('.').parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_read_from_the_name() {
        for name in ["cri-o.amd64.v1.34.3.tar.gz", "/a/1.2.3/crio-1.34.3.tgz", "cri-o.arm64.v1.34.3 (1).tar.gz"] {
            assert_eq!(version_in(Path::new(name)), Some(Version::new(1, 34, 3)), "{name}");
        }
        assert_eq!(version_in(Path::new("cri-o.amd64.tar.gz")), None);
    }
}
