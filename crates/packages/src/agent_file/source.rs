//! Building the agent on the container engine, from the source that this program carries.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use kw_host::{Command, File};

use super::AgentFile;
use crate::content::Content;
use crate::{Architecture, Builder, Digest, Error, Fetcher, Progress, Result};

/// Paths from the workspace's root, and their texts.
const SOURCE: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/agent-source.rs"));
/// Nodes run the agent on the libraries of this same release of Debian.
const RUST_IMAGE: &str = concat!("rust:", env!("CARGO_PKG_RUST_VERSION"), "-slim-trixie");

/// Of the build in the cache.
pub fn key(architecture: Architecture) -> Digest {
    static OF_SOURCE: LazyLock<Digest> = LazyLock::new(|| Digest::of_value(&SOURCE));
    Digest::of_value(&("agent", *OF_SOURCE, architecture))
}

impl Fetcher {
    /// Builds one if this program has none for `architecture`.
    pub async fn fill_agent(&self, architecture: Architecture) -> Result<()> {
        if AgentFile::given(architecture)?.is_some() {
            return Ok(());
        }
        let make = async |scratch: PathBuf| {
            let builder = self.builder.as_ref().ok_or(Error::NoAgent { architecture })?;
            let news = format!("building kubewright-agent for {architecture} on the engine, once; it takes minutes");
            self.report(Progress::Working(news));
            let file = scratch.join("agent");
            build(builder, architecture, &file)
                .await
                .map_err(|error| Error::AgentBuild { architecture, source: error.into() })?;
            self.cache.keep(&file)
        };
        self.cache.get_or_make(key(architecture), make).await.map(drop)
    }

    pub(crate) async fn agent(&self, architecture: Architecture) -> Result<(Digest, Content)> {
        self.fill_agent(architecture).await?;
        self.cache.read_agent(architecture)
    }
}

async fn build(builder: &Builder, architecture: Architecture, to: &Path) -> Result<()> {
    let image = std::env::var("KUBEWRIGHT_RUST_IMAGE").ok().filter(|name| !name.is_empty());
    let container = builder.online_container("agent", image.as_deref().unwrap_or(RUST_IMAGE)).await?;
    let work = async {
        let (host, file) =
            (container.host(), |&(path, text): &(&str, &str)| File::public(format!("/source/{path}"), text));
        host.write(&Vec::from_iter(SOURCE.iter().map(file))).await?;
        let build =
            Command::script("build-agent", include_str!("build.sh")).arg(architecture).arg(architecture.machine());
        Builder::run_online(&container, build).await?;
        let mut file = tokio::fs::File::create(to).await.map_err(Error::io("create", to))?;
        Ok(host.draw(&Command::new("cat").arg("/source/agent"), &mut file).await?)
    }
    .await;
    container.finish(work).await
}
