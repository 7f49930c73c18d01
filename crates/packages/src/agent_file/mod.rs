//! The Linux builds of the agent that this program has: beside it, or in the cache.

mod source;

use std::path::PathBuf;

use crate::content::Content;
use crate::{Architecture, Cache, Digest, Error, Result, elf};

pub(crate) use self::source::key;

pub(crate) struct AgentFile {
    pub path: PathBuf,
    pub content: Content,
}

impl AgentFile {
    /// `None` for a build for another architecture.
    fn open(path: PathBuf, architecture: Architecture) -> Result<Option<Self>> {
        let content = Content::open(&path)?;
        let needs = elf::needs(&content).map_err(|reason| Error::unusable(path.display(), reason))?;
        Ok((needs.architecture == Some(architecture)).then_some(Self { path, content }))
    }

    /// The one that `KUBEWRIGHT_AGENT` names, or else one beside this program.
    pub fn given(architecture: Architecture) -> Result<Option<Self>> {
        let named = std::env::var_os("KUBEWRIGHT_AGENT").filter(|path| !path.is_empty());
        let named = named.map(|path| Self::open(path.into(), architecture)).transpose();
        let named = named.map_err(|error| Error::NotAnAgent(error.into()))?.flatten();
        let own = std::env::current_exe().and_then(std::fs::canonicalize).unwrap_or_default();
        // On a Mac, the second is for macOS.
        let beside = [format!("kubewright-agent-{architecture}"), "kubewright-agent".to_owned()];
        Ok(named.or_else(|| beside.iter().find_map(|name| Self::open(own.with_file_name(name), architecture).ok()?)))
    }

    pub fn read(self) -> Result<(Digest, Content)> {
        Ok((Digest::of_reader(self.content.clone()).map_err(Error::io("read", &self.path))?, self.content))
    }
}

impl Cache {
    pub(crate) fn agent(&self, architecture: Architecture) -> Result<AgentFile> {
        let built = || AgentFile::open(self.blob(self.read_index(key(architecture))?), architecture).ok()?;
        AgentFile::given(architecture)?.or_else(built).ok_or(Error::NoAgent { architecture })
    }

    pub(crate) fn read_agent(&self, architecture: Architecture) -> Result<(Digest, Content)> {
        self.agent(architecture)?.read()
    }
}
