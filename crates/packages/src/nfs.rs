//! NFS outside Kubernetes: a server for hosts whose kernel has none, and the CSI driver's image for Nomad.

use std::io::Write;
use std::path::PathBuf;

use digest_io::HashWriter;
use kw_host::{Command, Host};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agent_file::{self, AgentFile};
use crate::archive::{Archive, append};
use crate::assemble::{IMAGE_PATH, RECIPE};
use crate::cache::blocking;
use crate::content::Content;
use crate::tree::{Layout, Tree};
use crate::{Architecture, Cache, Digest, Fetcher, IMAGE_REPOSITORY, Result, debian, oci};

/// NFS-Ganesha, as a directory of programs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NfsServer {
    id: String,
    pub(crate) archive: Digest,
}

impl NfsServer {
    /// kubewright's directory on an NFS server. It is apart from a node's directories, since it outlasts a reset.
    pub const HOME: &str = "/var/lib/kubewright-nfs";

    pub(crate) fn key(architecture: Architecture) -> Digest {
        Digest::of_value(&("nfs-server", architecture))
    }

    pub fn dir(&self) -> String {
        format!("{}/programs/{}", Self::HOME, self.id)
    }

    pub async fn install(&self, cache: &Cache, host: &dyn Host) -> Result<()> {
        const UNPACK: &str =
            r#"PATH=$PATH:/opt/kubewright/tools; mkdir -p "$1" && tar -x -m -f - -C "$1" && test -e "$1/whole""#;
        if host.read(&format!("{}/whole", self.dir())).await?.is_none() {
            let unpack = Command::script("install-nfs-server", UNPACK).arg(self.dir());
            host.feed(&unpack, &mut cache.open(self.archive).await?).await?;
        }
        Ok(())
    }
}

/// The CSI driver, for `docker load`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DriverImage {
    pub architecture: Architecture,
    pub tag: String,
}

impl DriverImage {
    /// Names the image of this kubewright's agent. It does not build it.
    pub fn new(architecture: Architecture) -> Result<Self> {
        let given = AgentFile::given(architecture)?.map(AgentFile::read).transpose()?;
        let agent = given.map_or_else(|| agent_file::key(architecture), |(digest, _)| digest);
        let tag = format!("{architecture}-{}", Digest::of_value(&(agent, RECIPE)).short());
        Ok(Self { architecture, tag })
    }

    pub fn name(&self) -> String {
        format!("{IMAGE_REPOSITORY}/nfs-csi:{}", self.tag)
    }
}

impl Fetcher {
    pub async fn nfs_server(&self, architecture: Architecture) -> Result<NfsServer> {
        let key = NfsServer::key(architecture);
        if let Some(server) = self.cache.read_index::<NfsServer>(key)
            && self.cache.find(server.archive).await?.is_some()
        {
            return Ok(server);
        }
        let root = self.debian(debian::PROGRAMS, architecture).await?;
        let (cache, workspace) = (self.cache.clone(), self.cache.workspace(key).await?);
        blocking(move || {
            let debian = Archive::open(&cache.blob(root))?;
            let id =
                format!("ganesha-{}-{}", debian.version_of("nfs-ganesha")?, Digest::of_value(&(root, RECIPE)).short());
            let mut server = NfsServer { id, archive: root };
            let mut tree = Tree::new(&debian, architecture, Layout::Private(server.dir()));
            for name in debian.list("/usr/lib/ganesha").iter().filter(|name| name.contains(".so.")) {
                tree.program(&format!("lib/{name}"), debian.content(format!("/usr/lib/ganesha/{name}"))?)?;
            }
            tree.library("ganesha/libfsalvfs.so")?;
            tree.program("bin/ganesha.nfsd", debian.content("/usr/bin/ganesha.nfsd")?)?;
            tree.rpc_settings()?;
            tree.link("etc/mtab", "/proc/self/mounts");
            tree.file("whole", Content::default());
            server.archive = cache.write(workspace.scratch()?.path(), |out| tree.write(out))?;
            cache.write_index(key, &server).map(|()| server)
        })
        .await
    }

    /// In the form of `docker save`, since engines before 25 load no other.
    pub async fn driver_archive(&self, image: &DriverImage) -> Result<tokio::fs::File> {
        const AGENT: &str = "/usr/local/bin/kubewright-agent";
        let (cache, name, architecture) = (self.cache.clone(), image.name(), image.architecture);
        let make = async move |scratch: PathBuf| {
            let (root, (_, agent)) =
                (self.debian(debian::PROGRAMS, architecture).await?, self.agent(architecture).await?);
            blocking(move || {
                let debian = Archive::open(&cache.blob(root))?;
                let mut tree = Tree::new(&debian, architecture, Layout::Debian);
                tree.program(AGENT, agent)?;
                tree.nfs_client("/usr/local/bin")?;
                cache.write(&scratch, |out| {
                    let mut layer = HashWriter::new(tempfile::tempfile_in(&scratch)?);
                    tree.write(&mut layer)?;
                    let config = json!({ "Entrypoint": [AGENT, "csi"], "Env": [IMAGE_PATH] });
                    let config = oci::configuration(architecture, config, Digest::so_far(layer.get_hasher()));
                    let manifest = json!([{ "Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"] }]);
                    let mut archive = tar::Builder::new(out);
                    append(&mut archive, "layer.tar", &Content::of_file(layer.into_inner_writer())?)?;
                    append(&mut archive, "config.json", &config.as_bytes().into())?;
                    append(&mut archive, "manifest.json", &manifest.to_string().as_bytes().into())?;
                    archive.into_inner()?.flush()
                })
            })
            .await
        };
        self.cache.open(self.cache.get_or_make(Digest::of(image.name()), make).await?).await
    }
}
