//! The build of the agent that this machine gives to nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use tokio::io::AsyncRead;
use tokio::sync::Mutex;

use crate::agent_file::AgentFile;
use crate::archive::Archive;
use crate::cache::blocking;
use crate::content::Content;
use crate::elf;
use crate::{Architecture, Cache, Digest, Error, ImageRole, PackageSet, Result, debian};

pub struct Build {
    /// Also the tag of the agent's image, in packages that have this build.
    pub checksum: String,
    content: Content,
}

impl Build {
    /// This program's. It is hashed only when its file has changed.
    pub async fn own(cache: &Cache, architecture: Architecture) -> Result<Self> {
        static KNOWN: Mutex<BTreeMap<PathBuf, (Digest, Digest)>> = Mutex::const_new(BTreeMap::new());
        let AgentFile { path, content } = cache.agent(architecture)?;
        let file = path.metadata().map_err(Error::io("read", &path))?;
        let stamp = Digest::of_value(&(file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
        let key = Digest::of_value(&("agent", path.to_string_lossy()));

        let mut known = KNOWN.lock().await;
        let digest =
            match known.get(&path).copied().or_else(|| cache.read_index(key)).filter(|(seen, _)| *seen == stamp) {
                Some((_, digest)) => digest,
                None => {
                    let file = AgentFile { path: path.clone(), content: content.clone() };
                    let (digest, _) = blocking(move || file.read()).await?;
                    // A command that only looks makes no cache, and works with one that is read-only.
                    if !cache.list("made").is_empty() {
                        let _ = cache.write_index(key, &(stamp, digest));
                    }
                    digest
                }
            };
        known.insert(path, (stamp, digest));
        Ok(Self { checksum: digest.short(), content })
    }

    /// This program's own, or else one of this release that a bundle brought.
    pub async fn find(cache: &Cache, architecture: Architecture) -> Result<Self> {
        let of = |packages: PackageSet| {
            let content = Archive::open(&cache.blob(packages.programs)).ok()?.content("/bin/kubewright-agent").ok()?;
            Some(Self { checksum: packages.image(ImageRole::Agent).tag.clone(), content })
        };
        let from_bundle = || cached(cache, architecture).filter(PackageSet::is_of_this_release).find_map(of);
        Self::own(cache, architecture).await.or_else(|missing| from_bundle().ok_or(missing))
    }

    /// What is sent, by name. With its libraries the agent does not depend on the host's libc. Where the cache lacks
    /// them they are empty, and the node takes them from its own packages.
    pub fn files(&self, cache: &Cache, architecture: Architecture) -> Result<Vec<(String, Content)>> {
        let needs = elf::needs(&self.content).map_err(|reason| Error::unusable("kubewright-agent", reason))?;
        let loader = needs.interpreter.and_then(|path| Some(path.rsplit('/').next()?.to_owned()));
        let names: BTreeSet<String> = loader.into_iter().chain(needs.libraries).collect();

        let relocated = cached(cache, architecture).map(|packages| packages.programs);
        let debian = cache.read_index(debian::PROGRAMS.key(architecture));
        let mut sources =
            (relocated.map(|archive| (archive, "/lib"))).chain(debian.map(|root| (root, architecture.library_dir())));
        let libraries = sources.find_map(|(archive, directory)| {
            let archive = Archive::open(&cache.blob(archive)).ok()?;
            names.iter().map(|name| archive.content(format!("{directory}/{name}")).ok()).collect::<Option<Vec<_>>>()
        });
        let libraries = libraries.unwrap_or_else(|| vec![Content::default(); names.len()]);
        let own = [("run", include_bytes!("run.sh")[..].into()), ("kubewright-agent", self.content.clone())];
        Ok(names.into_iter().zip(libraries).chain(own.map(|(name, content)| (name.to_owned(), content))).collect())
    }
}

fn cached(cache: &Cache, architecture: Architecture) -> impl Iterator<Item = PackageSet> {
    BTreeSet::from_iter(cache.list("made"))
        .into_iter()
        .filter_map(|key| cache.read_index::<PackageSet>(key))
        .filter(move |own| own.architecture == architecture)
}

/// The files one after another, read as they are sent, since many nodes may be sent them at once.
pub fn stream(files: &[(String, Content)]) -> impl AsyncRead + Send + Unpin + use<> {
    let empty: Box<dyn Read + Send> = Box::new(io::empty());
    let mut all = files.iter().fold(empty, |all, (_, content)| Box::new(all.chain(content.clone())));
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        let count = all.by_ref().take(256 << 10).read_to_end(&mut chunk);
        count.map(|count| (count > 0).then(|| io::Cursor::new(chunk))).transpose()
    });
    tokio_util::io::StreamReader::new(futures::stream::iter(chunks))
}
