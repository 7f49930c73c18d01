//! CRI-O, from its release bundle, downloaded or imported. The cache keeps one for each minor and architecture.

use std::fs::File;
use std::path::Path;

use kw_spec::Version;

use crate::archive::{self, Archive};
use crate::cache::blocking;
use crate::content::Content;
use crate::tree::{Layout, Tree};
use crate::upstream::files::ReleasedFile;
use crate::{Architecture, Cache, Crio, Digest, Error, Fetcher, PackageSet, Result, Upstream, debian};
use crate::{assemble, elf};

impl Crio {
    pub(crate) fn add_to_index(&self, cache: &Cache) -> Result<()> {
        cache.write_index(key(self.version, self.architecture), self)
    }
}

fn key(version: Version, architecture: Architecture) -> Digest {
    Digest::of_value(&("cri-o", version.line(), architecture))
}

impl Cache {
    /// The CRI-O that goes with this Kubernetes.
    pub fn crio(&self, kubernetes: Version, architecture: Architecture) -> Result<Crio> {
        let found =
            self.read_index(key(kubernetes, architecture)).filter(|crio: &Crio| self.blob(crio.programs).exists());
        found.ok_or_else(|| Error::NoCrio { line: kubernetes.line(), architecture })
    }
}

/// A bundle that has been read. Nothing in it is run here: a node checks that CRI-O is the version that the name says.
pub struct CrioBundle {
    pub version: Version,
    pub architecture: Architecture,
    crio: Content,
    pinns: Content,
    conmon: Option<Content>,
}

impl CrioBundle {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(path, version_in(path))
    }

    fn read(path: &Path, version: Option<Version>) -> Result<Self> {
        let refuse = |reason: String| Error::NotCrio { path: path.to_owned(), reason };
        let file = File::open(path).map_err(Error::io("open", path))?;
        let wanted = |entry: &Path| {
            let is_named =
                |name: &&str| ["bin/", "bin/crio-"].iter().any(|start| entry.ends_with(format!("{start}{name}")));
            ["crio", "pinns", "conmon"].into_iter().find(is_named)
        };
        let mut programs = archive::pick(file, wanted).map_err(|error| refuse(error.to_string()))?;
        let [crio, pinns] = ["crio", "pinns"].map(|name| programs.remove(name).ok_or(format!("it has no bin/{name}")));
        let (crio, pinns) = (crio.map_err(refuse)?, pinns.map_err(refuse)?);
        let version = version.ok_or_else(|| refuse("its name holds no version".to_owned()))?;
        let architecture = elf::needs(&crio).map_err(refuse)?.architecture;
        let architecture = architecture.ok_or_else(|| refuse("it is for neither amd64 nor arm64".to_owned()))?;
        Ok(Self { version, architecture, crio, pinns, conmon: programs.remove("conmon") })
    }
}

impl Fetcher {
    /// The CRI-O that goes with this Kubernetes, from the cache or else from upstream.
    pub async fn crio(&self, kubernetes: Version, architecture: Architecture) -> Result<Crio> {
        if let Ok(crio) = self.cache.crio(kubernetes, architecture)
            && self.cache.find(crio.programs).await?.is_some()
        {
            return Ok(crio);
        }
        self.pull_crio(upstream_version(kubernetes, architecture)?, architecture).await
    }

    pub async fn pull_crio(&self, version: Version, architecture: Architecture) -> Result<Crio> {
        let bundle = self.released_file(ReleasedFile::crio(version, architecture)).await;
        let path = self.cache.blob(bundle.map_err(|error| explain(version, architecture, error))?);
        self.import_crio(blocking(move || CrioBundle::read(&path, Some(version))).await?).await
    }

    pub(crate) async fn check_crio(&self, kubernetes: Version, architecture: Architecture) -> Result<()> {
        let version = upstream_version(kubernetes, architecture)?;
        let release = ReleasedFile::crio(version, architecture);
        if self.cache.has_indexed(release.key()) {
            return Ok(());
        }
        release.published_digest().await.map(drop).map_err(|error| explain(version, architecture, error))
    }

    pub async fn import_crio(&self, bundle: CrioBundle) -> Result<Crio> {
        let CrioBundle { version, architecture, crio, pinns, conmon } = bundle;
        let tools = self.debian(debian::CRIO_TOOLS, architecture).await?;
        let (cache, workspace) = (self.cache.clone(), self.cache.workspace(key(version, architecture)).await?);
        blocking(move || {
            let debian = Archive::open(&cache.blob(tools))?;
            let conmon = conmon.map_or_else(|| debian.content("/usr/bin/conmon"), Ok)?;
            let programs =
                [("crio", crio), ("pinns", pinns), ("conmon", conmon), ("skopeo", debian.content("/usr/bin/skopeo")?)];
            let digests = programs.iter().map(|(name, content)| {
                Digest::of_reader(content.clone()).map_err(|error| Error::unusable(name, error))
            });
            let digests: Vec<Digest> = digests.collect::<Result<_>>()?;
            let id = format!("crio-v{version}-{}", Digest::of_value(&(assemble::RECIPE, tools, digests)).short());

            let mut tree = Tree::new(&debian, architecture, Layout::Private(PackageSet::dir_of(&id)));
            programs.into_iter().try_for_each(|(name, content)| tree.program(&format!("bin/{name}"), content))?;
            tree.file("whole", Content::default());
            let programs = cache.write(workspace.scratch()?.path(), |out| tree.write(out))?;
            let crio = Crio { id, version, architecture, programs };
            crio.add_to_index(&cache).map(|()| crio)
        })
        .await
    }
}

fn upstream_version(kubernetes: Version, architecture: Architecture) -> Result<Version> {
    Upstream::table().crio_for(kubernetes).ok_or_else(|| Error::NoCrio { line: kubernetes.line(), architecture })
}

fn explain(version: Version, architecture: Architecture, error: Error) -> Error {
    if !matches!(error, Error::Download { .. } | Error::Unreachable { .. }) {
        return error;
    }
    Error::NoUpstream {
        what: format!("the cache has no CRI-O {}, so it", version.line()),
        hint: format!(
            "name a mirror in KUBEWRIGHT_MIRRORS, or get cri-o.{architecture}.v{version}.tar.gz and `kubewright import` it"
        ),
        source: error.into(),
    }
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
